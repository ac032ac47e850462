"""Two runs side by side. A change counts only if it is larger than the spread within each run."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.limits.watch import LimitResult
from phasetop.monitor.report.levels import LoadLevel, band_of
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.tally import Tally
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import Bucket

Verdict = Literal["better", "worse", "same"]
Value = float | Bucket | None

LEAST_CHANGE = 0.05
_UNLIKE_LOAD = 1.25
_PARTS, _LEAST_PART_S, _LEAST_PAIRS = 12, 2.0, 3
# The median step between a run's parts is about the spread of one part. Two equal runs seldom differ by more:
# under 3 times in 100, even where the figure drifts as slowly as the parts.
_NOISE_PER_STEP = 1.5
_VERDICTS: dict[int, Verdict] = {1: "better", 0: "same", -1: "worse"}


class RunChange(Struct, frozen=True):
    name: str
    before: Value
    after: Value
    share: float | None  # of the earlier value
    verdict: Verdict | None  # None where neither direction is the better, or it cannot be told
    noise: float | None = None  # the share by which the figure moves within a run at one load, where that is known


class RunComparison(Struct, frozen=True):
    before: TargetReport
    after: TargetReport
    changes: tuple[RunChange, ...]
    unlike_load: tuple[RunChange, ...]
    levels: tuple[tuple[LoadLevel, LoadLevel], ...]  # those that both runs reached


def gate(comparison: RunComparison, limit: str) -> LimitResult:
    """The limit `worse`."""
    name, changes = comparison.after.last.name, comparison.changes
    if worse := [each.name for each in changes if each.verdict == "worse"]:
        return LimitResult(limit, name, "broken", f"Limit '{limit}' is broken on {name}: {', '.join(worse)}")
    why = None
    if not (comparison.before.busy.span_s and comparison.after.busy.span_s):
        why = "one run has no work."
    elif comparison.unlike_load:
        why = "the load differed."
    elif any(each.verdict == "same" and abs(each.share or 0.0) > _UNLIKE_LOAD - 1 and each.noise for each in changes):
        why = "the runs are too noisy to show even a change of a quarter."
    if why:
        return LimitResult(limit, name, "undecided", f"Limit '{limit}' cannot be decided on {name}: {why}")
    return LimitResult(limit, name, "passed", f"Limit '{limit}' passed on {name}")


def _per_request(tokens: float | None, report: TargetReport) -> float | None:
    return ratio(tokens, report.last.total.requests)


def _prompt_tokens(report: TargetReport) -> float | None:
    total = report.last.total
    computed = total.prompt_tokens_computed
    return _per_request(None if computed is None else computed + (total.prompt_tokens_cached or 0.0), report)


_Reader = Callable[[TargetReport], Value]
_LOAD: dict[str, _Reader] = {
    "concurrency": lambda report: report.busy.concurrency or None,
    "prompt_tokens_per_request": _prompt_tokens,
    "output_tokens_per_request": lambda report: _per_request(report.last.total.generated_tokens, report),
}
# With the sign of a change for the better.
_FIGURES: dict[str, tuple[_Reader, int]] = {
    "decode_tokens_per_s": (lambda report: report.busy.decode_tokens_per_s, +1),
    "prefill_tokens_per_s": (lambda report: report.busy.prefill_tokens_per_s, 0),  # a better cache lowers it
    "ttft_mean_s": (lambda report: report.last.total.ttft.mean_s, -1),
    "ttft_p95_s": (lambda report: report.figures().ttft.p95_s, -1),
    "itl_mean_s": (lambda report: report.last.total.itl.mean_s, -1),
    "itl_p95_s": (lambda report: report.last.total.itl.p95_s, -1),
    "error_share": (lambda report: ratio(report.last.total.failed_requests, report.last.total.ended_requests), -1),
    "abandoned_share": (
        lambda report: ratio(report.last.total.abandoned_requests, report.last.total.ended_requests),
        -1,
    ),
    "prefill_share": (lambda report: report.last.total.prefill_share, 0),
    "cache_hit_rate": (lambda report: report.last.total.cache_hit_rate, +1),
    "peak_kv_occupancy": (lambda report: report.peaks.get("kv_occupancy"), 0),
    "preemptions_per_request": (lambda report: _per_request(report.last.total.preemptions, report), -1),
    "throttled_share": (lambda report: ratio(report.throttled_s, report.duration_s), -1),
    "energy_per_token_j": (lambda report: report.energy_per_token_j, -1),
    "cost_per_million_tokens": (lambda report: report.cost_per_million_tokens, -1),
}
# How to read a figure from a part of a run.
_IN_PARTS: dict[str, Callable[[Tally], float | None]] = {
    "decode_tokens_per_s": lambda part: part.decode_tokens_per_s,
    "ttft_mean_s": lambda part: part.ttft.mean_s,
    "itl_mean_s": lambda part: part.itl.mean_s,
    "energy_per_token_j": lambda part: ratio(part.energy_j, part.generated_tokens),
    "cost_per_million_tokens": lambda part: part.decode_tokens_per_s,
}
_SHARES = (
    "error_share",
    "abandoned_share",
    "cache_hit_rate",
    "throttled_share",
    "preemptions_per_request",
)  # near 0, judged in points


def paired(before: Sequence[TargetReport], after: Sequence[TargetReport]) -> list[tuple[TargetReport, TargetReport]]:
    """By name. Two lone servers are a pair whatever they are called."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    by_name = {report.last.name: report for report in after}
    return [(report, by_name[report.last.name]) for report in before if report.last.name in by_name]


def compare_runs(before: TargetReport, after: TargetReport) -> RunComparison:
    load = [_change(name, read(before), read(after), 0) for name, read in _LOAD.items()]
    parts = [_parts(before), _parts(after)]
    figures: dict[str, RunChange] = {}
    for name, (read, sign) in _FIGURES.items():
        noises = [noise for each in parts if name in _IN_PARTS and (noise := _noise(each, _IN_PARTS[name])) is not None]
        change = _change(name, read(before), read(after), sign, max(noises, default=None))
        # One slow request moves a percentile of few into the next bucket, so its mean must have moved the same way.
        mean = figures.get(name.replace("_p95_", "_mean_"))
        figures[name] = replace(change, verdict=None) if mean and mean.verdict != change.verdict else change
    unlike = (each for each in load if each.share is not None and not 1 / _UNLIKE_LOAD < 1 + each.share < _UNLIKE_LOAD)
    return RunComparison(before, after, (*load, *figures.values()), tuple(unlike), tuple(_shared_levels(before, after)))


def _shared_levels(before: TargetReport, after: TargetReport) -> Iterator[tuple[LoadLevel, LoadLevel]]:
    later = after.levels.listed()
    for level in before.levels.listed():
        alike = [each for each in later if band_of(each.held) == band_of(level.held)]
        if alike:
            yield level, min(alike, key=lambda each: abs(each.held - level.held))


def _parts(report: TargetReport) -> list[Tally]:
    """Its busy time, in equal parts."""
    part_s, parts = max(report.busy.span_s / _PARTS, _LEAST_PART_S), [Tally()]
    for _, work in report.columns.in_order():
        if work and (work.generated_tokens or work.running_s):
            parts += [Tally()] * (parts[-1].span_s >= part_s - 1e-6)
            parts[-1].add(work)
    return [part for part in parts if part.span_s >= part_s / 2]


def _noise(parts: Sequence[Tally], read: Callable[[Tally], float | None]) -> float | None:
    """From neighbouring parts with the same load, so that the steps of a sweep do not pass for noise."""
    known = [(value, part.concurrency) for part in parts if (value := read(part))]
    steps = [
        abs(one - other) / ((one + other) / 2)
        for (one, load), (other, next_load) in pairwise(known)
        if max(load, next_load) <= _UNLIKE_LOAD * min(load, next_load)
    ]
    if len(steps) < _LEAST_PAIRS:
        return None
    return _NOISE_PER_STEP * median(steps) * math.sqrt(_PARTS / len(known))


def _change(name: str, before: Value, after: Value, better_sign: int, noise: float | None = None) -> RunChange:
    share, direction = None, None
    if isinstance(before, tuple) and isinstance(after, tuple):
        direction = _bucket_direction(before, after)
    elif isinstance(before, int | float) and isinstance(after, int | float):
        share = ratio(after - before, before)
        size = after - before if name in _SHARES or share is None else share
        direction = 0 if abs(size) < max(LEAST_CHANGE, noise or 0.0) else 1 if size > 0 else -1
    verdict = _VERDICTS[direction * better_sign] if direction is not None and better_sign else None
    return RunChange(name, before, after, share, verdict, noise)


def _bucket_direction(before: Bucket, after: Bucket) -> int | None:
    """Buckets that overlap, or are one and the same, may hide any change."""
    if before[1] is not None and after[0] >= before[1]:
        return 1
    return -1 if after[1] is not None and before[0] >= after[1] else None
