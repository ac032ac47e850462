"""Boxes, bars and large digits."""

from collections.abc import Sequence

from msgspec import Struct, field

from phasetop.themes.glyphs import Glyphs
from phasetop.widgets.draw.rows import Row, clip, fill, width_of

# Three rows for each character, side by side.
_BIG = dict(
    zip(
        "0123456789",
        zip(
            "╭─╮|╶╮ |╶─╮|╶─╮|╷ ╷|╭─╴|╭─╴|╶─╮|╭─╮|╭─╮".split("|"),
            "│ │| │ |╭─╯| ─┤|╰─┤|╰─╮|├─╮|  │|├─┤|╰─┤".split("|"),
            "╰─╯|╶┴╴|╰─╴|╶─╯|  ╵|╶─╯|╰─╯|  ╵|╰─╯|╶─╯".split("|"),
            strict=True,
        ),
        strict=True,
    )
) | {"~": (" ", "~", " "), "–": ("   ", "╶─╴", "   ")}


class Panel(Struct):
    """What goes in a box, and in the corners of its border."""

    title: str
    rows: Sequence[Row]
    top_right: Row = field(default_factory=list)
    bottom_left: Row = field(default_factory=list)
    bottom_right: Row = field(default_factory=list)
    border: str = "faint"


def boxed(panel: Panel, width: int, height: int, glyphs: Glyphs) -> list[Row]:
    """The rows have `width` - 4 cells."""
    border, corners = panel.border, glyphs.corners
    body = [[("│ ", border), *row, (" │", border)] for row in fill(panel.rows, width - 4, height - 2)]
    top = _edge(corners[:2], [(panel.title, "text bold")], panel.top_right, width, border)
    return [top, *body, _edge(corners[2:], panel.bottom_left, panel.bottom_right, width, border)]


def _edge(corners: str, left: Row, right: Row, width: int, role: str) -> Row:
    def spaced(row: Row) -> Row:
        return [(" ", role), *row, (" ", role)] if row else []

    left = spaced(clip(left, width - 6))
    right = spaced(right) if width_of(left) + width_of(right) + 7 <= width else []
    line = "─" * (width - 4 - width_of(left) - width_of(right))
    return [(corners[0] + "─", role), *left, (line, role), *right, ("─" + corners[1], role)]


def bar(share: float | None, width: int, role: str, glyphs: Glyphs, band: tuple[float, float] | None = None) -> Row:
    """`band` marks a range of the track."""
    halves = min(max(round((share or 0.0) * width * 2), bool(share)), width * 2)
    filled = glyphs.bar[1] * (halves // 2) + glyphs.bar[0] * (halves % 2)
    start, end = (max(round(edge * width), len(filled)) for edge in band or (0.0, 0.0))
    end = min(end, width)
    track = [(start - len(filled), "faint"), (end - start, f"{role}/55"), (width - max(end, len(filled)), "faint")]
    return [(filled, role), *((glyphs.track * cells, shade) for cells, shade in track if cells > 0)]


def stacked_bar(parts: Sequence[tuple[float, str]], width: int, glyphs: Glyphs) -> Row:
    """Amounts side by side. Each ends in a notch, so they can be told apart without colour."""
    total = sum(amount for amount, _ in parts)
    row: Row = []
    reached, drawn = 0.0, 0
    for amount, role in parts if total > 0 else ():
        reached += amount
        cells = round(reached / total * width) - drawn
        drawn += cells
        if cells > 0:
            row.append((glyphs.bar[1] * (cells - 1) + glyphs.bar[drawn == width], role))
    return row or [(glyphs.track * width, "faint")]


def big_digits(text: str, role: str) -> list[Row]:
    return [[("".join(_BIG.get(char, (" ", " ", char))[line] for char in text), role)] for line in range(3)]
