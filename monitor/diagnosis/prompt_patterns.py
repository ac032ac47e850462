"""The patterns in the sizes of prompts that betray a defeated prefix cache.

No text is seen. Unrelated prompts miss the cache too, so a miss alone proves nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

LONG_TOKENS = 256
_LOOKED_AT = 20
_MOST_GROWTH = 0.4  # from turn to turn; a benchmark's sweep doubles its prompts
_EVEN_GROWTH = 4.0  # the largest step over the smallest
# For one, two and three conversations at once: the prompts needed if they take turns and grow evenly, and if not.
# Lengths drawn at random fall into so few rising runs about once in a hundred times or less.
_EVEN_PROMPTS = {1: 4, 2: 6, 3: 9}
_UNEVEN_PROMPTS = {1: 6, 2: 11, 3: 17}
_LONE_RUN = 8  # enough by itself, whatever came before
_SAME_LENGTH = 0.04
_MISSES_IN_A_ROW = 3


@dataclass(frozen=True, slots=True)
class Prompt:
    """One prompt, or the mean of several that reached their first token within one beat."""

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


@dataclass(frozen=True, slots=True)
class Pattern:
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
    for runs, needed, must_be_even in _readings(long):
        steps = [after.tokens - before.tokens for run in runs for before, after in pairwise(run)]
        turns = sum(map(len, runs))
        if turns < needed - (len(runs) == 1 and must_be_even) or not all(map(_is_conversation, runs)):
            continue
        if not must_be_even or max(steps) <= _EVEN_GROWTH * min(steps):
            return Pattern("growing", tuple(long[-turns:]), sum(steps) / len(steps), turns >= needed)
    return None


def _readings(long: Sequence[Prompt]) -> Iterator[tuple[Sequence[Sequence[Prompt]], int, bool]]:
    """Each way to read the prompts as conversations, the prompts that it needs, and whether growth must be even."""
    for conversations, needed in _EVEN_PROMPTS.items():
        yield [long[start::conversations] for start in range(conversations)], needed, True
    runs = _rising_runs(long)
    if len(runs) in _UNEVEN_PROMPTS:
        yield runs, _UNEVEN_PROMPTS[len(runs)], False
    yield [long[-_LONE_RUN:]], _LONE_RUN, False
    yield [long[1:]], _UNEVEN_PROMPTS[1] - 1, True  # after a warm-up, or a first turn that found nothing cached


def _rising_runs(prompts: Sequence[Prompt]) -> list[list[Prompt]]:
    runs: list[list[Prompt]] = []
    for prompt in prompts:
        if fitting := [run for run in runs if _follows(run[-1], prompt)]:
            max(fitting, key=lambda run: run[-1].tokens).append(prompt)
        else:
            runs.append([prompt])
            if len(runs) > len(_UNEVEN_PROMPTS):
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
