"""Two runs side by side. Each is one sample, so a small change is not called one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from phasetop.monitor.report.levels import LoadLevel
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import Bucket

Verdict = Literal["better", "worse", "same"]
Value = float | Bucket | None

LEAST_CHANGE = 0.05
_UNLIKE_LOAD = 1.25
_VERDICTS: dict[int, Verdict] = {1: "better", 0: "same", -1: "worse"}


@dataclass(frozen=True, slots=True)
class RunChange:
    name: str
    before: Value
    after: Value
    share: float | None  # of the earlier value
    verdict: Verdict | None  # None where neither direction is the better, or it cannot be told


@dataclass(frozen=True, slots=True)
class RunComparison:
    before: TargetReport
    after: TargetReport
    changes: tuple[RunChange, ...]
    unlike_load: tuple[RunChange, ...]
    levels: tuple[tuple[LoadLevel, LoadLevel], ...]  # those that both runs reached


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
    "ttft_p95_s": (lambda report: report.last.total.ttft.p95_s, -1),
    "itl_mean_s": (lambda report: report.last.total.itl.mean_s, -1),
    "itl_p95_s": (lambda report: report.last.total.itl.p95_s, -1),
    "prefill_share": (lambda report: report.last.total.prefill_share, 0),
    "cache_hit_rate": (lambda report: report.last.total.cache_hit_rate, +1),
    "peak_kv_occupancy": (lambda report: report.peaks.get("kv_occupancy"), 0),
    "preemptions_per_request": (lambda report: _per_request(report.last.total.preemptions, report), -1),
    "throttled_share": (lambda report: ratio(report.throttled_s, report.duration_s), -1),
    "energy_per_token_j": (lambda report: report.energy_per_token_j, -1),
}
_SHARES = ("cache_hit_rate", "throttled_share", "preemptions_per_request")  # near 0, judged in points


def paired(before: Sequence[TargetReport], after: Sequence[TargetReport]) -> list[tuple[TargetReport, TargetReport]]:
    """By name. Two lone servers are a pair whatever they are called."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    by_name = {report.last.name: report for report in after}
    return [(report, by_name[report.last.name]) for report in before if report.last.name in by_name]


def compare_runs(before: TargetReport, after: TargetReport) -> RunComparison:
    load = [_change(name, read(before), read(after), 0) for name, read in _LOAD.items()]
    figures = [_change(name, read(before), read(after), sign) for name, (read, sign) in _FIGURES.items()]
    unlike = (each for each in load if each.share is not None and not 1 / _UNLIKE_LOAD < 1 + each.share < _UNLIKE_LOAD)
    return RunComparison(before, after, (*load, *figures), tuple(unlike), tuple(_shared_levels(before, after)))


def _shared_levels(before: TargetReport, after: TargetReport) -> Iterator[tuple[LoadLevel, LoadLevel]]:
    later = {level.high: level for level in after.levels.listed()}
    return ((level, later[level.high]) for level in before.levels.listed() if level.high in later)


def _change(name: str, before: Value, after: Value, better_sign: int) -> RunChange:
    share, direction = None, None
    if isinstance(before, tuple) and isinstance(after, tuple):
        direction = _bucket_direction(before, after)
    elif isinstance(before, int | float) and isinstance(after, int | float):
        share = ratio(after - before, before)
        size = after - before if name in _SHARES or share is None else share
        direction = 0 if abs(size) < LEAST_CHANGE else 1 if size > 0 else -1
    if direction is None or not better_sign:
        return RunChange(name, before, after, share, None)
    return RunChange(name, before, after, share, _VERDICTS[direction * better_sign])


def _bucket_direction(before: Bucket, after: Bucket) -> int | None:
    """Buckets that overlap, or are one and the same, may hide any change."""
    if before[1] is not None and after[0] >= before[1]:
        return 1
    return -1 if after[1] is not None and before[0] >= after[1] else None
