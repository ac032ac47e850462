"""The batch and the queue, and each slot where the engine has them."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import Slot
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, beside, fill, joined, shares, table
from phasetop.widgets.panels.view import View

_CHART_LABEL = 8


def load_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    slots = [slot for replica in snapshot.replicas for slot in replica.latest.slots]
    rows = [row for row in (_totals(view, width), _speculation(view, width)) if row]
    rows += view.reasons(width, 2, "running")
    if slots:
        room = max(height - len(rows) - 2, 0)
        shown = slots if len(slots) <= room else sorted(slots, key=lambda slot: slot.phase == "idle")[:room]
        lines = [_slot(view, slot, max(width - 56, 6)) for slot in shown]
        rows += [[], *table(("slot", "phase", "context", "tokens", "out", "tok/s", "cached"), lines, width, left=3)]
    axis, has_charts = view.axis(width - _CHART_LABEL), height - len(rows) >= 3 and view.has_charted("running")
    if has_charts:
        rows.append([])
        series = (("running", "decode"), ("waiting", "queue"))
        for (name, role), rows_high in zip(series, shares(height - len(rows), 2), strict=True):
            plot = chart(axis, attrgetter(name), rows_high, role, view.glyphs, top=2.0)
            rows += beside(fill([[(name, "muted")]], _CHART_LABEL, rows_high), plot)
    limit = snapshot.info.launch.slots if snapshot.info else None
    slot_count = [(f"{limit} slot{'s' * (limit != 1)}", "muted")] if limit else []
    return Panel("Batch and queue", rows, slot_count, bottom_right=view.span * has_charts)


def _totals(view: View, width: int) -> Row:
    total, estimated = view.snapshot.total, view.snapshot.estimated & view.snapshot.from_requests
    amounts = (
        ("requests", total.requests, False),
        ("tokens out", total.generated_tokens, "decode_tokens_per_s" in estimated),
        ("computed", total.prompt_tokens_computed, "prefill_tokens_per_s" in estimated),
    )
    parts = [
        [(numbers.marked(numbers.count(amount), is_rough), "text"), (f" {name}", "muted")]
        for name, amount, is_rough in amounts
        if amount is not None
    ]
    return [("so far ", "muted"), *joined(width - 7, parts)] if parts else []


def _speculation(view: View, width: int) -> Row:
    now = view.snapshot.now
    if (now.tokens_per_step or 0) <= 1.05 and now.draft_acceptance is None:
        return []
    parts = [[("speculation ", "muted"), (numbers.number(now.tokens_per_step), "text"), (" tokens a step", "muted")]]
    if now.draft_acceptance is not None:
        parts.append([(numbers.percent(now.draft_acceptance), "text"), (" accepted", "muted")])
    return joined(width, parts)


def _slot(view: View, slot: Slot, bar_width: int) -> list[Row]:
    role = "muted" if slot.phase == "idle" else slot.phase
    held, limit = slot.context_tokens, slot.context_limit
    filled = held / limit if held is not None and limit else None
    figures = (
        f"{numbers.count(held)}/{numbers.count(limit)}",
        numbers.count(slot.generated_tokens),
        numbers.number(slot.tokens_per_s),
        numbers.count(slot.cached_tokens),
    )
    return [
        [(str(slot.index), "muted")],
        [(f"{slot.phase:7}", role)],
        bar(filled, bar_width, role, view.glyphs),
        *([(text, "muted" if slot.phase == "idle" else "text")] for text in figures),
    ]
