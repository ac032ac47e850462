"""The present stretch of time in which requests have had to wait."""

from collections import deque
from collections.abc import Callable

from phasetop.monitor.diagnosis.history.tick import TickDelta

_KEPT_BEATS = 30
_LONGEST_LULL_S = 1.5  # a closed loop of clients empties the queue for a moment between its rounds


class QueueTracker:
    def __init__(self) -> None:
        self.beats: deque[TickDelta] = deque(maxlen=_KEPT_BEATS)  # the latest of those with a queue
        self._began_s = 0.0

    def add(self, beat: TickDelta) -> None:
        # A queue that begins during a probe is of our own making.
        if beat.waiting >= 1 and (self.beats or not beat.probing):
            if not self.beats:
                self._began_s = beat.time_s
            self.beats.append(beat)
        elif self.beats and (not beat.running or beat.time_s - self.beats[-1].time_s > _LONGEST_LULL_S):
            self.beats.clear()

    @property
    def length_s(self) -> float:
        return self.beats[-1].time_s - self._began_s if self.beats else 0.0

    @property
    def starts(self) -> float:
        """Those of the first beat are left out: they may never have waited."""
        return sum(beat.first_tokens for beat in self.beats) - self.beats[0].first_tokens

    @property
    def wait_s(self) -> float:
        """The mean wait by Little's law. Until someone leaves the queue, only its age is known."""
        starts = self.starts
        if not starts:
            return self.length_s
        waiting = sum(beat.waiting for beat in self.beats) / len(self.beats)
        return waiting * (self.beats[-1].time_s - self.beats[0].time_s) / starts

    def share(self, holds: Callable[[TickDelta], bool]) -> float:
        return sum(map(holds, self.beats)) / len(self.beats)
