"""The one widget. It sends the terminal only the cells that changed.

Textual is asked to paint only whole screens: for a change it would send whole rows, and take longer over it than all
the drawing does.
"""

import functools
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from phasetop.widgets.draw.painting import Ink, Painter, Run
from phasetop.widgets.draw.rows import Row


@functools.lru_cache(maxsize=512)
def _style(ink: Ink) -> Style:
    return Style.parse(f"{ink.attributes} {ink.front} on {ink.back}")


class _Line(Strip):
    """Textual would send both colours in full for each run, and pick its own among the 256."""

    def __init__(self, runs: list[Run], width: int, painter: Painter) -> None:
        super().__init__([Segment(text, _style(ink)) for text, ink in runs], width)
        self._runs, self._painter = runs, painter

    def render(self, console: Console) -> str:
        return self._painter.ansi(self._runs)


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self, painter: Painter, send: Callable[[str], None]) -> None:
        """`send` writes to the terminal."""
        super().__init__()
        self.rows: Sequence[Row] = ()
        self._runs: list[list[Run]] = []
        self._width = 0
        self._painter, self._send = painter, send

    def use(self, painter: Painter) -> None:
        self._painter, self.rows = painter, ()

    def show(self, rows: Sequence[Row], width: int) -> None:
        before, self.rows = self.rows, rows
        if width != self._width or len(rows) != len(before):
            self._runs, self._width = [self._painter.runs(row, width) for row in rows], width
            self.refresh()
            return
        changes = [self._change(y, row) for y, row in enumerate(rows) if row != before[y]]
        self._send("".join(changes))

    def _change(self, y: int, row: Row) -> str:
        on_screen, self._runs[y] = self._runs[y], self._painter.runs(row, self._width)
        return f"\x1b[{y + 1}H{self._painter.ansi(self._runs[y], on_screen)}"

    def render_lines(self, crop: Region) -> list[Strip]:
        # There is no border, padding or tint to apply, so Textual's cache of styled lines is only a cost.
        is_ready = crop.width == self._width and crop.bottom <= len(self._runs)  # not in the midst of a resize
        if not is_ready:
            return [Strip.blank(crop.width)] * crop.height
        return [_Line(self._runs[y], crop.width, self._painter) for y in crop.line_range]
