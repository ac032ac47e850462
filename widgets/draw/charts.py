"""Charts of the recent past. Each has a scale. Colour goes by row: by cell it would cost three times as much."""

import functools
import math
import re
from collections.abc import Callable, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import ChartPoint
from phasetop.themes.glyphs import Glyphs
from phasetop.widgets.draw.rows import Row
from phasetop.widgets.draw.time_axis import TimeAxis

AXIS = 7
_ROUND_TOPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)
_GAP, _ZERO = 0, 1  # as levels; a value above zero starts at the next


def _levels(values: Sequence[float | None], per_unit: float) -> str:
    """A character for each column's height. Any value above 0 shows."""
    return "".join(
        [chr(_GAP if value is None else _ZERO + (value > 0 and max(round(value * per_unit), 1))) for value in values]
    )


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
    levels = _levels(values, per_unit)
    cursor = None if axis.cursor_s is None else axis.column_of(axis.cursor_s)
    rows = []
    for line in reversed(range(height)):
        cells = levels.translate(_cells(glyphs.levels, height, line))
        text = label(top) if top and line == height - 1 else "0" if line == 0 and height > 2 else ""
        strength = 100 if height == 1 else 100 - min(45, 14 * (height - 1)) * (height - 1 - line) // (height - 1)
        plot = [(cells, f"{role}/{strength}")]
        if cursor is not None:
            value = value_of(point) if line == height - 1 and (point := axis.at_cursor()) else None
            plot = _with_cursor(*plot[0], cursor, "" if value is None else _short(label(value)))
        rows.append([(_short(text).rjust(AXIS - 1), "muted"), ("┤" if text else "│", "faint"), *plot])
    return rows


def _short(label: str) -> str:
    return re.sub(r" |\.0(?!\d)", "", label)[: AXIS - 1]


def _with_cursor(cells: str, role: str, column: int, value: str) -> Row:
    """The value stands on the side that has room."""
    before, after = (value, "") if column >= len(value) else ("", value[: len(cells) - column - 1])
    return [
        (cells[: column - len(before)], role),
        (f"{before}│{after}", "text bold"),
        (cells[column + 1 + len(after) :], role),
    ]


@functools.lru_cache(maxsize=256)
def _cells(levels: str, height: int, line: int) -> list[str]:
    """For each level, what one line of the chart shows."""
    steps = len(levels) - 1
    filled = [levels[min(max(level - line * steps, 0), steps)] for level in range(1, steps * height + 2)]
    return [" ", " " if line else "_", *filled]


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next((step * power for step in _ROUND_TOPS if step * power >= value), 10 * power)
