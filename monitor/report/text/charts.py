"""Line charts as inline SVG. Colours come from the page's classes."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby

from msgspec import Struct

_WIDTH, _HEIGHT = 480, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 466, 10, 164
_MOST_STROKES = 8  # a line in more pieces, as TTFT is under a light load, reads better as dots
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


class Line(Struct, frozen=True):
    label: str
    role: str  # a class of the stylesheet
    points: Sequence[tuple[float, float | None]]  # None leaves a gap


class ShadedSpan(Struct, frozen=True):
    """A shaded stretch, or with no length a rule."""

    start: float
    end: float
    role: str
    label: str


class Axis(Struct, frozen=True):
    end: float
    ticks: Sequence[tuple[float, str]]
    bands: Sequence[ShadedSpan] = ()
    dotted: bool = False  # the points are few, and each is a measurement of its own


def time_ticks(duration_s: float) -> list[float]:
    step_s = next((step for step in _TIME_STEPS_S if duration_s / step <= 6), 86400 * math.ceil(duration_s / 518400))
    return [index * step_s for index in range(int(duration_s / step_s) + 1)]


def chart(
    title: str,
    lines: Sequence[Line],
    axis: Axis,
    style: Callable[[float], str],
    top: float = 0.0,
    targets: Sequence[tuple[float, str]] = (),
) -> str:
    """An empty string if there is nothing to draw. The scale starts at 0, and reaches `top` and every target."""
    top = max([top, *(value for value, _ in targets)])
    lines = [line for line in lines if any(value is not None for _, value in line.points)]
    if not lines or axis.end <= 0:
        return ""
    marks = _scale(max(top, *(value for line in lines for _, value in line.points if value is not None)))

    def x(position: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * min(max(position / axis.end, 0.0), 1.0), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * max(value, 0.0) / marks[-1], 1)

    parts = [_band(band, x(band.start), x(band.end)) for band in axis.bands]
    for mark in marks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(mark)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(mark) + 4}" text-anchor="end">{escape(style(mark))}</text>')
    for position, text in axis.ticks:
        parts.append(f'<text x="{x(position)}" y="{_BOTTOM + 18}" text-anchor="middle">{escape(text)}</text>')
    for value, text in targets:
        parts.append(f'<path class="rule critical" d="M{_LEFT} {y(value)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT + 4}" y="{y(value) + 12}">{escape(text)}</text>')
    for line in lines:
        parts += _strokes(line, axis.dotted, x, y)
    keys = "".join(f'<span class="key {line.role}">{escape(line.label)}</span>' for line in lines if len(lines) > 1)
    return (
        f"<figure><figcaption>{escape(title)}{keys}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></figure>'
    )


def _scale(highest: float) -> list[float]:
    """Round steps from 0 to at least `highest`."""
    highest = highest if highest > 1e-9 else 1.0
    magnitude = 10.0 ** math.floor(math.log10(highest / 4))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if highest / (factor * magnitude) <= 5)
    return [index * step for index in range(math.ceil(highest / step - 1e-9) + 1)]


def _band(band: ShadedSpan, left: float, right: float) -> str:
    title = f"<title>{escape(band.label)}</title>"
    if band.start == band.end:
        return f'<path class="rule {band.role}" d="M{left} {_TOP}V{_BOTTOM}">{title}</path>'
    across = f'x="{left}" width="{max(right - left, 1):.1f}"'
    return (
        f'<g class="{band.role}">{title}<rect class="band" {across} y="{_TOP}" height="{_BOTTOM - _TOP}"/>'
        f'<rect class="cap" {across} y="{_TOP - 6}" height="3"/></g>'
    )


def _stroke(points: Sequence[tuple[float, float]], role: str, dotted: bool) -> Iterator[str]:
    path = "M" + "L".join(f"{x} {y}" for x, y in points)
    if len(points) > 1:
        yield "" if dotted else f'<path class="area {role}" d="{path}V{_BOTTOM}H{points[0][0]}Z"/>'
        yield f'<path class="line {role}" d="{path}"/>'
    if dotted or len(points) == 1:
        yield from (f'<circle class="{role}" cx="{x}" cy="{y}" r="{3.5 if dotted else 2}"/>' for x, y in points)


def _strokes(line: Line, dotted: bool, x: Callable[[float], float], y: Callable[[float], float]) -> list[str]:
    """A gap in the values breaks the line."""
    stretches = groupby(line.points, key=lambda point: point[1] is not None)
    runs = [[(x(at), y(value or 0.0)) for at, value in run] for known, run in stretches if known]
    if len(runs) > _MOST_STROKES and not dotted:
        runs = [[point] for run in runs for point in run]
    return [part for run in runs for part in _stroke(run, line.role, dotted)]
