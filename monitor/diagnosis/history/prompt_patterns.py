"""The patterns in the sizes of prompts that betray a defeated prefix cache.

No text is seen. Unrelated prompts miss the cache too, so a miss alone proves nothing.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

LONG_TOKENS = 256
_LOOKED_AT = 20
_MOST_GROWTH = 0.4  # from turn to turn; a benchmark's sweep doubles its prompts
# How unlike its steps may be: the largest over the smallest.
_VERY_EVEN, _EVEN, _ANY = 2.0, 4.0, math.inf
# The prompts that it takes to be sure, for so many conversations that take turns and grow so evenly. Fewer fall into
# such an order by chance: see `false_pattern_share` in bench/diagnosis_accuracy.py.
_IN_TURN = ((1, _VERY_EVEN, 4), (1, _EVEN, 5), (2, 3.0, 6), (2, _EVEN, 8), (3, _EVEN, 9))
_IN_ANY_ORDER = {1: 7, 2: 12, 3: 18}
# The same for a run at the end, whatever came before. It is tried at every prompt, so it must be far rarer.
_AT_THE_END = ((_EVEN, 8), (_ANY, 11))
_SAME_LENGTH = 0.04
_MISSES_IN_A_ROW = 3


class Prompt(Struct, frozen=True):
    """One prompt, or the mean of several that reached their first token within one tick."""

    time_s: float
    computed: float
    cached: float
    count: float = 1.0

    @property
    def tokens(self) -> float:
        return self.computed + self.cached

    @property
    def missed(self) -> bool:
        return self.computed >= max(LONG_TOKENS, self.cached)


class Pattern(Struct, frozen=True):
    kind: Literal["growing", "collapsed", "alike"]
    prompts: tuple[Prompt, ...]  # those that missed
    new_tokens: float  # what a working cache would have left of each
    certain: bool


def find_pattern(prompts: Sequence[Prompt], counts_cached: bool) -> Pattern | None:
    """`prompts` are oldest first. Without `counts_cached`, a hit looks like a short prompt."""
    latest = prompts[-1]
    if latest.tokens >= LONG_TOKENS > latest.computed:
        return None
    found = (_growing(prompts), (_collapsed if counts_cached else _cold_again)(prompts), _alike(prompts))
    return max(filter(None, found), key=lambda pattern: pattern.certain, default=None)


def _growing(prompts: Sequence[Prompt]) -> Pattern | None:
    """Turns of a conversation grow. If the cached part does not grow with them, the history is computed every time."""
    long = [each for each in prompts if each.count < 1.5 and each.tokens >= LONG_TOKENS][-_LOOKED_AT:]
    # An agent's small side requests are passed over, but long prompts that are only the odd one out prove nothing.
    if len(long) < 3 or 2 * len(long) < sum(each.time_s >= long[0].time_s for each in prompts):
        return None
    for runs, evenness, certain in _readings(long):
        if all(map(_is_conversation, runs)):
            steps = [after.tokens - before.tokens for run in runs for before, after in pairwise(run)]
            if max(steps) <= evenness * min(steps):
                return Pattern("growing", tuple(long[-sum(map(len, runs)) :]), sum(steps) / len(steps), certain)
    return None


def _readings(long: Sequence[Prompt]) -> Iterator[tuple[Sequence[Sequence[Prompt]], float, bool]]:
    """Each way to read the prompts as conversations, how evenly they must then grow, and whether that is proof."""
    for conversations, evenness, needed in _IN_TURN:
        if len(long) >= needed:
            yield [long[start::conversations] for start in range(conversations)], evenness, True
    if len(long) >= _IN_ANY_ORDER[1]:
        runs = _rising_runs(long)
        if len(long) >= _IN_ANY_ORDER.get(len(runs), math.inf):
            yield runs, _ANY, True
    for evenness, needed in _AT_THE_END:
        if len(long) >= needed:
            yield [long[-needed:]], evenness, True
    if len(long) > 5:  # after a warm-up, or a first turn whose start was not cached either
        yield [long[1:]], _EVEN, True
    yield [long], _EVEN if len(long) > 3 else _VERY_EVEN, False


def _rising_runs(prompts: Sequence[Prompt]) -> list[list[Prompt]]:
    runs: list[list[Prompt]] = []
    for prompt in prompts:
        if fitting := [run for run in runs if _follows(run[-1], prompt)]:
            max(fitting, key=lambda run: run[-1].tokens).append(prompt)
        else:
            runs.append([prompt])
            if len(runs) > len(_IN_ANY_ORDER):
                break
    return runs


def _is_conversation(run: Sequence[Prompt]) -> bool:
    return all(_follows(before, after) for before, after in pairwise(run))


def _follows(before: Prompt, after: Prompt) -> bool:
    growth = after.tokens - before.tokens
    # The first turn may find nothing cached, and later ones the part before whatever changes.
    cache_stands = after.cached - before.cached <= growth / 2 or not before.cached
    return 4 <= growth <= min(_MOST_GROWTH * before.tokens, after.computed / 2) and cache_stands


def _collapsed(prompts: Sequence[Prompt]) -> Pattern | None:
    """A series of prompts came from the cache, and as it goes on, it no longer does."""
    start = len(prompts)
    while start and prompts[start - 1].missed:
        start -= 1
    hits, misses = prompts[max(start - 2, 0) : start], prompts[start:]
    if len(misses) < _MISSES_IN_A_ROW or len(hits) < 2 or any(each.cached < 3 * each.computed for each in hits):
        return None
    new_tokens = sum(each.computed for each in hits) / len(hits)
    series = [each.tokens for each in (*hits, *misses)]
    goes_on = all(0 < after - before <= 2 * new_tokens for before, after in pairwise(series))
    return Pattern("collapsed", tuple(misses), new_tokens, True) if goes_on or _are_alike(series) else None


def _cold_again(prompts: Sequence[Prompt]) -> Pattern | None:
    """With no count of cached tokens: one long prompt, short ones after it, and then that length again and again."""
    misses = _alike_misses(prompts)
    earlier = prompts[: len(prompts) - len(misses)]
    cold = next((index for index in reversed(range(len(earlier))) if earlier[index].missed), None)
    if len(misses) < _MISSES_IN_A_ROW or cold is None or len(hits := earlier[cold + 1 :]) < 2:
        return None
    if not _are_alike((misses[0].tokens, earlier[cold].tokens)):
        return None
    return Pattern("collapsed", misses, sum(each.computed for each in hits) / len(hits), False)


def _alike(prompts: Sequence[Prompt]) -> Pattern | None:
    """Prompts of one length are usually one template. So are a benchmark's, which is why this is never certain."""
    misses = _alike_misses(prompts)
    return Pattern("alike", misses, 0.0, False) if len(misses) >= _MISSES_IN_A_ROW else None


def _alike_misses(prompts: Sequence[Prompt]) -> tuple[Prompt, ...]:
    start = len(prompts)
    while start and prompts[start - 1].missed and _are_alike((prompts[start - 1].tokens, prompts[-1].tokens)):
        start -= 1
    return tuple(prompts[start:])


def _are_alike(lengths: Sequence[float]) -> bool:
    return max(lengths) - min(lengths) <= _SAME_LENGTH * max(lengths)
