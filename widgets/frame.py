"""The whole screen: the header, the verdict, one page, and the keys."""

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.phrases import server_parts
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.boxes import Panel, bar, boxed
from phasetop.widgets.draw.rows import Row, beside, clip, fill, first_fitting, gap, joined, spread, width_of, wrap
from phasetop.widgets.feeds import Update
from phasetop.widgets.pages.diagnosis import diagnosis_rows
from phasetop.widgets.pages.fleet import entries, fleet_rows, totals_row
from phasetop.widgets.pages.hardware import hardware_rows
from phasetop.widgets.pages.overview import overview
from phasetop.widgets.pages.texts import help_rows, welcome_rows
from phasetop.widgets.panels.requests import requests_panel
from phasetop.widgets.panels.verdict import verdict_of
from phasetop.widgets.panels.view import View, ago
from phasetop.widgets.state import State

_STATUS = {
    "ok": ("● live", "ok"),
    "no_metrics": ("◐ no metrics", "warn"),
    "loading": ("◐ loading", "warn"),
    "sleeping": ("○ sleeping", "muted"),
    "stale": ("▲ stale", "warn"),
    "down": ("■ down", "bad"),
    "unauthorized": ("■ needs a key", "bad"),
}
_OWN_KEYS = {
    "fleet": ("↑↓ choose", "enter open", "s sort"),
    "explain": ("↑↓ choose", "esc back"),
    "probe": ("← → test", "enter run", "↑↓ scroll", "esc back"),
}
_LIVE_KEYS = (
    "p probe",
    "d diagnosis",
    "e explain",
    "space pause",
    "t theme",
    "r requests",
    "h hardware",
    "← → time",
    "+ - span",
    "m mark",
    "w write",
)
_REPLAY_KEYS = ("space pause", "← → seek", "< > speed", "n next finding", "d diagnosis", "e explain", "h hardware")


def frame(state: State, width: int, height: int) -> list[Row]:
    view = state.view()
    top = [_header(state, view, width), *_verdict(state, view, width, height), *_banners(state.update, width)]
    bottom = _footer(state, width)
    room = max(height - len(top) - len(bottom), 0)
    body = _page(state, view, width, room)[:room]
    return [*top, *body, *([] for _ in range(room - len(body))), *bottom][:height]


def _page(state: State, view: View | None, width: int, height: int) -> list[Row]:
    if view is not None and state.page == "overview":
        return overview(view, width, height)
    if width < 20 or height < 3:
        return []
    panel = _panel(state, view, width - 4, height - 2)
    if state.page != "explain":
        panel.rows = _scrolled(state, panel, list(panel.rows), height - 2)
    return boxed(panel, width, height, state.glyphs)


def _panel(state: State, view: View | None, width: int, height: int) -> Panel:
    if state.page == "help":
        return Panel("Keys and signs", help_rows(width))
    if state.page == "explain":
        from phasetop.widgets.pages import explain  # the glossary is read only when it is asked for

        panel = Panel("Explain", [])
        text = _scrolled(state, panel, explain.term_text(view.snapshot if view else None, state.term, width), height)
        titles = explain.term_list(state.term, width, height)
        panel.rows = beside(titles, fill(text, width - explain.list_width(width), height))
        return panel
    if view is None:
        return Panel("Welcome", welcome_rows(width) if state.update else [])
    if state.page == "fleet":
        rows = fleet_rows(entries(state.snapshots, state.order), state.chosen, state.order, width, height)
        return Panel("Fleet", rows, [(f"by {state.order}", "muted")])
    if state.page == "probe" and (run := state.probes.get(state.chosen[0])):
        from phasetop.widgets.pages.probe import probe_rows  # most runs never probe

        return Panel("Probe", probe_rows(run, state.glyphs, width))
    if state.page == "requests":
        slots = sum(len(replica.latest.slots) for replica in view.snapshot.replicas)
        return requests_panel(view, width, max(height, slots + 5))
    if state.page == "hardware":
        return Panel("Hardware", hardware_rows(view, width, height))
    return Panel("Diagnosis", diagnosis_rows(view, width))


def _scrolled(state: State, panel: Panel, rows: list[Row], height: int) -> list[Row]:
    while rows and not rows[-1]:
        rows.pop()
    state.scroll = min(max(state.scroll, 0), max(len(rows) - height, 0))
    if below := max(len(rows) - height - state.scroll, 0):
        panel.bottom_right = [(f"{'pgdn' if state.page == 'explain' else '↓'} {below} more", "accent")]
    return rows[state.scroll :]


def _header(state: State, view: View | None, width: int) -> Row:
    brand = [(" phasetop ", "accent bold reverse"), gap(1)]
    if view is None:
        return brand
    snapshot = view.snapshot
    badges = [*_badges(state.update or Update(), snapshot), gap(1)]
    room = width - width_of(brand) - width_of(badges) - 1
    if state.page == "fleet" and len(state.snapshots) > 1:
        answering = sum(not each.is_lost for each in state.snapshots)
        return spread([*brand, (f"{answering} of {len(state.snapshots)} servers answer", "text")], badges, width)
    parts = [[(part, "text bold" if index == 1 else "text")] for index, part in enumerate(server_parts(snapshot))]
    parts[-1] = [(snapshot.name, "muted")]
    # The hardware is named in its panel too, so it gives way first; a long model name gives way next.
    short = [*parts[:2], parts[-1]] if len(parts) > 3 else parts
    cut = [clip(part, max(room - width_of(short[0]) - 3, 12)) for part in short]
    return spread([*brand, *clip(first_fitting(room, joined(999, parts), joined(room, cut)), room)], badges, width)


def _badges(update: Update, snapshot: Snapshot) -> Row:
    status, role = ("◐ connecting", "muted") if snapshot.connecting else _STATUS[snapshot.status]
    if update.position is not None and snapshot.status == "ok":
        status, role = "", "accent"
    badges = [
        [(" SIMULATED ", "warn bold reverse")] * snapshot.simulated,
        [("REC", "bad bold")] * update.recording,
        [("probing", "accent")] * snapshot.probing,
        [(status, role)] if status else [],
        [(f"data {ago(snapshot.age_s)}", "muted")] if snapshot.age_s is not None else [],
        [(f"{'‖ paused' if update.paused else '▸ replay'} {update.position}", "accent bold")]
        if update.position
        else [],
    ]
    return joined(999, badges, " ")


def _verdict(state: State, view: View | None, width: int, height: int) -> list[Row]:
    if view is None:
        return [[]]
    if state.page == "fleet":
        return [[gap(1), *totals_row(state.snapshots, width - 1)]]
    verdict = verdict_of(view.snapshot)
    lead = [(f" {verdict.mark} ", verdict.role)]
    role = f"{verdict.role} bold" if verdict.role in ("warn", "bad") else "text"
    fix = [(" → ", "muted"), (verdict.fix, "accent")] if verdict.fix else []
    line = [*lead, (verdict.text, role), *fix]
    if width_of(line) <= width or height < 15:
        return [line]
    rows = wrap(verdict.text, role, width, lead, most=2)
    return [rows[0], [*(rows[1] if len(rows) > 1 else [gap(2)]), *fix]]


def _banners(update: Update | None, width: int) -> list[Row]:
    if update is None:
        return []
    rows: list[Row] = []
    if update.breaches:
        worst = max(update.breaches, key=lambda breach: breach.decided)
        more = f" (+{len(update.breaches) - 1} more)" if len(update.breaches) > 1 else ""
        role = "bad" if worst.decided else "warn"
        rows.append([gap(1), (" LIMIT ", f"{role} bold reverse"), (f" {worst.text}{more}", role)])
    return rows + wrap(update.problem or "", "muted" if update.position else "warn", width, [gap(3)], most=1)


def _footer(state: State, width: int) -> list[Row]:
    share = state.update.replayed_share if state.update else None
    rows = (
        []
        if share is None
        else [[gap(1), *bar(share, width - 7, "accent", state.glyphs), (f"{numbers.percent(share):>5}", "muted")]]
    )
    if state.marker is not None:
        return [
            *rows,
            [(" Marker's name: ", "accent"), (state.marker, "text bold"), ("▏  enter drops it, esc cancels", "muted")],
        ]
    if state.notice:
        return [*rows, *wrap(state.notice, "accent", width, [gap(1)], most=2)]
    ending = joined(999, [_key("? help"), _key("q quit")], "  ")
    offered = joined(width - width_of(ending) - 3, [_key(each) for each in _keys(state, share is not None)], "  ")
    return [*rows, [gap(1), *offered, gap(2 * bool(offered)), *ending]]


def _keys(state: State, replaying: bool) -> tuple[str, ...]:
    if not state.snapshots:
        return ("enter demo", "t theme")
    if state.page == "probe" and (run := state.probes.get(state.chosen[0])) and run.running:
        return ("esc cancel", "↑↓ scroll")
    usual = _REPLAY_KEYS if replaying else _LIVE_KEYS
    if state.page == "overview":
        return ("f fleet",) * state.is_fleet + usual
    return _OWN_KEYS.get(state.page, ("esc back", "↑↓ scroll", *usual))


def _key(text: str) -> Row:
    key, _, action = text.rpartition(" ") if not text[0].isalpha() else text.partition(" ")
    return [(key, "accent bold"), (f" {action}", "muted")]
