"""The glossary: a list of terms beside the chosen one's text."""

from phasetop.monitor.glossary.lookup import TERMS
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.rows import Row, clip, fill, wrap

_LIST_WIDTH, _TEXT_WIDTH = 28, 90


def list_width(width: int) -> int:
    return min(_LIST_WIDTH, width // 3)


def term_index(term_id: str | None) -> int | None:
    return next((index for index, term in enumerate(TERMS) if term.id == term_id), None)


def term_list(chosen: int, width: int, height: int) -> list[Row]:
    chosen %= len(TERMS)
    first = min(max(chosen - height // 2, 0), max(len(TERMS) - height, 0))
    rows = [
        [("▸ ", "accent"), (term.title, "accent bold")] if index == chosen else [(f"  {term.title}", "muted")]
        for index, term in enumerate(TERMS[first : first + height], first)
    ]
    return fill([clip(row, list_width(width) - 2) for row in rows], list_width(width), height)


def term_text(snapshot: Snapshot | None, chosen: int, width: int) -> list[Row]:
    term = TERMS[chosen % len(TERMS)]
    width = min(width - list_width(width), _TEXT_WIDTH)
    rows = wrap(term.title, "text bold", width)
    if snapshot is not None and term.id in snapshot.missing:
        rows += wrap(f"Missing now. {snapshot.missing[term.id]}", "warn", width)
    rows += wrap(term.what, "text", width)
    for heading, words in (("How it is computed", term.how), ("What moves it", term.moves)):
        rows += [[], [(heading, "accent")], *wrap(words, "text", width)] if words else []
    return rows
