"""The present stretch of time in which requests have had to wait."""

from collections import deque
from collections.abc import Callable

from phasetop.monitor.diagnosis.history.tick import TickDelta

_KEPT_TICKS = 30
_LONGEST_LULL_S = 1.5  # a closed loop of clients empties the queue for a moment between its rounds


class QueueTracker:
    def __init__(self) -> None:
        self.ticks: deque[TickDelta] = deque(maxlen=_KEPT_TICKS)  # the latest of those with a queue
        self.peak = 0.0  # the most that ran and waited together
        self._began_s = 0.0

    def add(self, tick: TickDelta) -> None:
        # A queue that begins during a probe is of our own making.
        if tick.waiting >= 1 and (self.ticks or not tick.probing):
            if not self.ticks:
                self._began_s, self.peak = tick.time_s, 0.0
            self.peak = max(self.peak, tick.running + tick.waiting)
            self.ticks.append(tick)
        elif self.ticks and (not tick.running or tick.time_s - self.ticks[-1].time_s > _LONGEST_LULL_S):
            self.ticks.clear()

    @property
    def length_s(self) -> float:
        return self.ticks[-1].time_s - self._began_s if self.ticks else 0.0

    @property
    def starts(self) -> float:
        """Those of the first tick are left out: they may never have waited."""
        return sum(tick.first_tokens for tick in self.ticks) - self.ticks[0].first_tokens

    @property
    def wait_s(self) -> float:
        """The mean wait by Little's law. Until someone leaves the queue, only its age is known."""
        starts = self.starts
        if not starts:
            return self.length_s
        waiting = sum(tick.waiting for tick in self.ticks) / len(self.ticks)
        return waiting * (self.ticks[-1].time_s - self.ticks[0].time_s) / starts

    def share(self, holds: Callable[[TickDelta], bool]) -> float:
        return sum(map(holds, self.ticks)) / len(self.ticks)
