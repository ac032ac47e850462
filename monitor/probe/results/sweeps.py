"""One stream at a time: the wait against prompt length, decode against depth, and cold against cached."""

from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.formats.stats import Spread, median, relative_fit, spread
from phasetop.monitor.probe.results.sample import Sample
from phasetop.monitor.probe.results.speeds import by_group, find_floor, having, prefill_speed, sound_runs

MOST_EXTRAPOLATION = 2
POOR_FIT_SHARE = 0.15
_GOOD_FIT_SHARE = 0.03
_LEAST_RISE = 1.1
_SIZES_FOR_A_CURVE = 5
_MOST_FLAT_SIZES = 3
_LEAST_CURVE_SHARE = 0.01  # of the longest wait; less is rounding, however sure the fit is of it
_ROUND_SIZES = (250, 500, 1000, 2000, 4000, 8000, 12_000, 20_000, 32_000, 64_000)


class PromptPoint(Struct, frozen=True):
    size: int  # as asked for
    prompt_tokens: float
    cached_tokens: float
    ttft_s: Spread
    prefill_tokens_per_s: Spread | None


class WaitCurve(Struct, frozen=True):
    """TTFT = fixed + linear × N + quadratic × N²."""

    fixed_s: float
    linear_s: float
    quadratic_s: float | None  # None where the measurements cannot tell it from 0
    worst_share: float
    sizes: int

    def wait_s(self, tokens: float, cached: float = 0.0) -> float:
        curve = (self.quadratic_s or 0.0) * (tokens**2 - cached**2)
        return self.fixed_s + self.linear_s * (tokens - cached) + curve

    @property
    def tokens_per_s(self) -> float:
        return 1 / self.linear_s

    @property
    def crossover_tokens(self) -> float | None:
        """The length at which attention costs as much as everything else."""
        return self.linear_s / self.quadratic_s if self.quadratic_s else None


class PromptSweep(Struct, frozen=True):
    points: tuple[PromptPoint, ...]
    curve: WaitCurve | None
    predictions: tuple[tuple[int, float], ...]  # tokens, and the wait


class DepthPoint(Struct, frozen=True):
    size: int
    context_tokens: float  # half-way through the reply
    tokens_per_s: Spread


class DepthSweep(Struct, frozen=True):
    """A token's time = base + slope × context."""

    points: tuple[DepthPoint, ...]
    base_s: float | None = None
    slope_s: float | None = None  # None where it cannot be told from 0

    @property
    def halved_at_tokens(self) -> float | None:
        return self.base_s / self.slope_s if self.base_s and self.slope_s else None


class CacheRow(Struct, frozen=True):
    ttft_s: Spread
    cached_tokens: float | None


class CacheTrial(Struct, frozen=True):
    prompt_tokens: float
    cold: CacheRow
    cached: CacheRow
    control: CacheRow | None
    hit_share: float | None
    hit_share_counted: bool  # by the server, and not inferred from the waits

    @property
    def speed_up(self) -> float | None:
        return self.cold.ttft_s.median / self.cached.ttft_s.median if self.cached.ttft_s.median else None


def find_prompt_sweep(samples: Sequence[Sample], context_limit: int | None) -> PromptSweep | None:
    floor = find_floor(samples)
    points = tuple(
        PromptPoint(
            size,
            median(each.prompt_tokens for each in runs) or 0.0,
            median(each.cached_tokens for each in runs) or 0.0,
            Spread(tuple(each.ttft_s for each in runs)),
            spread(prefill_speed(each, floor) for each in runs),
        )
        for size, runs in by_group(having(samples, "prompt", "cold")).items()
    )
    if not points:
        return None
    curve = fit_wait(points)
    beyond = MOST_EXTRAPOLATION if curve and curve.worst_share <= POOR_FIT_SHARE else 1.1
    reach = min(beyond * points[-1].prompt_tokens, context_limit or float("inf"))
    sizes = [size for size in _ROUND_SIZES if size <= reach][-3:]
    return PromptSweep(points, curve, tuple((size, curve.wait_s(size)) for size in sizes) if curve else ())


def fit_wait(points: Sequence[PromptPoint]) -> WaitCurve | None:
    """A short prompt may take as long as one reading of the weights, whatever its length. Those are left out."""
    best = _fit_all(points)
    for shortest in range(1, min(len(points) - _SIZES_FOR_A_CURVE, _MOST_FLAT_SIZES) + 1):
        curve = _fit_all(points[shortest:])
        if best and curve and best.worst_share > max(_GOOD_FIT_SHARE, 2 * curve.worst_share):
            best = curve
    return best


def _fit_all(points: Sequence[PromptPoint]) -> WaitCurve | None:
    if len(points) < 3 or points[-1].ttft_s.median < _LEAST_RISE * points[0].ttft_s.median:
        return None
    rows = [
        (1.0, each.prompt_tokens - each.cached_tokens, each.prompt_tokens**2 - each.cached_tokens**2) for each in points
    ]
    waits = [each.ttft_s.median for each in points]
    # A term that comes out negative is held at 0, and the others are fitted again.
    for terms in ((0, 1, 2), (1, 2), (0, 1), (1,)):
        fit = relative_fit([[row[term] for term in terms] for row in rows], waits)
        if fit is None or min(fit.coefficients) <= 0:
            continue
        found = dict(zip(terms, fit.coefficients, strict=True))
        if 2 in found:
            # With few sizes the standard error is itself a guess, so the term must stand much further above it.
            errors = 2 if len(points) >= _SIZES_FOR_A_CURVE else 6
            if found[2] < max(errors * fit.errors[-1], _LEAST_CURVE_SHARE * waits[-1] / rows[-1][2]):
                continue
        return WaitCurve(found.get(0, 0.0), found[1], found.get(2), fit.worst_share, len(points))
    return None


def find_depth_sweep(samples: Sequence[Sample]) -> DepthSweep | None:
    points = []
    for size, asked in by_group(having(samples, "depth", "stream")).items():
        runs = sound_runs(asked)
        if speeds := spread(each.decode_tokens_per_s for each in runs):
            context = median(each.prompt_tokens + each.output_tokens / 2 for each in runs) or 0.0
            points.append(DepthPoint(size, context, speeds))
    if not points:
        return None
    fit = relative_fit(
        [(1.0, each.context_tokens) for each in points], [1 / each.tokens_per_s.median for each in points]
    )
    if fit is None or fit.coefficients[0] <= 0:
        return DepthSweep(tuple(points))
    base_s, slope_s = fit.coefficients
    apart = points[0].tokens_per_s.low > points[-1].tokens_per_s.high
    sure = slope_s > 2 * fit.errors[1] if len(points) > 2 else apart and len(points[-1].tokens_per_s.values) > 1
    matters = slope_s * points[-1].context_tokens > _LEAST_CURVE_SHARE * base_s
    return DepthSweep(tuple(points), base_s, slope_s if sure and matters else None)


def find_cache_trial(samples: Sequence[Sample]) -> CacheTrial | None:
    repeats = having(samples, "cache", "cached")
    if not repeats:
        return None
    size = repeats[-1].tag.group
    cold, cached, control = (
        [each for each in samples if (each.tag.test, each.tag.role, each.tag.group) == ("cache", role, size)]
        for role in ("cold", "cached", "control")
    )
    cold_row, cached_row = _cache_row(cold), _cache_row(cached)
    if cold_row is None or cached_row is None:
        return None
    tokens = median(each.prompt_tokens for each in cached) or 1.0
    if cached_row.cached_tokens is not None:
        return CacheTrial(tokens, cold_row, cached_row, _cache_row(control), cached_row.cached_tokens / tokens, True)
    floor, cold_s = find_floor(samples), cold_row.ttft_s.median
    share = None
    if floor and any(prefill_speed(each, floor) for each in cold) and cold_s > floor.ttft_s.median:
        share = min(max((cold_s - cached_row.ttft_s.median) / (cold_s - floor.ttft_s.median), 0.0), 1.0)
    return CacheTrial(tokens, cold_row, cached_row, _cache_row(control), share, False)


def _cache_row(runs: Sequence[Sample]) -> CacheRow | None:
    ttft_s = spread(each.ttft_s for each in runs)
    return CacheRow(ttft_s, median(each.cached_tokens for each in runs)) if ttft_s else None
