"""Charts of the recent past. Each has a scale. Colour goes by row: by cell it would cost three times as much."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import ChartPoint
from phasetop.themes.glyphs import Glyphs
from phasetop.widgets.draw.rows import Row, clip, width_of

AXIS = 7
_ROUND_TOPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)
_GAP, _ZERO = 0, 1  # as levels; a value above zero starts at the next


@dataclass(frozen=True, slots=True)
class TimeAxis:
    """Which points go in which column. The newest is on the right."""

    history: Sequence[ChartPoint]
    ticks: int  # about how many to show
    width: int

    @property
    def per_group(self) -> int:
        return max(round(self.ticks / self.width), 1)

    @property
    def cells(self) -> int:
        return max(round(self.width / self.ticks), 1)

    @property
    def shown_ticks(self) -> int:
        return self.width * self.per_group // self.cells

    def values(self, value_of: Callable[[ChartPoint], float | None]) -> list[float | None]:
        size = self.per_group
        values = [value_of(point) for point in self.history[-math.ceil(self.width / self.cells) * size :]]
        if size == 1:
            return values
        groups = (values[max(end - size, 0) : end] for end in range(len(values), 0, -size))
        known = ([value for value in group if value is not None] for group in groups)
        return [sum(group) / len(group) if group else None for group in known][::-1]


def chart(
    axis: TimeAxis,
    value_of: Callable[[ChartPoint], float | None],
    height: int,
    role: str,
    glyphs: Glyphs,
    label: Callable[[float], str] = numbers.count,
    top: float | None = None,
) -> list[Row]:
    """`top` is the least that the scale may end at. The rows have AXIS + `axis.width` cells."""
    if height <= 0 or axis.width <= 0:
        return []
    values = axis.values(value_of)
    highest = max(filter(None, values), default=0.0)
    top = top if top and highest <= top else _round_up(highest) if highest else None
    per_unit = (len(glyphs.levels) - 1) * height / (top or 1.0)
    levels = "".join(
        [chr(_GAP if value is None else _ZERO + (value > 0 and max(round(value * per_unit), 1))) for value in values]
    )
    rows = []
    for line in reversed(range(height)):
        cells = levels.translate(_cells(glyphs.levels, height, line, axis.cells))[-axis.width :].rjust(axis.width)
        text = label(top) if top and line == height - 1 else "0" if line == 0 and height > 2 else ""
        strength = 100 if height == 1 else 100 - min(45, 14 * (height - 1)) * (height - 1 - line) // (height - 1)
        scale = text.replace(" ", "").replace(".0", "")[: AXIS - 1].rjust(AXIS - 1)
        rows.append([(scale, "muted"), ("┤" if text else "│", "faint"), (cells, f"{role}/{strength}")])
    return rows


@functools.lru_cache(maxsize=256)
def _cells(levels: str, height: int, line: int, repeat: int) -> list[str]:
    """For each level, what one line of the chart shows."""
    steps = len(levels) - 1
    filled = [levels[min(max(level - line * steps, 0), steps)] for level in range(1, steps * height + 2)]
    return [cell * repeat for cell in (" ", " " if line else "_", *filled)]


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next((step * power for step in _ROUND_TOPS if step * power >= value), 10 * power)


def with_marks(row: Row, axis: TimeAxis) -> Row:
    """A chart's top row, with probes and the user's markers written over it."""
    points = axis.history[-axis.shown_ticks :]
    if not any(point.probing or point.marker for point in points):
        return row
    *scale, (cells, role) = row
    marks: dict[int, str] = {}
    for back, point in enumerate(reversed(points)):
        column = axis.width - (back // axis.per_group + 1) * axis.cells
        if point.marker or point.probing:
            marks[max(column, 0)] = f"▼{point.marker} " if point.marker else marks.get(column, "─" * axis.cells)
    drawn: Row = []
    for column in sorted(marks):
        at, text = width_of(drawn), marks[column]
        if text.startswith("─") and column - axis.cells not in marks and column >= at:
            text = "▼probe "
        if column + len(text) > at:
            drawn += [(cells[at:column], role), (text[max(at - column, 0) :], "accent")]
    drawn = clip(drawn, axis.width)
    return [*scale, *drawn, (cells[width_of(drawn) :], role)]
