"""The glossary: a list of terms beside the chosen one's text."""

import functools

from phasetop.monitor.glossary.lookup import TERMS, Term
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import Row, beside, clip, dimmed, fill, wrap
from phasetop.widgets.pages.page import Page, scrolled, window_around, within
from phasetop.widgets.panels.view import View
from phasetop.widgets.state import State

_LIST_WIDTH, _TEXT_WIDTH = 28, 110
_LEAST_TERM_ROWS = 8


class Explain(Page):
    hints = (("↑↓", "choose"), ("/", "search"), ("esc", "back"))
    can_search = True

    def opened(self, state: State) -> None:
        first = state.server.findings[0].id if state.snapshots and state.server.findings else None
        state.term = next((index for index, term in enumerate(TERMS) if term.id == first), state.term)

    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        return _panel(state, view.snapshot, width, height)

    def without_server(self, state: State, width: int, height: int) -> Panel:
        return _panel(state, None, width, height)

    def move(self, state: State, steps: int) -> None:
        _choose(state, state.term + steps)

    def turn(self, state: State, rows: int) -> None:
        state.scroll += rows


def _choose(state: State, index: int) -> None:
    state.term, state.scroll = index, 0


def _found(search: str) -> list[Term]:
    """Those with the words in their name come first."""
    wanted = search.casefold()
    named = [term for term in TERMS if wanted in " ".join((term.id, term.title, *term.aliases)).casefold()]
    return named + [term for term in TERMS if term not in named and wanted in f"{term.what} {term.moves}".casefold()]


def _panel(state: State, snapshot: Snapshot | None, width: int, height: int) -> Panel:
    terms, searched = _found(state.search), [(f"/{state.search}", "accent")] * bool(state.search)
    if not terms:
        return Panel("Explain", [[("No term has those words.", "muted")]], searched)
    state.term = chosen = within(state.term, len(terms))
    list_width = min(_LIST_WIDTH, width // 3)
    text_width = min(width - list_width, _TEXT_WIDTH)
    panel = scrolled(state, Panel("Explain", _text(snapshot, terms[chosen], text_width), searched), height, "pgdn")
    text = list(panel.rows)
    for term in terms[chosen + 1 :]:  # a tall screen reads on
        if len(text) + _LEAST_TERM_ROWS > height:
            break
        text += [[], [("─" * text_width, "faint")], *dimmed(_text(None, term, text_width))]
    first = window_around(chosen, len(terms), height)
    titles: list[Row] = []
    for index, term in enumerate(terms[first : first + height], first):
        state.clickable[len(titles) + 1] = functools.partial(_choose, state, index)
        title = [("▸ ", "accent"), (term.title, "accent bold")] if index == chosen else [(f"  {term.title}", "muted")]
        titles.append(clip(title, list_width - 2))
    panel.rows = beside(fill(titles, list_width, height), fill(text, width - list_width, height))
    return panel


def _text(snapshot: Snapshot | None, term: Term, width: int) -> list[Row]:
    rows = wrap(term.title, "text bold", width)
    for name in (term.id, *term.aliases) if snapshot else ():
        if snapshot and name in snapshot.missing:
            rows += wrap(f"Missing now. {snapshot.missing[name]}", "warn", width)
            break
    rows += wrap(term.what, "text", width)
    for heading, words in (("How it is computed", term.how), ("What moves it", term.moves)):
        rows += [[], [(heading, "accent")], *wrap(words, "text", width)] if words else []
    return rows
