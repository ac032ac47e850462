"""What the requests did in a span of time. Such amounts add up."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import fields

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Figures, Latency

# Round numbers about a tenth apart, from 1 ms to 15 minutes, so that a limit such as 2.5 s falls on an edge.
_STEPS = (10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 25, 28, 30, 35, 40, 45, 50, 55, 60, 65, 70, 75, 80, 90)
EDGES_S = tuple(step * 10**power / 10_000 for power in range(6) for step in _STEPS)


class Times(Struct):
    """Durations, kept one by one while they are recent and as counts in buckets after that."""

    single: list[float] = field(default_factory=list)
    buckets: Counter[int] = field(default_factory=Counter)
    bucketed_s: float = 0.0

    def take(self, other: "Times", keep_single: bool) -> None:
        if keep_single:
            self.single += other.single
        elif other.single:
            self.buckets.update(bisect_left(EDGES_S, each) for each in other.single)
            self.bucketed_s += sum(other.single)
        if other.buckets:
            self.buckets.update(other.buckets)
            self.bucketed_s += other.bucketed_s

    def latency(self) -> Latency:
        """Its percentiles are exact as long as every duration is still kept."""
        if not (self.single or self.buckets):
            return Latency(histogram=histograms.EMPTY)
        counts = self.buckets + Counter(bisect_left(EDGES_S, each) for each in self.single)
        cumulative = tuple(itertools.accumulate(map(counts.get, range(len(EDGES_S)), itertools.repeat(0))))
        histogram = Histogram(self.bucketed_s + sum(self.single), counts.total(), EDGES_S, cumulative)
        if self.buckets:
            return histograms.latency(histogram, histograms.mean(histogram))
        return histograms.exact_latency(self.single, histogram, histograms.mean(histogram))


class Work(Struct):
    span_s: float = 0.0
    tokens: float = 0.0
    gaps: float = 0.0  # tokens after their request's first
    gaps_s: float = 0.0
    other_models_gaps: float = 0.0  # of those, the ones that the watched model did not make
    prompts_counted: float = 0.0  # requests whose server said how much of the prompt was cached
    prompt_tokens_computed: float = 0.0
    prompt_tokens_cached: float = 0.0
    untimed: float = 0.0  # requests that were answered whole, so that their first token has no time
    ended: float = 0.0
    failed: float = 0.0
    abandoned: float = 0.0
    starts_known: float = 0.0  # requests whose wait is known apart from their prefill
    queue_s: float = 0.0
    prefill_s: float = 0.0
    decodes_known: float = 0.0
    decode_s: float = 0.0
    # Engine time, which concurrent requests do not multiply.
    prefill_busy_s: float = 0.0
    decode_busy_s: float = 0.0
    steps: float = 0.0
    ttft: Times = field(default_factory=Times)
    whole: Times = field(default_factory=Times)

    def add(self, other: "Work", keep_single: bool = True) -> None:
        for name in _AMOUNTS:
            if amount := getattr(other, name):
                setattr(self, name, getattr(self, name) + amount)
        self.ttft.take(other.ttft, keep_single)
        self.whole.take(other.whole, keep_single)


_AMOUNTS = tuple(each.name for each in fields(Work) if each.type is float)


def total_of(works: Iterable[Work]) -> Work:
    total = Work()
    for work in works:
        total.add(work)
    return total


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 1e-9 else None


def figures_of(work: Work) -> Figures:
    ttft, busy_s = work.ttft.latency(), work.prefill_busy_s + work.decode_busy_s
    counted = work.prompts_counted > 0 or work.prompt_tokens_computed > 0
    # The bytes of a step are known only for the watched model.
    steps = None if work.other_models_gaps > work.gaps / 10 else work.steps
    return Figures(
        span_s=work.span_s,
        generated_tokens=work.tokens,
        prompt_tokens_computed=work.prompt_tokens_computed if counted else None,
        prompt_tokens_cached=work.prompt_tokens_cached if counted else None,
        requests=ttft.samples + work.untimed,
        ended_requests=work.ended,
        failed_requests=work.failed,
        abandoned_requests=work.abandoned,
        steps=steps,
        decode_tokens_per_s=ratio(work.tokens, work.span_s),
        prefill_tokens_per_s=ratio(work.prompt_tokens_computed, work.span_s) if counted else None,
        steps_per_s=None if steps is None else ratio(steps, work.span_s),
        prefill_share=ratio(work.prefill_busy_s, busy_s),
        busy_share=ratio(min(busy_s, work.span_s), work.span_s),
        cache_hit_rate=ratio(work.prompt_tokens_cached, work.prompt_tokens_cached + work.prompt_tokens_computed),
        ttft=ttft,
        itl=Latency(ratio(work.gaps_s, work.gaps), work.gaps, histogram=Histogram(work.gaps_s, work.gaps)),
        end_to_end=work.whole.latency(),
        queue_s=ratio(work.queue_s, work.starts_known),
        prefill_s=ratio(work.prefill_s, work.starts_known),
        decode_s=ratio(work.decode_s, work.decodes_known),
        batch=ratio(work.gaps, work.steps),
        decode_step_s=ratio(work.decode_busy_s, work.steps) if steps else None,
        prefill_speed_tokens_per_s=ratio(work.prompt_tokens_computed, work.prefill_busy_s) or None,
    )
