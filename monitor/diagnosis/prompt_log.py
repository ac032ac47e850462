"""The sizes of recent prompts, and the two patterns in them that betray a defeated prefix cache.

No text is seen. Unrelated prompts miss the cache too, so a miss alone proves nothing.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from phasetop.monitor.diagnosis.beat import Beat

LONG_TOKENS = 256
_KEPT_PROMPTS = 20
_FORGET_AFTER_S = 1800.0  # one turn of an agent on a CPU can take minutes
_MOST_GROWTH = 0.4  # from turn to turn; a benchmark's sweep doubles its prompts
_EVEN_GROWTH = 4.0  # the largest step over the smallest
# For one, two and three interleaved conversations: the prompts needed if they grow evenly, and if not.
# Lengths drawn at random fall into so few rising runs about once in a hundred times or less.
_PROMPTS_NEEDED = {1: (4, 6), 2: (7, 11), 3: (12, 17)}
_LONE_RUN = 8
_SAME_LENGTH = 0.08
_MISSES_IN_A_ROW = 3


@dataclass(frozen=True, slots=True)
class Prompt:
    """One prompt, or the mean of several that reached their first token within one beat."""

    time_s: float
    computed: float
    cached: float
    count: float

    @property
    def tokens(self) -> float:
        return self.computed + self.cached


@dataclass(frozen=True, slots=True)
class Pattern:
    kind: Literal["growing", "collapsed"]
    prompts: tuple[Prompt, ...]  # those that missed
    new_tokens: float  # what a working cache would have left of each
    certain: bool


class PromptLog:
    def __init__(self) -> None:
        self.pattern: Pattern | None = None
        self.prompts: deque[Prompt] = deque(maxlen=3 * _KEPT_PROMPTS)
        self._computed = self._cached = 0.0

    def add(self, beat: Beat, counts_requests: bool, counts_cached: bool) -> None:
        # Some engines count a prompt's tokens over several beats, before its first token.
        self._computed += beat.computed
        self._cached += beat.cached
        count = beat.first_tokens if counts_requests else float(bool(self._computed) and not beat.prefilling)
        if count and self._computed and not beat.probing:
            if self.prompts and beat.time_s - self.prompts[-1].time_s > _FORGET_AFTER_S:
                self.prompts.clear()
            self.prompts.append(Prompt(beat.time_s, self._computed / count, self._cached / count, count))
            prompts = list(self.prompts)
            self.pattern = _growing(prompts) or (_collapsed if counts_cached else _cold_again)(prompts)
        if count or not beat.running:
            self._computed = self._cached = 0.0


def _growing(prompts: Sequence[Prompt]) -> Pattern | None:
    """Turns of a conversation grow. If what is computed grows with them, the history is computed every time."""
    latest = prompts[-1]
    if latest.tokens >= LONG_TOKENS > latest.computed:
        return None
    long = [each for each in prompts if each.count < 1.5 and each.tokens >= LONG_TOKENS][-_KEPT_PROMPTS:]
    for tried in (long, long[-_LONE_RUN:]) if len(long) > _LONE_RUN else (long,):
        runs = _rising_runs(tried)
        steps = [after.computed - before.computed for run in runs for before, after in pairwise(run)]
        if not steps or len(runs) > (len(_PROMPTS_NEEDED) if tried is long else 1):
            continue
        even, uneven = _PROMPTS_NEEDED[len(runs)]
        needed = even if max(steps) <= _EVEN_GROWTH * min(steps) else uneven
        if len(tried) >= needed or (len(runs) == 1 and len(tried) >= needed - 1):
            return Pattern("growing", tuple(tried), sum(steps) / len(steps), len(tried) >= needed)
    return None


def _rising_runs(prompts: Sequence[Prompt]) -> list[list[Prompt]]:
    runs: list[list[Prompt]] = []
    for prompt in prompts:
        fitting = [run for run in runs if _follows(run[-1], prompt)]
        if fitting:
            max(fitting, key=lambda run: run[-1].computed).append(prompt)
        elif len(runs) > len(_PROMPTS_NEEDED):
            break
        else:
            runs.append([prompt])
    return runs


def _follows(before: Prompt, after: Prompt) -> bool:
    growth = after.computed - before.computed
    # The first turn may find nothing cached, and later ones the part before whatever changes.
    if before.cached < 1 <= after.cached < after.computed:
        growth = after.tokens - before.tokens
    elif after.cached - before.cached > growth / 2:
        return False
    return 4 <= growth <= _MOST_GROWTH * before.tokens


def _collapsed(prompts: Sequence[Prompt]) -> Pattern | None:
    """Prompts of one length came from the cache, and now prompts of that length do not."""
    misses = _trailing_misses(prompts)
    hits = [each for each in prompts[: len(prompts) - len(misses)][-4:] if each.cached >= 3 * each.computed]
    if len(misses) < _MISSES_IN_A_ROW or sum(each.count for each in hits) < 2:
        return None
    if not _alike(misses[0].tokens, hits[-1].tokens) or any(each.cached > each.computed for each in misses):
        return None
    return Pattern("collapsed", misses, sum(each.computed for each in hits) / len(hits), certain=True)


def _cold_again(prompts: Sequence[Prompt]) -> Pattern | None:
    """With no count of cached tokens: one long prompt, short ones after it, and then that length again and again."""
    misses = _trailing_misses(prompts)
    earlier = prompts[: len(prompts) - len(misses)]
    cold = next((index for index in reversed(range(len(earlier))) if earlier[index].computed >= LONG_TOKENS), None)
    if len(misses) < _MISSES_IN_A_ROW or cold is None or not _alike(misses[0].computed, earlier[cold].computed):
        return None
    hits = earlier[cold + 1 :]
    if len(hits) < 2:
        return None
    return Pattern("collapsed", misses, sum(each.computed for each in hits) / len(hits), certain=False)


def _trailing_misses(prompts: Sequence[Prompt]) -> tuple[Prompt, ...]:
    start = len(prompts)
    while start and prompts[start - 1].computed >= LONG_TOKENS:
        if start < len(prompts) and not _alike(prompts[start - 1].tokens, prompts[start].tokens):
            break
        if prompts[start - 1].cached > prompts[start - 1].computed:
            break
        start -= 1
    return tuple(prompts[start:])


def _alike(one: float, other: float) -> bool:
    return abs(one - other) <= _SAME_LENGTH * max(one, other)
