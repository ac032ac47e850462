"""Two probes side by side: what changed, and whether by more than their own noise."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

from phasetop.monitor.formats.stats import Spread, median
from phasetop.monitor.probe.results.result import ProbeResult

Verdict = Literal["better", "worse", "within_noise", "too_few_runs", "not_comparable"]
Unit = Literal["s", "tok/s", "chunks/s"]

# Runs a few seconds apart agree better than runs some minutes apart, so less than this is never called a change.
LEAST_CHANGE = 0.03
_NOISE_ERRORS = 3
_LIKE_SIZE_RATIO = 1.15
# The mean range of 2, 3, 4... normal values, in standard deviations.
_RANGE_IN_DEVIATIONS = (1.13, 1.69, 2.06, 2.33, 2.53, 2.7, 2.85, 2.97, 3.08)


class ProbeMeasure(Struct, frozen=True):
    label: str
    unit: Unit
    runs: Spread
    prompt_tokens: float | None = None  # where it depends on the prompt's length


class SavedProbe(Struct, frozen=True):
    """As much of a probe as a comparison needs."""

    setup: Mapping[str, str | None]  # engine, model and the like
    measures: Mapping[str, ProbeMeasure]
    started_at: str | None = None
    caveats: tuple[str, ...] = ()  # such as "contended"
    name: str = ""  # of its file
    flags: tuple[str, ...] | None = None  # None where the server's command line was not seen
    conclusions: tuple[str, ...] = ()
    whole: object = None  # the file's JSON


class ProbeChange(Struct, frozen=True):
    name: str
    before: ProbeMeasure
    after: ProbeMeasure
    share: float  # of the earlier median; positive is a larger number
    noise_share: float | None
    verdict: Verdict


class Comparison(Struct, frozen=True):
    before: SavedProbe
    after: SavedProbe
    setup_changes: tuple[tuple[str, str | None, str | None], ...]
    changes: tuple[ProbeChange, ...]
    unmatched: tuple[str, ...]  # the labels of what only one of the two measured


def measures(result: ProbeResult) -> dict[str, ProbeMeasure]:
    return {name: ProbeMeasure(label, unit, runs, size) for name, label, unit, runs, size in _listed(result) if runs}


def _listed(result: ProbeResult) -> Iterator[tuple[str, str, Unit, Spread | None, float | None]]:
    if quick := result.quick:
        size = quick.prompt_tokens
        yield "ttft_s", "TTFT", "s", quick.ttft_s, size
        yield "cached_ttft_s", "TTFT cached", "s", quick.cached_ttft_s, size
        yield "prefill_tokens_per_s", "prefill", "tok/s", quick.prefill_tokens_per_s, size
        if decode := quick.decode:
            yield "decode_tokens_per_s", "decode", "tok/s" if decode.counted else "chunks/s", decode.tokens_per_s, size
            yield "worst_gap_s", "worst gap", "s", decode.worst_gap_s, size
        if code := quick.code_decode:
            unit: Unit = "tok/s" if code.counted else "chunks/s"
            yield "code_decode_tokens_per_s", "decode code", unit, code.tokens_per_s, None
    for point in result.prompt.points if result.prompt else ():
        yield f"prompt.{point.size}.ttft_s", f"TTFT at {point.size:,}", "s", point.ttft_s, point.prompt_tokens
    for depth in result.depth.points if result.depth else ():
        name = f"depth.{depth.size}.decode_tokens_per_s"
        yield name, f"decode at {depth.size:,}", "tok/s", depth.tokens_per_s, depth.context_tokens
    if cache := result.cache:
        yield "cache.cold_ttft_s", "cache: cold", "s", cache.cold.ttft_s, cache.prompt_tokens
        yield "cache.cached_ttft_s", "cache: cached", "s", cache.cached.ttft_s, cache.prompt_tokens
    for level in result.concurrency.levels if result.concurrency else ():
        name, label, length = f"concurrency.{level.streams}", f"{level.streams} at once", level.prompt_tokens
        yield f"{name}.total_tokens_per_s", f"{label}: total", "tok/s", level.total_tokens_per_s, length
        yield f"{name}.user_tokens_per_s", f"{label}: each", "tok/s", level.user_tokens_per_s, length
    if beside := result.interference:
        injected = median(each.prompt_tokens for each in beside.rounds)
        yield "interference.worst_gap_s", "gap by a prompt", "s", beside.worst_gap_s, injected
        yield "interference.ttft_s", "TTFT by a stream", "s", beside.ttft_s, injected


def compare(before: SavedProbe, after: SavedProbe) -> Comparison:
    both = {**before.measures, **after.measures}
    shared = [name for name in both if name in before.measures and name in after.measures]
    setups = ((name, before.setup.get(name), after.setup.get(name)) for name in {**before.setup, **after.setup})
    flags = [("flags", own_flags(before, after), own_flags(after, before))]
    return Comparison(
        before,
        after,
        tuple(each for each in (*setups, *flags) if each[1] != each[2]),
        tuple(_change(name, before.measures[name], after.measures[name]) for name in shared),
        tuple(measure.label for name, measure in both.items() if name not in shared),
    )


def own_flags(probe: SavedProbe, *others: SavedProbe) -> str | None:
    """Those that set it apart. None where any probe's flags are unknown."""
    if probe.flags is None or any(other.flags is None for other in others):
        return None
    return (
        " ".join(flag for flag in probe.flags if any(flag not in (other.flags or ()) for other in others)) or "defaults"
    )


def _change(name: str, before: ProbeMeasure, after: ProbeMeasure) -> ProbeChange:
    old, new = before.runs, after.runs
    share = new.median / old.median - 1 if old.median else 0.0
    noise = None
    if old.median and len(old.values) > 1 and len(new.values) > 1:
        noise = max(_NOISE_ERRORS * math.hypot(_standard_error(old), _standard_error(new)) / old.median, LEAST_CHANGE)
    sizes = (before.prompt_tokens or 0.0, after.prompt_tokens or 0.0)
    verdict: Verdict
    if before.unit != after.unit or max(sizes) > _LIKE_SIZE_RATIO * min(sizes) + 16:
        verdict = "not_comparable"
    elif noise is None:
        verdict = "too_few_runs"
    elif abs(share) <= noise or (old.low <= new.high and new.low <= old.high):
        verdict = "within_noise"
    else:
        verdict = "better" if (share < 0) == (before.unit == "s") else "worse"
    return ProbeChange(name, before, after, share, noise, verdict)


def _standard_error(runs: Spread) -> float:
    count = len(runs.values)
    deviation = (runs.high - runs.low) / _RANGE_IN_DEVIATIONS[min(count - 2, len(_RANGE_IN_DEVIATIONS) - 1)]
    return deviation / math.sqrt(count)
