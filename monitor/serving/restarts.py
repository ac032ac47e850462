"""Judges a break in a server's counters.

A fall may be a restart. It may also be a cached or partial reply, or another server behind the same URL, and then the
counters hold a lifetime's work that must not be taken for new.
"""

from collections import deque

from msgspec import Struct, field

from phasetop.collectors.readings.engine import Replica
from phasetop.monitor.serving.deltas import EngineDelta, has_fallen

# For one replica, and far beyond any.
_MOST_TOKENS_PER_S, _MOST_STEPS_PER_S = 200_000, 5_000
_UNSEEN_TOKENS_PER_S = 1_000  # what a server that was never seen at speed may have done since its restart
_HEADROOM = 4
_MEMORY_S = 60.0
_JUMPS_OF_SEVERAL_SERVERS = 3


def is_impossible(after: Replica, before: Replica, elapsed_s: float) -> bool:
    seconds = max(elapsed_s, 1.0)
    return (
        _rise(after, before, "generated_tokens") > _MOST_TOKENS_PER_S * seconds
        or _rise(after, before, "steps") > _MOST_STEPS_PER_S * seconds
    )


def could_be_new(replica: Replica, elapsed_s: float, peak_tokens_per_s: float) -> bool:
    """Whether all its tokens could have been made in that time."""
    most = max(_HEADROOM * peak_tokens_per_s, _UNSEEN_TOKENS_PER_S) * max(elapsed_s, 1.0)
    return (replica.counters.generated_tokens or 0.0) <= most


def _rise(after: Replica, before: Replica, name: str) -> float:
    now, then = getattr(after.counters, name), getattr(before.counters, name)
    return 0.0 if now is None or then is None else now - then


class Dip(Struct):
    """A fall with no other sign of a restart. What is counted after it is held apart until that is settled."""

    time_s: float  # of `before`
    before: Replica
    taken_for_restart: bool = False
    since: EngineDelta = field(default_factory=EngineDelta)

    def has_lapsed(self, time_s: float) -> bool:
        return time_s - self.time_s > _MEMORY_S

    def is_undone(self, after: Replica, latest: Replica, usual_tokens: float) -> bool:
        """It is back at its old level in one leap. A restarted server gets there at its usual pace."""
        return not has_fallen(after, self.before) and _rise(after, latest, "generated_tokens") > 1.5 * usual_tokens


class Jumps:
    """The recent times at which the counters went from one old server's values to another's."""

    def __init__(self) -> None:
        self._times_s: deque[float] = deque(maxlen=_JUMPS_OF_SEVERAL_SERVERS)

    def add(self, time_s: float) -> None:
        self._times_s.append(time_s)

    def any(self, time_s: float) -> bool:
        return bool(self._times_s) and time_s - self._times_s[-1] <= _MEMORY_S

    def show_several_servers(self, time_s: float) -> bool:
        times_s = self._times_s
        return len(times_s) == times_s.maxlen and time_s - times_s[0] <= _MEMORY_S / 2
