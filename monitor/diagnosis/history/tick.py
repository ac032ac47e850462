"""What a server did between two ticks. The window's means blur the order of events, and a diagnosis needs it."""

from msgspec import Struct

from phasetop.monitor.snapshot.server import Figures, Snapshot


class TickDelta(Struct, frozen=True):
    time_s: float
    elapsed_s: float
    running: float
    waiting: float
    kv_occupancy: float | None
    prefilling: bool
    generated: float
    computed: float  # prompt tokens, like `cached`
    cached: float
    first_tokens: float
    preemptions: float
    gaps: float  # between the tokens of one request, and the time that they took, over all requests
    gaps_s: float
    probing: bool  # the load was ours, so its shape says nothing about the server's users

    @property
    def has_requests(self) -> bool:
        return bool(self.running or self.waiting)

    @property
    def has_output(self) -> bool:
        return bool(self.generated or self.computed)


def delta_between(before: Figures, snapshot: Snapshot) -> TickDelta:
    """`before` is the total at the last tick."""
    total = snapshot.total
    gaps, gaps_s = _token_gaps(total)
    gaps_before, gaps_before_s = _token_gaps(before)
    return TickDelta(
        snapshot.time_s,
        total.span_s - before.span_s,
        snapshot.running or 0.0,
        snapshot.waiting or 0.0,
        snapshot.kv_occupancy,
        snapshot.prefilling,
        _rise(total.generated_tokens, before.generated_tokens),
        _rise(total.prompt_tokens_computed, before.prompt_tokens_computed),
        _rise(total.prompt_tokens_cached, before.prompt_tokens_cached),
        _rise(total.requests, before.requests),
        _rise(total.preemptions, before.preemptions),
        _rise(gaps, gaps_before),
        _rise(gaps_s, gaps_before_s),
        snapshot.probing,
    )


def _rise(now: float | None, before: float | None) -> float:
    return max((now or 0.0) - (before or 0.0), 0.0)


def _token_gaps(figures: Figures) -> tuple[float, float]:
    histogram = figures.itl.histogram
    return (histogram.count, histogram.sum) if histogram else (0.0, 0.0)
