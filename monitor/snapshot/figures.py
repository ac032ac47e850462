"""The headline figures by their JSON names, and why any of them is missing."""

from collections.abc import Callable, Mapping
from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import Snapshot

HEADLINE: Mapping[str, Callable[[Snapshot], float | None]] = {
    "decode_tokens_per_s": attrgetter("now.decode_tokens_per_s"),
    "prefill_tokens_per_s": attrgetter("now.prefill_tokens_per_s"),
    "prefill_share": attrgetter("now.prefill_share"),
    "ttft_mean_s": attrgetter("now.ttft.mean_s"),
    "itl_mean_s": attrgetter("now.itl.mean_s"),
    "running": attrgetter("running"),
    "waiting": attrgetter("waiting"),
    "kv_occupancy": attrgetter("kv_occupancy"),
    "cache_hit_rate": attrgetter("now.cache_hit_rate"),
    "steps_per_s": attrgetter("now.steps_per_s"),
    "bandwidth_bytes_per_s": attrgetter("bandwidth.bytes_per_s"),
    "bandwidth_utilisation": attrgetter("bandwidth.utilisation"),
}


def headline(snapshot: Snapshot) -> dict[str, float | None]:
    return {name: value_of(snapshot) for name, value_of in HEADLINE.items()}


def missing_reasons(snapshot: Snapshot, told: Mapping[str, str]) -> dict[str, str]:
    """`told` has the engine's own reasons, for the figures that it does not expose."""
    absent = [name for name, value in headline(snapshot).items() if value is None]
    if not absent:
        return {}
    if not snapshot.replicas and snapshot.status not in ("ok", "no_metrics"):
        return dict.fromkeys(absent, snapshot.message or "The server has not answered yet.")
    exposed, quiet = _exposed(snapshot), _quiet_reasons(snapshot)
    title = snapshot.info.title if snapshot.info else "The server"
    unknown = snapshot.message or f"{title} does not export it under a name that phasetop knows. Try upgrading either."
    reasons = {name: quiet[name] if exposed.get(name) else told.get(name, unknown) for name in absent}
    bandwidth = snapshot.bandwidth
    if "bandwidth_bytes_per_s" in reasons:
        no_steps = reasons.get("steps_per_s") if snapshot.now.steps_per_s is None else None
        reasons["bandwidth_bytes_per_s"] = no_steps or bandwidth.bytes_missing or unknown
    if "bandwidth_utilisation" in reasons:
        why = reasons.get("bandwidth_bytes_per_s") or bandwidth.ceiling_missing
        reasons["bandwidth_utilisation"] = why or unknown
    return reasons


def _exposed(snapshot: Snapshot) -> dict[str, bool]:
    """Whether the server has the series behind each windowed figure."""
    if not snapshot.replicas:
        return {}
    counters, latencies = snapshot.replicas[0].latest.counters, snapshot.replicas[0].latest.latencies
    starting = not snapshot.now.span_s
    return {
        "decode_tokens_per_s": counters.generated_tokens is not None,
        "prefill_tokens_per_s": counters.prompt_tokens_computed is not None,
        "prefill_share": snapshot.now.busy_share is not None or (starting and latencies.itl is not None),
        "ttft_mean_s": latencies.ttft is not None or latencies.prefill is not None,
        "itl_mean_s": latencies.itl is not None,
        "cache_hit_rate": counters.prompt_tokens_cached is not None,
        "steps_per_s": counters.steps is not None or (starting and latencies.itl is not None),
    }


def _quiet_reasons(snapshot: Snapshot) -> dict[str, str]:
    now = snapshot.now
    span = (
        "yet."
        if snapshot.total.span_s <= now.span_s + 1e-6
        else f"in the last {numbers.duration(round(now.span_s) or now.span_s)}."
    )
    reasons = {
        "decode_tokens_per_s": "Its counter is unreadable.",
        "steps_per_s": "Its counter is unreadable.",
        "prefill_tokens_per_s": "A prompt is being read. The engine reports its size at the first token.",
        "prefill_share": f"No work {span}",
        "ttft_mean_s": f"No first token {span}",
        "itl_mean_s": f"No token {span}",
        "cache_hit_rate": f"No prompt {span}",
    }
    return reasons if now.span_s else dict.fromkeys(reasons, "It needs a second reading.")
