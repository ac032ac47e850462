"""Every server, and every replica behind one, in a table that can be sorted."""

import functools
from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.serving.fleet import fleet_totals, odd_one_out, replica_rows
from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.monitor.snapshot.shown import shown, sum_shown
from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import Row, clip, joined, table
from phasetop.widgets.pages.page import Page, window_around, within
from phasetop.widgets.panels.verdict import verdict_of
from phasetop.widgets.panels.view import View
from phasetop.widgets.state import Choice, State

# The heading, the figure's JSON name, and the least width of screen that shows it.
_COLUMNS = (
    ("run", "running", 0),
    ("wait", "waiting", 0),
    ("prefill", "prefill_tokens_per_s", 110),
    ("tok/s", "decode_tokens_per_s", 0),
    ("TTFT", "ttft_mean_s", 0),
    ("ITL", "itl_mean_s", 70),
    ("KV", "kv_occupancy", 90),
    ("hit", "cache_hit_rate", 110),
)
_ORDERS = ("verdict", "name", *(heading for heading, _, _ in _COLUMNS))
_URGENCY = {"bad": 0, "warn": 1}


class _Entry(Struct, frozen=True):
    choice: Choice
    snapshot: Snapshot
    odd: str | None


class Fleet(Page):
    hints = (("↑↓", "choose"), ("enter", "open"), ("s", "sort"))

    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        listed, order = _entries(state), _order(state)
        first = window_around(_place(listed, state.chosen), len(listed), height - 1)
        visible = listed[first : first + height - 1]
        for row, entry in enumerate(visible, 2):
            state.clickable[row] = functools.partial(self._click, state, entry.choice)
        return Panel("Fleet", _table(visible, state.chosen, order, width), [(f"by {order}", "muted")])

    def move(self, state: State, steps: int) -> None:
        if listed := _entries(state):
            state.choose(listed[within(_place(listed, state.chosen) + steps, len(listed))].choice)

    def confirm(self, state: State) -> None:
        state.open("overview")

    def _click(self, state: State, choice: Choice) -> None:
        if choice == state.chosen:
            self.confirm(state)
        state.choose(choice)


def _order(state: State) -> str:
    return _ORDERS[state.sorts.get("fleet", 0) % len(_ORDERS)]


def _place(listed: Sequence[_Entry], chosen: Choice) -> int:
    return next((index for index, entry in enumerate(listed) if entry.choice == chosen), 0)


def _entries(state: State) -> list[_Entry]:
    order, listed = _order(state), []
    for server in _sorted([_Entry((each.name, None), each, each.odd) for each in state.snapshots], order):
        replicas = replica_rows(server.snapshot) if len(server.snapshot.replicas) > 1 else ()
        odd = odd_one_out(replicas) if replicas else {}
        own = [_Entry((server.choice[0], each.replicas[0].latest.name), each, odd.get(each.name)) for each in replicas]
        listed += [server, *_sorted(own, order)]
    return listed


def _sorted(listed: list[_Entry], order: str) -> list[_Entry]:
    if order == "name":
        return sorted(listed, key=lambda entry: (len(entry.choice[1] or ""), entry.snapshot.name))
    if order == "verdict":
        return sorted(listed, key=lambda entry: (_URGENCY.get(verdict_of(entry.snapshot).role, 2), entry.odd is None))
    figure = next(FIGURES[name] for heading, name, _ in _COLUMNS if heading == order)
    return sorted(listed, key=lambda entry: -(figure.read(entry.snapshot) or 0.0))


def _table(listed: Sequence[_Entry], chosen: Choice, order: str, width: int) -> list[Row]:
    columns = [(heading, FIGURES[name]) for heading, name, least in _COLUMNS if width >= least]
    styles = [(figure.name, numbers.count if figure.unit == "number" else None) for _, figure in columns]
    lines = [
        [
            _name(entry, entry.choice == chosen, max(width // 4, 18)),
            *([(shown(entry.snapshot, name, style).text, "text")] for name, style in styles),
            _remark(entry),
        ]
        for entry in listed
    ]
    # Fixed widths, so that the columns stay put as the figures change.
    headings = [("▼" * (name == order) + name).rjust(6 if each.unit == "time" else 4) for name, each in columns]
    return table(("  server", *headings, ""), lines, width)


def totals_row(snapshots: Sequence[Snapshot], width: int) -> Row:
    totals = fleet_totals(snapshots)
    p95 = [(f" p95 {numbers.duration_range(*totals.ttft.p95_s)}", "muted")] if totals.ttft.p95_s else []

    def mean(name: str, seconds: float | None) -> tuple[str, str]:
        return numbers.marked(numbers.duration(seconds), sum_shown(snapshots, name).estimated), "text bold"

    failed = sum(each.now.failed_requests or 0.0 for each in snapshots)
    parts = [
        [(sum_shown(snapshots, "running", numbers.whole).text, "text bold"), (" running", "muted")],
        [(sum_shown(snapshots, "waiting").text, "text bold"), (" waiting", "muted")],
        [(numbers.count(failed), "bad bold"), (" failed", "muted")] if failed else [],
        [(sum_shown(snapshots, "decode_tokens_per_s").text, "decode bold"), (" tok/s", "muted")],
        [("TTFT ", "muted"), mean("ttft_mean_s", totals.ttft.mean_s), *p95],
        [("ITL ", "muted"), mean("itl_mean_s", totals.itl.mean_s)],
    ]
    return joined(width, parts)


def _name(entry: _Entry, chosen: bool, width: int) -> Row:
    replica = entry.choice[1]
    name = entry.snapshot.name if replica is None else f"  replica {replica}"
    return clip([("▸ " if chosen else "  ", "accent"), (name, "accent bold" if chosen else "text")], width)


def _remark(entry: _Entry) -> Row:
    snapshot = entry.snapshot
    odd = [(f"odd: {entry.odd} ", "queue")] if entry.odd and snapshot.replicas else []
    if entry.choice[1] is not None:
        return odd
    verdict = verdict_of(snapshot)
    text = verdict.text
    if snapshot.status != "ok" and snapshot.diagnosis.kind == "unavailable" and not snapshot.connecting:
        # The column is narrow, and the row already names the server.
        text = f"{snapshot.status.replace('_', ' ')}: {text.removeprefix(snapshot.name).lstrip()}"
    return [(f"{verdict.mark} ", verdict.role), *odd, (text, verdict.role if verdict.role in _URGENCY else "muted")]
