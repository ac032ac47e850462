"""What is in flight and what has just ended, a row each. Enter opens one."""

import functools
import math
from collections.abc import Callable, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.request_phrases import describe_miss, request_figure
from phasetop.monitor.snapshot.requests import Excerpt, Request
from phasetop.widgets.draw.boxes import Panel, boxed
from phasetop.widgets.draw.rows import Row, joined, wrap
from phasetop.widgets.pages.page import Page, window_around, within
from phasetop.widgets.panels.load import load_panel
from phasetop.widgets.panels.view import View
from phasetop.widgets.panels.waterfall import legend, newest_first, outcome_of, request_table
from phasetop.widgets.state import State

# The worst comes first in each.
_ORDERS: dict[str, Callable[[Request], float | str]] = {
    "time": lambda request: 0,
    "TTFT": lambda request: -(request.ttft_s or 0.0),
    "tok/s": lambda request: request.decode_tokens_per_s or math.inf,
    "length": lambda request: -(request.output_tokens or 0),
    "client": lambda request: request.client or "",
}
_LEAST_LOAD_ROWS = 8
_FACT_WIDTH = 18
_DETAILS = (
    ("waited", "queue_s"),
    ("model load", "server_load_s"),
    ("TTFT", "ttft_s"),
    ("in all", "duration_s"),
    ("tok/s", "decode_tokens_per_s"),
    ("longest gap", "worst_gap_s"),
    ("prompt", "prompt_tokens"),
    ("cached", "cached_tokens"),
    ("out", "output_tokens"),
)
_SOURCES = {"sockets": "timed from the kernel's socket counters", "proxy": "read by the proxy"}


class Requests(Page):
    hints = (("↑↓", "choose"), ("enter", "open"), ("s", "sort"), ("/", "search"), ("esc", "back"))
    can_search = True

    def draw(self, state: State, view: View | None, width: int, height: int) -> list[Row]:
        """Under the list is the request that was opened, or else the batch and the queue if there is room."""
        if view is None or width < 20 or height < 6:
            return super().draw(state, view, width, height)
        listed = _listed(state)
        chosen = next((each for each in listed if each.id == state.request_id), None)
        if chosen and state.shows_detail:
            lower = _detail(chosen, state.excerpt_of(chosen.id), width - 4)
            lower_height = min(len(lower.rows) + 2, height - 4)
        else:
            spare = height - len(listed) - len(_notes(view, width - 4)) - 3
            lower_height = max(spare, height // 3) if height >= 30 or spare >= _LEAST_LOAD_ROWS else 0
            lower = load_panel(view, width - 4, lower_height - 2)
        upper = super().draw(state, view, width, height - lower_height)
        return [*upper, *(boxed(lower, width, lower_height, state.glyphs) if lower_height else [])]

    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        listed, rows = _listed(state), _notes(view, width)
        room = max(height - len(rows) - 1, 1)
        first = window_around(_place(listed, state) or 0, len(listed), room)
        visible = listed[first : first + room]
        for row, request in enumerate(visible, len(rows) + 2):
            state.clickable[row] = functools.partial(_open, state, request.id)
        if visible:
            rows += request_table(view, visible, width, state.request_id)
        elif view.snapshot.requests.sources:
            rows.append([("No request has those words." if state.search else "None since phasetop looked.", "muted")])
        corner = [(f"/{state.search} ", "accent")] * bool(state.search) + [(f"by {_order(state)}", "muted")]
        below = len(listed) - first - len(visible)
        return Panel("Requests", rows, corner, legend(view, width), [(f"↓ {below} more", "accent")] * bool(below))

    def move(self, state: State, steps: int) -> None:
        if listed := _listed(state):
            place = _place(listed, state)
            state.request_id = listed[within(steps + (-1 if place is None else place), len(listed))].id

    def confirm(self, state: State) -> None:
        self.move(state, 0)
        state.shows_detail = not state.shows_detail


def _open(state: State, request_id: int) -> None:
    state.request_id, state.shows_detail = request_id, True


def _order(state: State) -> str:
    return list(_ORDERS)[state.sorts.get("requests", 0) % len(_ORDERS)]


def _listed(state: State) -> list[Request]:
    requests = newest_first(state.server) if state.snapshots else []
    if wanted := state.search.casefold():
        requests = [each for each in requests if wanted in _words_of(each).casefold()]
    return sorted(requests, key=_ORDERS[_order(state)])


def _words_of(request: Request) -> str:
    return (
        f"#{request.id} {request.client or ''} {request.model or ''} {request.outcome or ''} {outcome_of(request)[0]}"
    )


def _place(listed: Sequence[Request], state: State) -> int | None:
    return next((index for index, each in enumerate(listed) if each.id == state.request_id), None)


def _notes(view: View, width: int) -> list[Row]:
    requests = view.snapshot.requests
    if not requests.sources:
        return wrap(
            requests.problem or "No single requests are seen: there are only the engine's totals.", "muted", width
        )
    return wrap(requests.partial or "", "muted", width)


def _detail(request: Request, excerpt: Excerpt | None, width: int) -> Panel:
    known = [(label, text) for label, name in _DETAILS if (text := request_figure(request, name)) != numbers.DASH]
    facts = [[(f"{label} ", "muted"), (text, "text bold")] for label, text in known]
    across = max(width // _FACT_WIDTH, 1)
    rows = [joined(999, facts[start : start + across]) for start in range(0, len(facts), across)]
    rows += wrap(request.failure or "", "bad", width)
    if sent := request.truncated_from_tokens:
        rows += wrap(f"About {sent:,} tokens were sent, and the server read {request.prompt_tokens:,}.", "warn", width)
    rows += wrap(describe_miss(request) or "", "warn" if request.cache_miss else "muted", width)
    if excerpt is not None:
        before = excerpt.before[-(width // 3) :]
        rows += [
            [(label, "muted"), (before, "muted"), (text, "accent bold")]
            for label, text in (("was …", excerpt.was), ("now …", excerpt.now))
        ]
    elif request.prompt_change:
        rows += wrap("Start phasetop with --show-text to see the words around the change.", "muted", width)
    who = joined(width - 16, [[(text, "muted")] for text in (request.client, request.model) if text])
    return Panel(f"Request {request.id}", rows, who, [outcome_of(request)], [(_SOURCES[request.source], "muted")])
