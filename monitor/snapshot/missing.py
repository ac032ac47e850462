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
    if not snapshot.replicas and snapshot.status not in ("ok", "no_metrics") and not snapshot.now.span_s:
        return dict.fromkeys(absent, snapshot.message or "The server has not answered yet.")
    exposed = exposed_figures(snapshot)
    unknown = snapshot.message or (
        f"{_title(snapshot)} does not export it under a name that phasetop knows. Try upgrading either."
    )
    reasons = {name: _own_reason(snapshot, name, exposed) or told.get(name, unknown) for name in absent}
    # Bandwidth is worked out from other figures, so what they lack comes first.
    bandwidth = snapshot.bandwidth
    if "bandwidth_bytes_per_s" in reasons:
        reasons["bandwidth_bytes_per_s"] = reasons.get("steps_per_s") or bandwidth.bytes_missing or unknown
    if "bandwidth_utilisation" in reasons:
        reasons["bandwidth_utilisation"] = reasons.get("bandwidth_bytes_per_s") or bandwidth.ceiling_missing or unknown
    return reasons


def exposed_figures(snapshot: Snapshot) -> dict[str, bool]:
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


def _title(snapshot: Snapshot) -> str:
    return snapshot.info.title if snapshot.info else "The server"


def _own_reason(snapshot: Snapshot, name: str, exposed: Mapping[str, bool]) -> str | None:
    """None where only the engine can say why."""
    sees_requests = bool(snapshot.requests.sources)
    if sees_requests and name in snapshot.from_requests:
        return _reason_from_requests(snapshot, name)
    if exposed.get(name):
        return _quiet_reason(snapshot, name)
    if sees_requests and "running" in snapshot.from_requests:
        return _beyond_requests(snapshot, name)
    return None


def _reason_from_requests(snapshot: Snapshot, name: str) -> str:
    """For a figure that requests give, but not now."""
    if name == "waiting":
        return "Nothing shows which of the requests in flight wait, and which run."
    if name == "prefill_tokens_per_s" and snapshot.requests.in_flight:
        return "A reply gives the size of its prompt when it ends."
    if name in ("decode_tokens_per_s", "steps_per_s") and snapshot.now.span_s:
        if snapshot.now.decode_tokens_per_s is None:
            return "The requests in flight do not stream, so nothing shows their tokens until they end."
        return "Another model than the watched one is at work."
    return _quiet_reason(snapshot, "cache_hit_rate" if name == "prefill_tokens_per_s" else name)


def _beyond_requests(snapshot: Snapshot, name: str) -> str:
    """For a figure that a server with no metrics lacks although its requests are seen."""
    if name not in ("prefill_tokens_per_s", "cache_hit_rate"):
        return f"{_title(snapshot)} does not report it."
    if "proxy" in snapshot.requests.sources:
        return "No reply through the proxy has said how much of its prompt was cached."
    return "Only the replies can say how much of a prompt was cached. Give --proxy PORT to read them."


def _quiet_reason(snapshot: Snapshot, name: str) -> str:
    window_s = snapshot.now.span_s
    if not window_s:
        return "It needs a second reading."
    just_attached = snapshot.total.span_s <= window_s + 1e-6
    span = "yet." if just_attached else f"in the last {numbers.duration(round(window_s) or window_s)}."
    return (FIGURES[name].quiet or "").format(span=span)
