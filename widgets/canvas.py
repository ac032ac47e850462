"""The one widget. It paints ready-made rows, and only those that changed."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from phasetop.themes.glyphs import ASCII, Glyphs, to_ascii
from phasetop.themes.palettes import DEFAULT, Theme
from phasetop.widgets.rows import Row, pad, width_of


class Styles(dict[str, Style]):
    """Each role's style in one theme, made when first asked for."""

    def __init__(self, theme: Theme) -> None:
        self._theme = theme

    def __missing__(self, role: str) -> Style:
        colour, *attributes = role.split()
        name, _, strength = colour.partition("/")
        front, back = self._theme.colour(name, int(strength or 100)), self._theme.colour("background")
        self[role] = Style(
            color=None if front == DEFAULT else front,
            bgcolor=None if back == DEFAULT else back,
            bold="bold" in attributes or None,
            reverse="reverse" in attributes or None,
            # With no colour to mix, old figures are told by the terminal's own dimming.
            dim=(name == "muted" and bool(strength) and front == DEFAULT) or None,
        )
        return self[role]


def segments(row: Row, styles: Styles) -> list[Segment]:
    """Each change of style costs some 40 bytes on the wire, and a blank looks the same in any, so runs are merged."""
    runs: list[tuple[str, Style]] = []
    for text, role in row:
        style = styles[role]
        if runs and (style is runs[-1][1] or not (text.strip() or style.reverse or runs[-1][1].reverse)):
            runs[-1] = (runs[-1][0] + text, runs[-1][1])
        elif text:
            runs.append((text, style))
    return [Segment(text, style) for text, style in runs]


def in_glyphs(row: Row, glyphs: Glyphs) -> Row:
    if glyphs.translation is None:
        return row
    if glyphs is ASCII:
        return [(to_ascii(text).ljust(width_of([(text, role)])), role) for text, role in row]
    return [(text.translate(glyphs.translation), role) for text, role in row]


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self, theme: Theme, glyphs: Glyphs) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self._strips: list[Strip] = []
        self._width = 0
        self._glyphs = glyphs
        self._role_styles = Styles(theme)

    def use(self, theme: Theme) -> None:
        self._role_styles, self.rows = Styles(theme), ()

    def show(self, rows: Sequence[Row], width: int) -> None:
        before = self.rows if width == self._width and len(rows) == len(self.rows) else ()
        changed = [y for y, row in enumerate(rows) if not before or row != before[y]]
        if not before:
            self._strips = [Strip.blank(width)] * len(rows)
        for y in changed:
            self._strips[y] = Strip(segments(pad(in_glyphs(rows[y], self._glyphs), width), self._role_styles), width)
        self.rows, self._width = rows, width
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        # There is no border, padding or tint to apply, so Textual's cache of styled lines is only a cost.
        strips = [self._strips[y] if y < len(self._strips) else Strip([]) for y in crop.line_range]
        return [
            strip if strip.cell_length == crop.width else strip.crop_extend(crop.x, crop.right, None)
            for strip in strips
        ]
