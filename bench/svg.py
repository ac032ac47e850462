"""A terminal's screen as an SVG. Blocks and lines are drawn as shapes, so it looks the same with any font."""

from collections.abc import Iterable
from xml.sax.saxutils import escape

from rich.cells import cell_len

from phasetop.widgets.draw.painting import Run

WIDE, HIGH, MARGIN = 9, 19, 14
_BLOCKS = "▁▂▃▄▅▆▇█"
# The directions in which each line character leaves its cell's centre.
_LINES = dict(pair.split(":") for pair in "─:lr │:ud ┤:udl ├:udr ┴:lru ╶:r ╴:l ╷:d ╵:u ┌:dr ┐:dl └:ur ┘:ul".split())
_LINES |= {"╭": "dr", "╮": "dl", "╰": "ur", "╯": "ul"}
_STEPS = {"l": (-WIDE / 2, 0), "r": (WIDE / 2, 0), "u": (0, -HIGH / 2), "d": (0, HIGH / 2)}


def svg(lines: Iterable[Iterable[Run]], columns: int, background: str) -> str:
    fills: dict[str, list[str]] = {}
    strokes: dict[tuple[str, float], list[str]] = {}
    texts, rows = [], 0
    for rows, line in enumerate(lines, 1):
        x, y = MARGIN, MARGIN + (rows - 1) * HIGH
        for text, (front, back, attributes) in line:
            front, back = (back, front) if "reverse" in attributes else (front, back)
            if back != background:
                fills.setdefault(back, []).append(f"M{x} {y}h{cell_len(text) * WIDE}v{HIGH}H{x}z")
            letters = []
            for char in text:
                if char in _BLOCKS:
                    high = HIGH * (_BLOCKS.index(char) + 1) / 8
                    fills.setdefault(front, []).append(f"M{x} {y + HIGH}v-{high:g}h{WIDE}v{high:g}z")
                elif char in "━╸":
                    fills.setdefault(front, []).append(f"M{x} {y + 8}h{WIDE if char == '━' else 5}v3H{x}z")
                elif char in _LINES:
                    strokes.setdefault((front, 1.8 if "bold" in attributes else 1), []).append(_line(char, x, y))
                elif char != " ":
                    letters.append((x, char))
                x += cell_len(char) * WIDE
            weight = ' font-weight="700"' if "bold" in attributes else ""
            spans = "".join(f'<tspan x="{at}">{escape(char)}</tspan>' for at, char in letters)
            texts += [f'<text y="{y + 14}" fill="{front}"{weight}>{spans}</text>'] if letters else []
    width, height = columns * WIDE + 2 * MARGIN, rows * HIGH + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-size="15"',
            ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
            f'<rect width="{width}" height="{height}" rx="8" fill="{background}"/>',
            *(f'<path shape-rendering="crispEdges" fill="{fill}" d="{"".join(d)}"/>' for fill, d in fills.items()),
            *(f'<path fill="none" stroke="{c}" stroke-width="{w}" d="{"".join(d)}"/>' for (c, w), d in strokes.items()),
            *texts,
            "</svg>\n",
        ]
    )


def _line(char: str, x: int, y: int) -> str:
    middle_x, middle_y = x + WIDE / 2, y + HIGH / 2
    ends = [(middle_x + _STEPS[way][0], middle_y + _STEPS[way][1]) for way in _LINES[char]]
    if char in "╭╮╰╯":
        (from_x, from_y), (to_x, to_y) = ends
        bend_y = middle_y + (WIDE / 2 if from_y > middle_y else -WIDE / 2)
        return f"M{from_x:g} {from_y:g}V{bend_y:g}Q{middle_x:g} {middle_y:g} {to_x:g} {to_y:g}"
    if char in "─│":
        return "M{:g} {:g}L{:g} {:g}".format(*ends[0], *ends[1])
    return "".join(f"M{middle_x:g} {middle_y:g}L{to_x:g} {to_y:g}" for to_x, to_y in ends)
