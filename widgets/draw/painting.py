"""From rows to a terminal's bytes, as few as possible. It does not need Textual, so the first frame need not wait."""

import colorsys
import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import Color, ColorSystem

from phasetop.themes.glyphs import ASCII, Glyphs, to_ascii
from phasetop.themes.palettes import Theme
from phasetop.widgets.draw.rows import Row, pad

COLOUR_SYSTEMS = {"standard": ColorSystem.STANDARD, "256": ColorSystem.EIGHT_BIT, "truecolor": ColorSystem.TRUECOLOR}


class Ink(NamedTuple):
    front: str
    back: str
    attributes: str  # any of bold, dim and reverse, in the order given


Run = tuple[str, Ink]
_CUBE = (0, 95, 135, 175, 215, 255)  # the levels of each primary among the 256 colours
_LEAST_SATURATION = 0.3
_CHANGED = re.compile(rb"\0(?:\x01{0,2}\0)*")  # stepping over fewer than three cells takes more bytes than they do
_MAY_BE_WIDE = re.compile("[^ -\u02ff\u2010-\u2027\u2190-\u21ff\u2500-\u25fc\u2800-\u28ff]")  # or join its neighbour
_ATTRIBUTES = {"bold": "1", "dim": "2", "reverse": "7"}


def _of_same_hue(colour: str) -> str:
    """The nearest of the 256 colours by plain distance is often a grey, or of another hue, for a darkened one."""

    def as_hsv(levels: Iterable[int]) -> tuple[float, float, float]:
        return colorsys.rgb_to_hsv(*(level / 255 for level in levels))

    hue, saturation, value = as_hsv(bytes.fromhex(colour[1:]))
    if saturation < _LEAST_SATURATION or saturation * value < _LEAST_SATURATION / 2:
        return colour

    def distance(entry: tuple[int, tuple[int, ...]]) -> float:
        other = as_hsv(entry[1])
        turn = abs(other[0] - hue)
        return 8 * min(turn, 1 - turn) + abs(other[1] - saturation) + 2 * abs(other[2] - value)

    return f"color({min(enumerate(itertools.product(_CUBE, repeat=3), 16), key=distance)[0]})"


def _changed_parts(run: Run, old: Run | None) -> list[tuple[int, str]]:
    """`old` is the run that begins in the same column. Each part comes with its distance from there."""
    text = run[0]
    if old is None or old[1] != run[1] or _MAY_BE_WIDE.search(text + old[0]):
        return [(0, text)]
    is_same = bytes(map(operator.eq, text, old[0].ljust(len(text), "\0")))
    return [(found.start(), text[found.start() : found.end()]) for found in _CHANGED.finditer(is_same)]


class Painter:
    def __init__(self, theme: Theme, glyphs: Glyphs, colour_system: str | None = "truecolor") -> None:
        self._theme, self._glyphs = theme, glyphs
        self._system = COLOUR_SYSTEMS.get(colour_system or "", ColorSystem.TRUECOLOR)
        self._inks: dict[str, Ink] = {}
        self._changes: dict[tuple[Ink | None, Ink], str] = {}

    def runs(self, row: Row, width: int) -> list[Run]:
        """A blank looks the same in any colour, so it joins the run before it."""
        runs: list[Run] = []
        last = None
        for text, role in pad(row, width) if self._glyphs.translation is None else self._translated(pad(row, width)):
            ink = self._inks.get(role) or self._mix(role)
            if last and (ink == last or (text.isspace() and "reverse" not in ink.attributes + last.attributes)):
                runs[-1] = (runs[-1][0] + text, last)
            elif text:
                runs.append((text, last := ink))
        return runs

    def ansi(self, runs: Sequence[Run], on_screen: Sequence[Run] = ()) -> str:
        """For a cursor at the row's start. What is there already is stepped over."""
        there, column = {}, 0
        for run in on_screen:
            there[column] = run
            column += cell_len(run[0])
        parts: list[str] = []
        column, cursor, ink = 0, 0, None
        for run in runs:
            for start, part in () if there.get(column) == run else _changed_parts(run, there.get(column)):
                change = self._changes.get((ink, run[1])) or self._change(ink, run[1])
                parts += (f"\x1b[{column + start + 1}G" if cursor != column + start else "", change, part)
                cursor, ink = column + start + cell_len(part), run[1]
            column += cell_len(run[0])
        return "".join(parts) + "\x1b[m" if parts else ""

    def _translated(self, row: Row) -> Row:
        if self._glyphs is ASCII:
            return [(to_ascii(text).ljust(cell_len(text))[: cell_len(text)], role) for text, role in row]
        return [(text.translate(self._glyphs.translation or {}), role) for text, role in row]

    def _mix(self, role: str) -> Ink:
        colour, _, attributes = role.partition(" ")
        name, _, strength = colour.partition("/")
        front = self._theme.colour(name, int(strength or 100))
        if name == "muted" and strength and front == self._theme.colour(name):
            attributes = "dim"  # old figures, in a theme that cannot shade them
        if self._system is ColorSystem.EIGHT_BIT and front.startswith("#"):
            front = _of_same_hue(front)
        self._inks[role] = Ink(front, self._theme.colour("background"), attributes)
        return self._inks[role]

    def _change(self, before: Ink | None, ink: Ink) -> str:
        """The codes of only what differs."""
        codes = [*self._codes(ink.back, foreground=False)] if before is None else []
        if before is None or ink.front != before.front:
            codes += self._codes(ink.front, foreground=True)
        had = before.attributes if before else ""
        if ink.attributes != had:
            codes += ["22"] * ("bold" in had or "dim" in had) + ["27"] * ("reverse" in had)
            codes += [_ATTRIBUTES[name] for name in ink.attributes.split()]
        self._changes[before, ink] = f"\x1b[{';'.join(codes)}m" if codes else ""
        return self._changes[before, ink]

    def _codes(self, colour: str, foreground: bool) -> tuple[str, ...]:
        return (
            ()
            if colour == "default" and not foreground
            else Color.parse(colour).downgrade(self._system).get_ansi_codes(foreground)
        )
