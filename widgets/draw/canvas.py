"""The one widget. It paints ready-made rows, and only those that changed."""

import functools
from collections.abc import Sequence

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
    """Textual sends a whole row, with both colours in full for each run. This sends only what is new."""

    def __init__(self, runs: list[Run], width: int, painter: Painter, replaces: "_Line | None") -> None:
        super().__init__([Segment(text, _style(ink)) for text, ink in runs], width)
        self._runs, self._painter = runs, painter
        self._on_screen: Sequence[Run] = replaces._runs if replaces and replaces._painted else ()
        self._painted: bool = False

    def render(self, console: Console) -> str:
        # Being asked a second time means that the screen is painted afresh.
        on_screen, self._on_screen, self._painted = self._on_screen, (), True
        return self._painter.ansi(self._runs, on_screen)


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self, painter: Painter) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self._lines: dict[int, _Line] = {}
        self._width = 0
        self._painter = painter

    def use(self, painter: Painter) -> None:
        self._painter, self.rows = painter, ()

    def repaint(self) -> None:
        """Sends every row whole, for a screen that something else has written on."""
        rows, self._lines, self.rows = self.rows, {}, ()
        self.show(rows, self._width)

    def show(self, rows: Sequence[Row], width: int) -> None:
        if width != self._width or len(rows) != len(self.rows):
            self._lines, self.rows = {}, ()
        changed = [y for y, row in enumerate(rows) if not self.rows or row != self.rows[y]]
        for y in changed:
            self._lines[y] = _Line(self._painter.runs(rows[y], width), width, self._painter, self._lines.get(y))
        self.rows, self._width = rows, width
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        # There is no border, padding or tint to apply, so Textual's cache of styled lines is only a cost.
        if crop.width != self._width:
            return [Strip.blank(crop.width)] * crop.height  # in the midst of a resize
        return [self._lines.get(y) or Strip.blank(crop.width) for y in crop.line_range]
