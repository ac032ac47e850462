"""The time axis that all charts share. Whatever its width, a chart covers the same ticks."""

import functools
import itertools
import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from phasetop.monitor.snapshot.server import ChartPoint
from phasetop.widgets.draw.rows import Row

_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_CLOCK_CELLS = 14  # from one clock time to the next, at the least


class Mark(NamedTuple):
    """Something that happened, to show on the axis."""

    time_s: float
    text: str
    role: str


class TimeAxis(Struct, frozen=True):
    """The newest point is on the right."""

    history: Sequence[ChartPoint]
    ticks: int
    width: int
    cursor_s: float | None = None

    def values(self, value_of: Callable[[ChartPoint], float | None]) -> list[float | None]:
        """One for each column."""
        groups = self._groups()
        count = groups[0][1]
        values = [value_of(point) for point in self.history[-count:]]
        values = [*[None] * (count - len(values)), *values][::-1]
        if self.width >= self.ticks:
            return [values[newest] for newest, _ in groups]
        known = ([value for value in values[newest:oldest] if value is not None] for newest, oldest in groups)
        return [sum(group) / len(group) if group else None for group in known]

    def column_of(self, time_s: float) -> int | None:
        """The last column of the first tick at or after that time, or None if it is off the axis."""
        index = bisect_left(self.history, time_s, key=attrgetter("time_s"))
        if index == len(self.history) or time_s < self.history[0].time_s:
            return None
        last = self.history[-1].number
        number = last - (len(self.history) - 1 - index)
        column = self.width - 1 - (last * self.width // self.ticks - number * self.width // self.ticks)
        return column if column >= 0 else None

    def at_cursor(self) -> ChartPoint | None:
        return next((point for point in reversed(self.history) if point.time_s == self.cursor_s), None)

    def _groups(self) -> tuple[tuple[int, int], ...]:
        return _groups(self.width, self.ticks, self.history[-1].number % self.ticks if self.history else 0)


@functools.lru_cache(maxsize=32)
def _groups(width: int, ticks: int, last: int) -> tuple[tuple[int, int], ...]:
    """For each column, the ticks in it, as a slice counted back from the newest.

    A tick's column follows from its number, so a chart moves by whole columns, and its past keeps its shape.
    """
    end = last * width // ticks
    firsts = [-(-column * ticks // width) for column in range(end - width + 1, end + 2)]
    pairs = itertools.pairwise(firsts)
    return tuple((max(last - max(after - 1, first), 0), last - first + 1) for first, after in pairs)


def clock_marks(start_s: float, end_s: float, width: int, unix_offset_s: float) -> list[Mark]:
    """At round times of the day, as many as fit."""
    least_s = (end_s - start_s) * _CLOCK_CELLS / width
    step_s = next((step for step in _CLOCK_STEPS_S if step >= least_s), _CLOCK_STEPS_S[-1])
    form = "╵%H:%M" if step_s >= 60 else "╵%H:%M:%S"
    steps = range(math.ceil((start_s + unix_offset_s) / step_s), math.floor((end_s + unix_offset_s) / step_s) + 1)
    times = (step * step_s for step in steps[-width:] if step >= 0)
    return [Mark(unix_s - unix_offset_s, time.strftime(form, time.localtime(unix_s)), "muted") for unix_s in times]


def axis_row(marks: Sequence[Mark], column_of: Callable[[float], int | None], width: int) -> Row:
    """Later marks matter more. One that they would cover is left out, or for an event cut down to its sign."""
    placed: list[tuple[int, str, str]] = []
    for mark in reversed(marks):
        if (column := column_of(mark.time_s)) is None:
            continue
        room = min((at for at, text, _ in placed if at + len(text) > column), default=width + 1) - column - 1
        if len(mark.text) <= room or (mark.role != "muted" and room >= 0):
            placed.append((column, mark.text[: max(room, 1)], mark.role))
    row: Row = []
    drawn = 0
    for column, text, role in sorted(placed):
        row += [(" " * (column - drawn), "muted"), (text, role)]
        drawn = column + len(text)
    return row
