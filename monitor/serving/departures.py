"""Counts the clients that left, on an engine that has no counter for them.

Each shows as a successful reply that no finished request matches. The difference also falls: for a moment, as a request
finishes just before its reply is counted, and for good, as one reply may finish several prompts.
"""

from collections import deque

from phasetop.collectors.readings.engine import Replica

_LONGEST_PASSING_FALL = 30  # readings


class Departures:
    """For one run of one server."""

    def __init__(self, first: Replica) -> None:
        self._levels: deque[float] = deque(maxlen=_LONGEST_PASSING_FALL)
        self._was_quiet = False
        if (level := first.counters.unfinished_replies) is not None:
            # Below zero, this reading may itself be in a passing fall.
            self._levels.extend((max(level, 0.0), level))

    def since_last(self, replica: Replica) -> float | None:
        level = replica.counters.unfinished_replies
        if level is None:
            return None
        departed = max(level - max(self._levels, default=level), 0.0)
        is_quiet = not (replica.running or replica.waiting) and bool(self._levels) and level == self._levels[-1]
        if is_quiet and self._was_quiet:
            self._levels.clear()
        self._levels.append(level)
        self._was_quiet = is_quiet
        return departed
