"""Every server, and every engine behind one, in a table that can be sorted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phasetop.monitor.formats import numbers
from phasetop.monitor.serving.fleet import fleet_totals, odd_one_out, replica_rows
from phasetop.monitor.snapshot.figures import HEADLINE
from phasetop.monitor.snapshot.phrases import figure
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.draw.rows import Row, clip, joined, table
from phasetop.widgets.panels.verdict import verdict_of

# The heading, the figure's JSON name, its format, and the least width of screen that shows it.
_COLUMNS: tuple[tuple[str, str, Callable[[float | None], str], int], ...] = (
    ("run", "running", numbers.count, 0),
    ("wait", "waiting", numbers.count, 0),
    ("prefill", "prefill_tokens_per_s", numbers.count, 110),
    ("tok/s", "decode_tokens_per_s", numbers.count, 0),
    ("TTFT", "ttft_mean_s", numbers.duration, 0),
    ("ITL", "itl_mean_s", numbers.duration, 70),
    ("KV", "kv_occupancy", numbers.percent, 90),
    ("hit", "cache_hit_rate", numbers.percent, 110),
)
SORT_ORDERS = ("verdict", "name", *(heading for heading, _, _, _ in _COLUMNS))
_URGENCY = {"bad": 0, "warn": 1}

Choice = tuple[int, str | None]  # a target, and the name of one of its engines


@dataclass(frozen=True, slots=True)
class Entry:
    choice: Choice
    snapshot: Snapshot
    odd: str | None


def entries(snapshots: Sequence[Snapshot], order: str) -> list[Entry]:
    odd = odd_one_out(snapshots)
    listed = []
    for server in _sorted(
        [Entry((index, None), each, odd.get(each.name)) for index, each in enumerate(snapshots)], order
    ):
        engines = replica_rows(server.snapshot) if len(server.snapshot.replicas) > 1 else ()
        odd_engines = odd_one_out(engines)
        own = [
            Entry((server.choice[0], each.replicas[0].latest.name), each, odd_engines.get(each.name))
            for each in engines
        ]
        listed += [server, *_sorted(own, order)]
    return listed


def _sorted(listed: list[Entry], order: str) -> list[Entry]:
    if order == "name":
        return sorted(listed, key=lambda entry: (len(entry.choice[1] or ""), entry.snapshot.name))
    if order == "verdict":
        return sorted(listed, key=lambda entry: (_URGENCY.get(verdict_of(entry.snapshot).role, 2), entry.odd is None))
    value_of = next(HEADLINE[name] for heading, name, _, _ in _COLUMNS if heading == order)
    return sorted(listed, key=lambda entry: -(value_of(entry.snapshot) or 0.0))


def fleet_rows(listed: Sequence[Entry], chosen: Choice, order: str, width: int, height: int) -> list[Row]:
    at = next((index for index, entry in enumerate(listed) if entry.choice == chosen), 0)
    first = min(max(at - (height - 1) // 2, 0), max(len(listed) - height + 1, 0))
    columns = [column for column in _COLUMNS if width >= column[3]]
    lines = [
        [
            _name(entry, entry.choice == chosen, max(width // 4, 18)),
            *([(figure(entry.snapshot, name, style), "text")] for _, name, style, _ in columns),
            _remark(entry),
        ]
        for entry in listed[first : first + height - 1]
    ]
    # Fixed widths, so that the columns stay put as the figures change.
    headings = [
        ("▼" * (heading == order) + heading).rjust(6 if style is numbers.duration else 4)
        for heading, _, style, _ in columns
    ]
    return table(("  server", *headings, ""), lines, width)


def totals_row(snapshots: Sequence[Snapshot], width: int) -> Row:
    totals = fleet_totals(snapshots)
    p95 = [(f" p95 {numbers.duration_range(*totals.ttft.p95_s)}", "muted")] if totals.ttft.p95_s else []

    def marked(name: str, text: str) -> str:
        return "~" * any(name in each.estimated and HEADLINE[name](each) is not None for each in snapshots) + text

    parts = [
        [(numbers.whole(totals.running), "text bold"), (" running", "muted")],
        [(numbers.count(totals.waiting), "text bold"), (" waiting", "muted")],
        [
            (marked("decode_tokens_per_s", numbers.number(totals.decode_tokens_per_s)), "decode bold"),
            (" tok/s", "muted"),
        ],
        [("TTFT ", "muted"), (marked("ttft_mean_s", numbers.duration(totals.ttft.mean_s)), "text bold"), *p95],
        [("ITL ", "muted"), (marked("itl_mean_s", numbers.duration(totals.itl.mean_s)), "text bold")],
    ]
    return joined(width, parts)


def _name(entry: Entry, chosen: bool, width: int) -> Row:
    engine = entry.choice[1]
    name = entry.snapshot.name if engine is None else f"  engine {engine}"
    return clip([("▸ " if chosen else "  ", "accent"), (name, "accent bold" if chosen else "text")], width)


def _remark(entry: Entry) -> Row:
    odd = [(f"odd: {entry.odd} ", "queue")] if entry.odd and entry.snapshot.replicas else []
    if entry.choice[1] is not None:
        return odd
    snapshot = entry.snapshot
    verdict = verdict_of(snapshot)
    text = verdict.text
    if text == snapshot.message:  # the column is narrow, and the row already names the server
        text = f"{snapshot.status.replace('_', ' ')}: {text.removeprefix(snapshot.name).lstrip()}"
    return [
        (f"{verdict.mark} ", verdict.role),
        *odd,
        (text, verdict.role if verdict.role in _URGENCY else "muted"),
    ]
