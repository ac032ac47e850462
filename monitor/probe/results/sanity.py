"""Whether a model's output is text at all. A broken build is often the fastest."""

from collections import Counter
from typing import Literal

# "garbage" and "stuck" mean a broken model. A small, sound one also "loops" when it is made to write on and on.
Flaw = Literal["garbage", "stuck", "loops"]

_LEAST_CHARS = 16
_LEAST_WORDS = 12
_LOOP_WORDS = 4
_LEAST_DISTINCT_SHARE = 0.5
_LONGEST_STUCK_PIECE = 12


def find_flaw(text: str, tokens: float) -> Flaw | None:
    visible = "".join(text.split())
    unreadable = sum(char == "\ufffd" or char < " " for char in visible)
    if "\0" in text or unreadable > max(2, len(visible) / 20) or (not visible and tokens >= _LEAST_CHARS):
        return "garbage"
    words = text.split()
    if len(visible) >= _LEAST_CHARS and Counter(visible).most_common(1)[0][1] > len(visible) / 2:
        return "stuck"
    if _repeats_one_piece(visible[len(visible) // 4 :]):
        return "stuck"
    runs = [tuple(words[start : start + _LOOP_WORDS]) for start in range(len(words) - _LOOP_WORDS + 1)]
    return "loops" if len(words) >= _LEAST_WORDS and len(set(runs)) < _LEAST_DISTINCT_SHARE * len(runs) else None


def _repeats_one_piece(text: str) -> bool:
    lengths = range(1, min(_LONGEST_STUCK_PIECE, len(text) // 8) + 1)
    return len(text) >= _LEAST_CHARS and any(text[length:] == text[:-length] for length in lengths)
