"""Where a request's wait goes."""

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rules.hidden_thinking import thinking_s
from phasetop.monitor.snapshot.server import ProbeSpeeds

_RECENT_LOAD_S = 120.0

_Parts = dict[str, float | None]


def wait_split(context: RuleContext) -> tuple[tuple[str, float], ...]:
    """Of a mean request in the window, or else since phasetop attached, or else of the last probe."""
    snapshot, probe = context.snapshot, context.snapshot.probe
    thought_s = thinking_s(context)
    if probe and (snapshot.from_probe or thought_s or (context.recently_probed and context.fresh_probe)):
        parts = _of_probe(probe, thought_s or None)
    else:
        parts = _of_traffic(context)
    return tuple((name, seconds) for name, seconds in parts.items() if seconds is not None)


def _of_traffic(context: RuleContext) -> _Parts:
    now, reloads = context.now, context.history.loads.reloads
    figures = now if now.decode_s is not None and now.prefill_s is not None else context.snapshot.total
    has_just_loaded = reloads and context.snapshot.time_s - reloads[-1].time_s <= _RECENT_LOAD_S
    prefill_s, decode_s = figures.prefill_s, figures.decode_s
    if prefill_s is None and figures.ttft.mean_s is not None:
        if figures.queue_s is None and context.history.queue.peak:
            return {}  # requests have waited, and nothing says how much of their TTFT that was
        prefill_s = max(figures.ttft.mean_s - (figures.queue_s or 0.0), 0.0)
    if decode_s is None and figures.itl.mean_s and figures.requests and figures.generated_tokens:
        decode_s = figures.itl.mean_s * figures.generated_tokens / figures.requests
    load_s = reloads[-1].load_s if has_just_loaded else None
    return {"load": load_s, "queue": figures.queue_s, "prefill": prefill_s, "decode": decode_s}


def _of_probe(probe: ProbeSpeeds, thought_s: float | None) -> _Parts:
    whole_s = (probe.output_tokens or 0.0) / probe.decode_tokens_per_s if probe.decode_tokens_per_s else None
    decode_s = None if whole_s is None else max(whole_s - (thought_s or 0.0), 0.0)
    return {"load": probe.load_s, "prefill": probe.ttft_s, "thinking": thought_s, "decode": decode_s}
