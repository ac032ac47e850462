"""Why a figure is missing, with the way to get it."""

from collections.abc import Mapping

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.figures import FIGURES, headline
from phasetop.monitor.snapshot.server import Snapshot


def missing_reasons(snapshot: Snapshot, told: Mapping[str, str]) -> dict[str, str]:
    """`told` has the engine's own reasons, for the figures that it does not expose."""
    absent = [name for name, value in headline(snapshot).items() if value is None]
    if not absent:
        return {}
    if not snapshot.replicas and snapshot.status not in ("ok", "no_metrics"):
        return dict.fromkeys(absent, snapshot.message or "The server has not answered yet.")
    exposed = _exposed(snapshot)
    title = snapshot.info.title if snapshot.info else "The server"
    unknown = snapshot.message or f"{title} does not export it under a name that phasetop knows. Try upgrading either."
    reasons = {name: _quiet_reason(snapshot, name) if exposed.get(name) else told.get(name, unknown) for name in absent}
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


def _quiet_reason(snapshot: Snapshot, name: str) -> str:
    window_s = snapshot.now.span_s
    if not window_s:
        return "It needs a second reading."
    just_attached = snapshot.total.span_s <= window_s + 1e-6
    span = "yet." if just_attached else f"in the last {numbers.duration(round(window_s) or window_s)}."
    return (FIGURES[name].quiet or "").format(span=span)
