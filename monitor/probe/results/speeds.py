"""Prefill and decode speeds out of a probe's requests, and the quick test's figures."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from phasetop.monitor.formats.stats import Spread, median, percentile, spread
from phasetop.monitor.probe.results.sample import LEAST_TIMED_TOKENS, Content, Role, Sample

UNDER_THE_FLOOR = "too close to the fixed cost of a request; try --test prompt"
TOO_SHORT = f"no reply reached {LEAST_TIMED_TOKENS} tokens"
_CLEAR_FLOORS = 3
_CLEAR_NOISES = 20
_LEAST_CLEAR_S = 0.02
_LEAST_RELOAD_S = 0.5


class Floor(Struct, frozen=True):
    """What a request costs however short it is: the network, tokenising, scheduling and one pass."""

    ttft_s: Spread
    new_tokens: float
    outside_prefill_s: Spread | None  # the part that is not prefill, where the server times its own


class Decode(Struct, frozen=True):
    content: Content
    tokens_per_s: Spread
    server_tokens_per_s: Spread | None
    output_tokens: float
    counted: bool  # otherwise the speed is in chunks
    gaps: int
    itl_p50_s: float | None
    itl_p95_s: float | None
    itl_p99_s: float | None
    worst_gap_s: Spread
    tokens_per_burst: float
    draft_acceptance: float | None
    left_out: int  # runs whose text was flawed


class Quick(Struct, frozen=True):
    prompt_tokens: int
    prompt_counted: bool
    cold_cached_tokens: float | None  # the chat template, as a rule
    ttft_s: Spread
    first_answer_s: Spread | None  # None where every reply was still reasoning at its end
    prefill_tokens_per_s: Spread | None
    server_prefill_tokens_per_s: Spread | None
    prefill_missing: str | None
    decode: Decode | None
    decode_missing: str | None
    code_decode: Decode | None
    cached_ttft_s: Spread | None
    cached_tokens: float | None
    first_token_withheld: bool


def having(samples: Iterable[Sample], test: str | None, role: Role) -> list[Sample]:
    return [each for each in samples if each.tag.role == role and test in (None, each.tag.test)]


def by_group(samples: Iterable[Sample]) -> dict[int, list[Sample]]:
    groups: dict[int, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.tag.group, []).append(sample)
    return dict(sorted(groups.items()))


def find_floor(samples: Sequence[Sample]) -> Floor | None:
    tiny = having(samples, None, "floor")
    ttft_s = spread(each.ttft_s for each in tiny)
    outside_s = spread(max(each.ttft_s - each.timings.prefill_s, 0.0) for each in tiny if each.timings.prefill_s)
    return Floor(ttft_s, median(each.new_tokens for each in tiny) or 0.0, outside_s) if ttft_s else None


def prefill_speed(sample: Sample, floor: Floor | None) -> float | None:
    """Tokens beyond the floor's, over time beyond the floor's. None where the floor's noise would swamp it."""
    if floor is None or sample.withheld:
        return None
    # A tiny batch is computed at a poor rate, so its own prefill is left in wherever it can be told from the rest.
    fixed = floor.outside_prefill_s or floor.ttft_s
    tokens = sample.new_tokens - (0.0 if floor.outside_prefill_s else floor.new_tokens)
    floor_s = fixed.median
    seconds = sample.ttft_s - floor_s
    # A long but steady floor, as over a slow network, can be subtracted safely.
    noise_s = max(_CLEAR_NOISES * (floor_s - fixed.low), _LEAST_CLEAR_S, floor_s / 4)
    clear = sample.ttft_s >= _CLEAR_FLOORS * floor_s or (len(fixed.values) > 2 and seconds >= noise_s)
    return tokens / seconds if clear and tokens > 0 and seconds > 0 else None


def sound_runs(samples: Iterable[Sample]) -> list[Sample]:
    """The runs that can be timed, less the flawed ones unless there are no others."""
    timed = [each for each in samples if each.decode_tokens_per_s]
    # Repeating itself makes a model faster only where it drafts tokens.
    sound = [each for each in timed if each.flaw is None or (each.flaw == "loops" and not _drafts(each))]
    return sound or timed


def _draft_acceptance(runs: Sequence[Sample]) -> float | None:
    drafted = sum(each.timings.drafted_tokens or 0 for each in runs)
    return sum(each.timings.accepted_tokens or 0 for each in runs) / drafted if drafted else None


def find_decode(samples: Sequence[Sample], content: Content) -> Decode | None:
    asked = [each for each in samples if each.tag.content == content]
    runs = sound_runs(asked)
    speeds, worst = spread(each.decode_tokens_per_s for each in runs), spread(max(each.gaps_s()) for each in runs)
    if speeds is None or worst is None:
        return None
    gaps = [gap for each in runs for gap in each.token_gaps_s()]
    return Decode(
        content,
        speeds,
        spread(each.server_decode_tokens_per_s for each in runs),
        median(each.output_tokens for each in runs) or 0.0,
        all(each.output_counted for each in runs),
        len(gaps),
        median(gaps),
        percentile(gaps, 0.95),
        percentile(gaps, 0.99),
        worst,
        median(tokens_per_burst(each) for each in runs) or 1.0,
        _draft_acceptance(runs),
        sum(each.decode_tokens_per_s is not None for each in asked) - len(runs),
    )


def tokens_per_burst(sample: Sample) -> float:
    bursts = len(sample.marks) - 1
    return (sample.marks[-1][1] - sample.marks[0][1]) / bursts if bursts else 1.0


def find_quick(samples: Sequence[Sample]) -> Quick | None:
    timed = having(samples, "quick", "cold")
    prose = [each for each in timed if each.tag.content == "prose"]
    # A server too slow for anything longer still has its calibration request.
    groups = by_group(prose or having(samples, "quick", "calibration")[-1:])
    if not groups:
        return None
    cold = max(groups.values(), key=lambda runs: (len(runs), runs[0].tag.group))
    floor, cached = find_floor(samples), having(samples, "quick", "cached")
    withheld = next((each.withheld for each in cold if each.withheld), None)
    prefill, decode = spread(prefill_speed(each, floor) for each in cold), find_decode(cold, "prose")
    return Quick(
        round(median(each.prompt_tokens for each in cold) or 0),
        all(each.prompt_counted for each in cold),
        median(each.cached_tokens for each in cold),
        Spread(tuple(each.ttft_s for each in cold)),
        spread(each.first_answer_s for each in cold),
        prefill,
        spread(each.server_prefill_tokens_per_s for each in cold),
        None if prefill else withheld or UNDER_THE_FLOOR,
        decode,
        None if decode else withheld or TOO_SHORT,
        find_decode(timed, "code"),
        spread(each.ttft_s for each in cached),
        median(each.cached_tokens for each in cached),
        withheld is not None,
    )


def shows_reload(sample: Sample, floor: Floor | None) -> bool:
    """A model that is loaded still reports a little loading time, which is part of the floor."""
    return floor is not None and (sample.timings.load_s or 0.0) > max(_LEAST_RELOAD_S, 3 * floor.ttft_s.median)


def speculation_shows(sample: Sample) -> bool:
    """Several tokens to a burst only hint at it, since a proxy that buffers looks the same."""
    return _drafts(sample) or (sample.decode_tokens_per_s is not None and tokens_per_burst(sample) > 1.25)


def _drafts(sample: Sample) -> bool:
    return bool(sample.timings.drafted_tokens) or tokens_per_burst(sample) > 1.5
