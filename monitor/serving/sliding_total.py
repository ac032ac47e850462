"""The total of a replica's work over the window, at a cost that does not grow with the window's length."""

from collections import deque

from msgspec import Struct

from phasetop.monitor.serving.deltas import EngineDelta, total_of

_MOST_RECENT = 12  # so the default window is simply added up


class Interval(Struct, frozen=True):
    start_s: float
    end_s: float
    work: EngineDelta


class SlidingTotal:
    """A queue made of two stacks, each of which knows its total. Nothing is subtracted, so no error builds up."""

    def __init__(self) -> None:
        self._recent: deque[Interval] = deque()  # these may still be revised
        self._older: list[Interval] = []
        self._older_total = EngineDelta()
        self._oldest: list[tuple[float, EngineDelta]] = []  # newest first: each end, and the total from there on

    def append(self, interval: Interval) -> None:
        self._recent.append(interval)
        while len(self._recent) > _MOST_RECENT and not self._recent[0].work.unreported_prefill_s:
            self._older.append(self._recent.popleft())
            self._older_total.add(self._older[-1].work)

    def forget_before(self, time_s: float) -> None:
        while self._oldest and self._oldest[-1][0] <= time_s:
            self._oldest.pop()
        if self._older and self._older[0].end_s <= time_s:
            total = EngineDelta()
            for interval in reversed(self._older):
                if interval.end_s > time_s:
                    total = total_of((total, interval.work))
                    self._oldest.append((interval.end_s, total))
            self._older, self._older_total = [], EngineDelta()
        while self._recent and self._recent[0].end_s <= time_s:
            self._recent.popleft()

    def total(self) -> EngineDelta:
        works = [interval.work for interval in self._recent]
        if self._older:
            works.append(self._older_total)
        if self._oldest:
            works.append(self._oldest[-1][1])
        return total_of(works)
