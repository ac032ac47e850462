"""How long a probe's next request will take, from those so far. It errs on the slow side, to keep the budget."""

import math
from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.formats.stats import median
from phasetop.monitor.probe.results.sample import Sample
from phasetop.monitor.probe.results.speeds import find_floor

_COLD_ROLES = ("calibration", "cold", "control")
_SHARED_TESTS = ("concurrency", "interference")  # their waits include other requests' work
# Attention makes both phases slower with length, by an amount that is unknown until it has been seen.
_PREFILL_GROWTH = 1.25
# On a CPU, attention takes half of the time at about a thousand tokens.
_SLOW_TOKEN_S, _SLOW_PREFILL_GROWTH = 0.001, 1.7
_DECODE_GROWTH = 0.2
_LEAST_TOKEN_S = 1e-6


class Pace(Struct, frozen=True):
    floor_s: float = 0.0
    waits: tuple[tuple[float, float], ...] = ()  # tokens and TTFT, by size
    steps: tuple[tuple[float, float], ...] = ()  # context and seconds a token, by size
    # The part of a wait that is not prefill, where the server times its own. On a CPU the floor is mostly prefill.
    outside_s: float | None = None

    def wait_s(self, tokens: float) -> float:
        if not self.waits:
            return self.floor_s
        known, seconds = next((each for each in self.waits if each[0] >= 0.9 * tokens), self.waits[-1])
        ratio = tokens / known
        growth: float = max(ratio, ratio ** self._growth())
        return self.floor_s + max(self._prefill_s(seconds), known * _LEAST_TOKEN_S) * growth

    def _prefill_s(self, wait_s: float) -> float:
        return max(wait_s - self.floor_s, wait_s / 2) if self.outside_s is None else wait_s - self.outside_s

    def _growth(self) -> float:
        """The power of the length with which the wait grows, from the two longest sizes."""
        (shorter, shorter_s), (longer, longer_s) = self.waits[-2:][0], self.waits[-1]
        if longer < 1.5 * shorter or min(shorter_s, longer_s) < 2 * self.floor_s or not shorter_s:
            return _SLOW_PREFILL_GROWTH if self._prefill_s(longer_s) > longer * _SLOW_TOKEN_S else _PREFILL_GROWTH
        seen = math.log((longer_s - self.floor_s) / (shorter_s - self.floor_s), longer / shorter) if longer_s else 1.0
        return min(max(seen + 0.1, _PREFILL_GROWTH), 2.0)

    def token_s(self, context_tokens: float) -> float:
        if not self.steps:
            return self.floor_s / 4
        known, seconds = next((each for each in self.steps if each[0] >= 0.9 * context_tokens), self.steps[-1])
        growth: float = max(context_tokens / known, 1.0) ** _DECODE_GROWTH
        return seconds * growth

    def request_s(self, prompt_tokens: float, output_tokens: float) -> float:
        return self.wait_s(prompt_tokens) + output_tokens * self.token_s(prompt_tokens)


def find_pace(samples: Sequence[Sample]) -> Pace:
    floor = find_floor(samples)
    alone = [each for each in samples if each.tag.test not in _SHARED_TESTS or each.tag.role not in ("cold", "stream")]
    cold = [each for each in alone if each.tag.role in _COLD_ROLES]
    waits = _by_size([(each.prompt_tokens, each.ttft_s) for each in cold])
    writing = [each for each in alone if each.paced_tokens > 1]
    # A short reply's few gaps are noisy, so they count only until there is a longer one.
    steps = _by_size(
        [
            (each.prompt_tokens, (each.ended_s - each.marks[0][0]) / (each.paced_tokens - 1))
            for each in [each for each in writing if each.paced_tokens >= 16] or writing
        ]
    )
    if floor is None:
        return Pace(0.0, waits, steps)
    floor_s = floor.ttft_s.median
    if not waits:  # with nothing longer to go by, half of a tiny prompt's wait is taken to be prefill
        return Pace(floor_s, ((max(floor.new_tokens, 16.0), 1.5 * floor_s),), steps, floor_s)
    return Pace(floor_s, waits, steps, floor.outside_prefill_s.median if floor.outside_prefill_s else None)


def _by_size(points: Sequence[tuple[int, float]]) -> tuple[tuple[float, float], ...]:
    """The medians of points whose sizes round to the same power of two."""
    groups: dict[int, list[tuple[int, float]]] = {}
    for point in sorted(points):
        groups.setdefault(round(point[0] * 1.4).bit_length(), []).append(point)
    return tuple(
        (median(size for size, _ in group) or 1.0, median(seconds for _, seconds in group) or 0.0)
        for group in groups.values()
    )
