"""The characters that charts and bars are drawn with, for terminals of three abilities."""

import unicodedata

from msgspec import Struct


class Glyphs(Struct, frozen=True):
    levels: str  # a chart's cell, from empty to full
    bar: str  # half a cell and a whole one
    track: str
    corners: str  # top left, top right, bottom left, bottom right
    stages: str  # of a request: waiting, prefill, decode
    translation: dict[int, str] | None = None  # one character for one, so that nothing shifts
    big_digits: bool = False


_PAIRS = "─- │| ┤| ╭+ ╮+ ╰+ ╯+ ┌+ ┐+ └+ ┘+ ·- –- —- −- …~ →> ←< ↑^ ↓v ▲! ▼v ■! ●* ○o ◐o ✓+ ×x °  █# "
_PAIRS += "░. ▒: ━= ╸= ▏| ›> ≤< ≥> ≈~ ±~ ▸> ┊: ‖| ╵|"
_TO_ASCII = {ord(_PAIRS[at]): _PAIRS[at + 1] for at in range(0, len(_PAIRS), 3)}
# What the Linux console's font lacks.
_TO_CONSOLE = {code: text for code, text in _TO_ASCII.items() if chr(code) in "–—−…◐✓━╸▏›▸┊‖╵"}

UNICODE = Glyphs(" ▁▂▃▄▅▆▇█", "╸━", "─", "╭╮╰╯", "╌▃▆", big_digits=True)
CONSOLE = Glyphs(" ▄█", "▌█", "░", "┌┐└┘", "-▄█", _TO_CONSOLE)
ASCII = Glyphs(" .:#", "=#", ".", "++++", ".=#", _TO_ASCII)


def to_ascii(text: str) -> str:
    if text.isascii():
        return text
    return "".join(_TO_ASCII.get(ord(char)) or _unaccented(char) for char in text)


def _unaccented(char: str) -> str:
    base = unicodedata.normalize("NFKD", char)[0]
    return base if base.isascii() else "#" if "▀" <= char <= "▟" else "?"
