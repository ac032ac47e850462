"""The load tester's two questions: where does it saturate, and how much does it hold within a target?"""

from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.limits.parse import Limit, latency_of
from phasetop.monitor.report.levels import LoadLevel
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Figures

NEAR_PEAK = 0.9
_LEAST_EVIDENCE_S = 4.5  # a run that is winding down passes each level briefly, and with no prefill to slow it
_CLEARLY_MORE = 1.3
_SLOWER_ITL, _SLOWER_TTFT = 1.15, 2.0
_LEAST_QUEUE, _LEAST_QUEUE_SHARE = 0.5, 0.05  # requests waiting, in the mean; of those in flight
_MOST_LOST = 0.01  # of a level's requests; beyond it, its latency is only that of the survivors


class Saturation(Struct, frozen=True):
    concurrency: int  # the most that it serves to any gain
    level: LoadLevel  # the nearest to that
    busiest: LoadLevel  # the evidence: a queue, or far more requests for little more throughput
    by_queue: bool = False


class Capacity(Struct, frozen=True):
    level: LoadLevel | None  # the highest that met every target
    missed: tuple[LoadLevel, ...]
    left_open: tuple[LoadLevel, ...]  # above `level`: a bucket, or a lack of samples, hides whether they met it


def judged_levels(levels: Sequence[LoadLevel]) -> list[LoadLevel]:
    return [level for level in levels if level.work.span_s >= _LEAST_EVIDENCE_S and level.work.generated_tokens]


def saturation(levels: Sequence[LoadLevel]) -> Saturation | None:
    judged = judged_levels(levels)
    if not judged:
        return None
    found = filter(None, (_by_queue(judged), _by_throughput(judged)))
    return min(found, key=lambda each: each.concurrency, default=None)


def _has_queue(level: LoadLevel) -> bool:
    return (level.work.waiting or 0.0) >= max(_LEAST_QUEUE, _LEAST_QUEUE_SHARE * level.held)


def _by_queue(levels: Sequence[LoadLevel]) -> Saturation | None:
    """A queue at a low level that a higher one lacks was a passing thing."""
    if not _has_queue(levels[-1]):
        return None
    free = [level for level in levels if not _has_queue(level)]
    queued = next(level for level in levels if not free or level.held > free[-1].held)
    served = max(round(queued.work.running or 0.0), 1)
    if free and free[-1].held >= NEAR_PEAK * served:
        return Saturation(free[-1].held, free[-1], levels[-1], by_queue=True)
    return Saturation(served, queued, levels[-1], by_queue=True)


def _by_throughput(levels: Sequence[LoadLevel]) -> Saturation | None:
    rates = [level.work.decode_tokens_per_s or 0.0 for level in levels]
    knee = next(level for level, rate in zip(levels, rates, strict=True) if rate >= NEAR_PEAK * max(rates))
    top = levels[-1]
    return Saturation(knee.held, knee, top) if top.held >= _CLEARLY_MORE * knee.held and _is_slower(top, knee) else None


def _is_slower(level: LoadLevel, than: LoadLevel) -> bool:
    """More requests for the same throughput must each take longer. If they do not, the load only wavered."""
    itl, ttft = (
        ratio(level.whole.itl.mean_s, than.whole.itl.mean_s),
        ratio(level.whole.ttft.mean_s, than.whole.ttft.mean_s),
    )
    return itl is None or ttft is None or itl >= _SLOWER_ITL or ttft >= _SLOWER_TTFT


def meets(targets: Sequence[Limit], figures: Figures) -> bool | None:
    """None where that cannot be told."""
    values = [(target, target.measure.over(figures) if target.measure.over else None) for target in targets]
    results = [None if value is None else target.holds(value) for target, value in values]
    allows_losses = any(target.measure.name in ("errors", "abandoned") for target in targets)
    if False in results or (not allows_losses and _lost(figures) > _MOST_LOST * (figures.ended_requests or 0.0)):
        return False
    return None if None in results else True


def capacity(targets: Sequence[Limit], levels: Sequence[LoadLevel]) -> Capacity:
    results = [(level, meets(targets, level.whole.figures())) for level in levels]
    best = next((level for level, result in reversed(results) if result), None)
    above = [(level, result) for level, result in results if best is None or level.held > best.held]
    missed = tuple(level for level, result in results if result is False)
    return Capacity(best, missed, tuple(level for level, result in above if result is None))


def share_met(target: Limit, figures: Figures) -> tuple[float, float] | None:
    """The least and the most of the requests that were within the target's time. One that was lost is not."""
    latency = None if target.measure.name.startswith("itl") else latency_of(target.measure, figures)
    counts = histograms.count_within(latency, target.threshold) if latency else None
    if latency is None or counts is None or not latency.samples:
        return None
    # A request that was lost may also be among the samples.
    requests = max(latency.samples, figures.ended_requests or 0.0)
    served = requests - _lost(figures)
    least, most = (min(count, served) for count in (counts[0] - max(latency.samples - served, 0.0), counts[1]))
    return max(least, 0.0) / requests, max(most, 0.0) / requests


def _lost(figures: Figures) -> float:
    return (figures.failed_requests or 0.0) + (figures.abandoned_requests or 0.0)
