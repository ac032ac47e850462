"""The whole screen: the header, the verdict, one page, and the keys."""

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.phrases import server_parts
from phasetop.monitor.snapshot.requests import RequestsView
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.boxes import bar
from phasetop.widgets.draw.rows import Row, clip, first_fitting, gap, joined, spread, width_of, wrap
from phasetop.widgets.feeds import Update
from phasetop.widgets.keys import KEYS
from phasetop.widgets.pages.fleet import totals_row
from phasetop.widgets.pages.table import PAGES, page_named
from phasetop.widgets.panels.verdict import verdict_of
from phasetop.widgets.panels.view import View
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
# What stands before and after the typed text.
_PROMPTS = {
    "marker": (" Marker's name: ", "▏  enter drops it, esc cancels"),
    "search": (" /", "▏  enter keeps it, esc clears it"),
    "quit": (" Quitting cuts off the requests in the proxy.", "  y quits, any other key stays"),
}


def frame(state: State, width: int, height: int) -> list[Row]:
    view = state.view()
    top = [_header(state, view, width), *_verdict(state, view, width, height), *_banners(state, width)]
    bottom = _footer(state, width)
    room = max(height - len(top) - len(bottom), 0)
    state.page_top, state.clickable = len(top), {}
    body = page_named(state.page).draw(state, view, width, room)[:room]
    return [*top, *body, *([] for _ in range(room - len(body))), *bottom][:height]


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
    if snapshot.status == "no_metrics" and "running" in snapshot.from_requests:
        status, role = _STATUS["ok"]
    if update.position is not None and role == "ok":
        status, role = "", "accent"
    badges = [
        [(" SIMULATED ", "warn bold reverse")] * snapshot.simulated,
        [("REC", "bad bold")] * update.recording,
        [("probing", "accent")] * snapshot.probing,
        [(status, role)] if status else [],
        [(f"data {numbers.ago(snapshot.age_s)}", "muted")] if snapshot.age_s is not None else [],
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


def _banners(state: State, width: int) -> list[Row]:
    update = state.update
    if update is None:
        return []
    rows: list[Row] = []
    if update.breaches:
        worst = max(update.breaches, key=lambda breach: breach.decided)
        more = f" (+{len(update.breaches) - 1} more)" if len(update.breaches) > 1 else ""
        role = "bad" if worst.decided else "warn"
        rows.append([gap(1), (" LIMIT ", f"{role} bold reverse"), (f" {worst.text}{more}", role)])
    requests = state.server.requests if state.snapshots else None
    if requests and requests.proxy_url and (state.page == "requests" or not _has_proxied(requests)):
        where = [(requests.proxy_url, "accent bold"), (" (with /v1 for OpenAI's)", "muted")]
        rows.append([(" → Point clients at ", "text"), *where])
    return rows + wrap(update.problem or "", "muted" if update.position else "warn", width, [gap(3)], most=1)


def _has_proxied(requests: RequestsView) -> bool:
    return any(each.source == "proxy" for each in (*requests.in_flight, *reversed(requests.recent)))


def _footer(state: State, width: int) -> list[Row]:
    share = state.update.replayed_share if state.update else None
    rows = (
        []
        if share is None
        else [[gap(1), *bar(share, width - 7, "accent", state.glyphs), (f"{numbers.percent(share):>5}", "muted")]]
    )
    if state.prompt is not None:
        before, after = _PROMPTS[state.prompt.purpose]
        return [*rows, [(before, "accent"), (state.prompt.text, "text bold"), (after, "muted")]]
    if state.notice:
        return [*rows, *wrap(state.notice, "accent", width, [gap(1)], most=2)]
    ending = joined(999, [_hint("?", "help"), _hint("q", "quit")], "  ")
    offered = joined(width - width_of(ending) - 3, [_hint(*each) for each in _hints(state, share is not None)], "  ")
    return [*rows, [gap(1), *offered, gap(2 * bool(offered)), *ending]]


def _hints(state: State, is_replay: bool) -> list[tuple[str, str]]:
    """The most needed come first, since a narrow footer drops those at the end."""
    if not state.snapshots:
        return [("enter", "demo"), ("t", "theme")]
    left_out = {"help", state.page, *["fleet"] * (not state.is_fleet), *["probe"] * is_replay}
    pages = [(page.key, page.name) for page in PAGES if page.key and page.name not in left_out]
    keys = [(key.shown, key.hint) for key in KEYS if key.hint and key.where != ("live" if is_replay else "replay")]
    return [*page_named(state.page).hints, *([*keys[:4], *pages, *keys[4:]] if is_replay else [*pages, *keys])]


def _hint(key: str, word: str) -> Row:
    return [(key, "accent bold"), (f" {word}", "muted")]
