"""What one replica did between two readings. Such amounts add up, over time and over replicas."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from phasetop.collectors.readings.engine import Counters, Histogram, Latencies, Quirks, Replica
from phasetop.monitor.snapshot import histograms

_CLEARLY_MORE = 1.3  # than the estimate: the steps were counted by several API servers
COUNTERS = tuple(name for name in Counters.__struct_fields__ if name != "unfinished_replies")
HISTOGRAMS = Latencies.__struct_fields__
OUTCOMES = ("ended_requests", "failed_requests", "abandoned_requests")


class EngineDelta(Struct):
    # As in Counters.
    generated_tokens: float | None = None
    prompt_tokens_computed: float | None = None
    prompt_tokens_cached: float | None = None
    prompt_tokens_admitted: float | None = None
    steps: float | None = None
    sequence_steps: float | None = None
    prefill_busy_s: float | None = None
    decode_busy_s: float | None = None
    decode_steps: float | None = None
    preemptions: float | None = None
    drafts: float | None = None
    draft_tokens: float | None = None
    accepted_tokens: float | None = None
    read_bytes: float | None = None
    graph_decode_steps: float | None = None
    eager_decode_steps: float | None = None
    ended_requests: float | None = None
    failed_requests: float | None = None
    abandoned_requests: float | None = None
    # As in Latencies.
    ttft: Histogram | None = None
    itl: Histogram | None = None
    queue: Histogram | None = None
    prefill: Histogram | None = None
    decode: Histogram | None = None
    whole: Histogram | None = None
    step_tokens: Histogram | None = None
    # Derived.
    token_gaps: float | None = None  # tokens after their request's first
    prefill_tokens: float | None = None  # the computed ones, put back at the time when they were computed
    holding_prefill_s: float | None = None  # the whole of the steps that held prefill, shared ones too
    unreported_prefill_s: float | None = None  # prefill whose tokens the engine has yet to report
    context_reads: float | None = None  # context tokens, once for each step that read them
    plain_steps: float | None = None  # steps known to hold no prefill, and their time
    plain_steps_s: float | None = None

    def add(self, other: "EngineDelta") -> None:
        for name in _AMOUNTS:
            if (amount := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0.0) + amount)
        for name in _KEPT_HISTOGRAMS:
            setattr(self, name, histograms.merged(getattr(self, name), getattr(other, name)))

    @property
    def first_tokens(self) -> float:
        return self.ttft.count if self.ttft else 0.0

    @property
    def is_empty(self) -> bool:
        return not (self.generated_tokens or self.prompt_tokens_computed or self.prefill_busy_s or self.steps)


_AMOUNTS = tuple(name for name in EngineDelta.__struct_fields__ if name not in HISTOGRAMS)
_KEPT_HISTOGRAMS = tuple(name for name in HISTOGRAMS if name != "step_tokens")
_amounts_of, _histograms_of = attrgetter(*_AMOUNTS), attrgetter(*_KEPT_HISTOGRAMS)


def total_of(works: Iterable[EngineDelta]) -> EngineDelta:
    """As `EngineDelta.add` over them all, but a column at a time: every tick adds up each replica's window."""
    total, parts = EngineDelta(), list(works)
    for name, amounts in zip(_AMOUNTS, zip(*map(_amounts_of, parts), strict=True), strict=False):
        if amounts.count(None) < len(amounts):
            setattr(total, name, sum(filter(None, amounts), 0.0))
    for name, column in zip(_KEPT_HISTOGRAMS, zip(*map(_histograms_of, parts), strict=True), strict=False):
        setattr(total, name, histograms.sum_of(column))
    return total


def has_fallen(after: Replica, before: Replica) -> bool:
    pairs = [(getattr(after.counters, name), getattr(before.counters, name)) for name in ("generated_tokens", "steps")]
    if after.latencies.ttft and before.latencies.ttft:
        pairs.append((after.latencies.ttft.count, before.latencies.ttft.count))
    return any(now is not None and then is not None and now < then for now, then in pairs)


def work_between(after: Replica, before: Replica | None, quirks: Quirks) -> EngineDelta:
    """With no `before`, everything since the server started."""
    work = EngineDelta()
    for name in COUNTERS:
        now, then = getattr(after.counters, name), getattr(before.counters, name) if before else 0.0
        if now is not None and then is not None:
            setattr(work, name, max(now - then, 0.0))
    for name in HISTOGRAMS:
        now, then = getattr(after.latencies, name), getattr(before.latencies, name) if before else None
        if then is not None or before is None or quirks.histograms_start_late:
            setattr(work, name, histograms.since(now, then))

    if work.itl is not None:
        work.token_gaps = work.itl.count
        if quirks.itl_is_per_step:
            work.sequence_steps = work.itl.count + work.first_tokens
            work.token_gaps = max((work.generated_tokens or 0.0) - work.first_tokens, work.itl.count)
    ends = [after, before] if before else [after]
    if work.sequence_steps is not None and (work.steps is None or quirks.steps_may_repeat):
        _estimate_steps(work, work.sequence_steps, ends)
    if work.steps is not None and after.context_tokens is not None:
        work.context_reads = work.steps * _context_tokens(work, ends)
    return work


def _estimate_steps(work: EngineDelta, sequence_steps: float, ends: list[Replica]) -> None:
    batch = max(_mean_while_busy([replica.running for replica in ends]) or 0.0, 1.0)
    estimate = sequence_steps / batch
    if work.steps is None or work.steps > _CLEARLY_MORE * estimate + 1:
        work.steps = estimate


def _context_tokens(work: EngineDelta, ends: list[Replica]) -> float:
    if seen := _mean_while_busy([replica.context_tokens for replica in ends]):
        return seen
    # Requests that no poll saw had at least their prompts in the cache.
    prompts = (work.prompt_tokens_computed or 0.0) + (work.prompt_tokens_cached or 0.0)
    return (prompts + (work.generated_tokens or 0.0) / 2) / max(work.first_tokens, 1.0)


def _mean_while_busy(gauges: list[float | None]) -> float | None:
    busy = [value for value in gauges if value]
    return sum(busy) / len(busy) if busy else None
