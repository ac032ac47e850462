"""Prefill against decode: the share of the engine's time, and each one's rate."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.widgets.draw.boxes import Panel, big_digits, stacked_bar
from phasetop.widgets.draw.charts import AXIS, chart, with_marks
from phasetop.widgets.draw.rows import Row, beside, dimmed, fill, gap, joined, right_aligned, shares, width_of
from phasetop.widgets.panels.view import View, ago

_LABEL = 21
_BIG_FROM = 4  # rows for each phase


def phase_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    has_bar = height >= 10
    spacer = height >= 12
    heights = shares(height - has_bar - 2 * spacer, 2)[::-1]
    big = view.glyphs.big_digits and heights[0] >= _BIG_FROM and width >= 90
    axis = view.axis(width - _LABEL)
    rows = [_share(view, width)] if has_bar else []
    for phase, rows_high in zip(("prefill", "decode"), heights, strict=True):
        plot = chart(axis, attrgetter(f"{phase}_tokens_per_s"), rows_high, phase, view.glyphs)
        if plot and phase == "prefill":
            plot[0] = with_marks(plot[0], axis)
        rows += [[]] * spacer + beside(fill(_label(view, phase, big), _LABEL, len(plot)), plot)
    if snapshot.now.generated_tokens is None and (snapshot.now.span_s or not snapshot.replicas):
        rows = _with_reason(view, rows, has_bar + spacer, width)
    span = view.span(axis)
    return Panel("Phase", rows, [] if has_bar else _share(view, min(width - 12, 55)), _load(view, width - 14), span)


def _with_reason(view: View, rows: list[Row], first: int, width: int) -> list[Row]:
    """An engine with no live rates leaves the charts empty, so the reason takes their place."""
    if any(point.decode_tokens_per_s for point in view.snapshot.history[-view.ticks :]):
        return rows
    reason = view.reasons(width - _LABEL - AXIS - 1, 2, "decode_tokens_per_s")
    for index, line in enumerate(reason[: len(rows) - first], first):
        rows[index] = [*rows[index][:-1], gap(1), *line]
    return rows


def _share(view: View, width: int) -> Row:
    snapshot = view.snapshot
    held = snapshot.held.get("prefill_share")
    share = held.figures.prefill_share if held else snapshot.now.prefill_share
    mark = "~" if "prefill_share" in snapshot.estimated and share is not None else ""
    rest = None if share is None else 1 - round(share, 2)
    left = [("prefill ", "prefill"), (f"{mark + numbers.percent(share):<6}", "prefill bold")]
    right = [(f"{mark + numbers.percent(rest):>6}", "decode bold"), (" decode", "decode")]
    right += [(f" {ago(held.age_s)}", "muted")] if held else []
    parts = [(share or 0.0, "prefill"), (rest or 0.0, "decode")]
    row = [*left, *stacked_bar(parts, width - width_of(left) - width_of(right), view.glyphs), *right]
    return dimmed([row])[0] if held or share is None else row


def _label(view: View, phase: str, big: bool) -> list[Row]:
    snapshot = view.snapshot
    text, role = view.figure(f"{phase}_tokens_per_s", numbers.number, f"{phase} bold")
    now, probe = snapshot.now, snapshot.probe if snapshot.from_probe else None
    if probe:
        speed = probe.prefill_tokens_per_s if phase == "prefill" else probe.decode_tokens_per_s
        detail = f"probe: {numbers.number(speed)}" if speed else ""
    elif phase == "prefill":
        speed = now.prefill_speed_tokens_per_s
        detail = f"~{numbers.number(speed)} while reading" if speed else "reading…" if snapshot.prefilling else ""
    else:
        detail = f"{numbers.number(now.stream_tokens_per_s)} per stream" if now.stream_tokens_per_s else ""
    if big and len(text) <= 7:
        return [[(phase, phase), (" tok/s", "muted")], *big_digits(text, role), [(detail, "muted")]]
    return [
        [(f"{phase:8}", phase), (f"{text:>7}", role), (" tok/s", "muted")],
        right_aligned([(detail, "muted")], _LABEL),
    ]


def _load(view: View, width: int) -> Row:
    snapshot = view.snapshot
    if snapshot.running is None:
        return []
    now = snapshot.now
    parts = [[view.figure("running", numbers.whole), (" running", "muted")]]
    if snapshot.waiting is not None:
        parts.append(
            [(numbers.whole(snapshot.waiting), "queue bold" if snapshot.waiting else "text"), (" waiting", "muted")]
        )
    if len(snapshot.replicas) > 1:
        parts.append([(f"{len(snapshot.replicas)}", "text"), (" engines", "muted")])
    if now.steps_per_s:
        parts.append([view.figure("steps_per_s", numbers.number, "text"), (" steps/s", "muted")])
    if (now.tokens_per_step or 0) > 1.05:
        parts.append([(f"{now.tokens_per_step:.1f}", "text"), (" tokens a step", "muted")])
    if now.draft_acceptance is not None:
        parts.append([(numbers.percent(now.draft_acceptance), "text"), (" of drafts accepted", "muted")])
    return joined(width, parts)
