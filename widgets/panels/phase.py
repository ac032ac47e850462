"""Prefill against decode: the share of the engine's time, and each one's rate."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.shown import last_shown
from phasetop.widgets.draw.boxes import Panel, big_digits, stacked_bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, Span, beside, dimmed, fill, gap, joined, right_aligned, shares, width_of
from phasetop.widgets.panels.view import View

_LABEL = 21
_ONE_STREAM = 1.2  # requests in a mean step
_BIG_FROM = 4  # rows for each phase


def phase_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    has_bar, has_axis, spacer = height >= 11, height >= 5, height >= 13
    room = height - has_bar - has_axis - 2 * spacer
    # A server that gives no prefill rate needs only a line to say so.
    gives_prefill = view.has_charted("prefill_tokens_per_s") or not view.has_charted("decode_tokens_per_s")
    heights = shares(room, 2)[::-1] if gives_prefill or room < 4 else [2, room - 2]
    axis = view.axis(width - _LABEL)
    rows = [_share(view, width)] if has_bar else []
    for phase, rows_high in zip(("prefill", "decode"), heights, strict=True):
        name = f"{phase}_tokens_per_s"
        plot = chart(axis, attrgetter(name), rows_high, phase, view.glyphs)
        if not view.has_charted(name) and (snapshot.now.span_s or not snapshot.replicas):
            for index, line in enumerate(view.reasons(axis.width - 1, min(rows_high, 2), name)):
                plot[index] = [*plot[index][:2], gap(1), *line]
        big = view.glyphs.big_digits and rows_high >= _BIG_FROM and width >= 90
        rows += [[]] * spacer + beside(fill(_label(view, phase, big), _LABEL, len(plot)), plot)
    rows += [[gap(_LABEL), *view.axis_row(width - _LABEL)]] * has_axis
    share = [] if has_bar else _share(view, min(width - 12, 55))
    return Panel("Phase", rows, share, _load(view, width - 14), view.span)


def _share(view: View, width: int) -> Row:
    share = last_shown(view.snapshot, "prefill_share")
    rest = last_shown(view.snapshot, "prefill_share", _rest_of_the_time)
    left = [("prefill ", "prefill"), (f"{share.text:<6}", "prefill bold")]
    right = [(f"{rest.text:>6}", "decode bold"), (" decode", "decode")]
    right += [(f" {share.age}", "muted")] if share.age else []
    parts = [] if share.value is None else [(share.value, "prefill"), (1 - share.value, "decode")]
    row = [*left, *stacked_bar(parts, width - width_of(left) - width_of(right), view.glyphs), *right]
    return dimmed([row])[0] if share.age or share.value is None else row


def _rest_of_the_time(share: float | None) -> str:
    return numbers.percent(None if share is None else 1 - round(share, 2))


def _label(view: View, phase: str, big: bool) -> list[Row]:
    (text, role), detail = _prefill_speeds(view) if phase == "prefill" else _decode_speeds(view)
    if big and len(text) <= 7:
        return [[(phase, phase), (" tok/s", "muted")], *big_digits(text, role), [(detail, "muted")]]
    return [
        [(f"{phase:8}", phase), (f"{text:>7}", role), (" tok/s", "muted")],
        right_aligned([(detail, "muted")], _LABEL),
    ]


def _prefill_speeds(view: View) -> tuple[Span, str]:
    """The large figure, and the small one under it."""
    snapshot, rate = view.snapshot, view.figure("prefill_tokens_per_s", role="prefill bold")
    if snapshot.from_probe and snapshot.probe:
        return rate, _probed(snapshot.probe.prefill_tokens_per_s)
    if speed := snapshot.now.prefill_speed_tokens_per_s:
        return rate, f"{numbers.marked(numbers.number(speed))} while reading"
    return rate, "reading…" if snapshot.prefilling else ""


def _decode_speeds(view: View) -> tuple[Span, str]:
    snapshot, rate = view.snapshot, view.figure("decode_tokens_per_s", role="decode bold")
    if snapshot.from_probe and snapshot.probe:
        return rate, _probed(snapshot.probe.decode_tokens_per_s)
    if not snapshot.now.stream_tokens_per_s:
        return rate, ""
    each = view.figure("itl_mean_s", lambda gap_s: numbers.number(1 / gap_s if gap_s else None), "decode bold")
    # The overall rate counts the time spent on prompts too, and one user wants to know how fast the words come.
    if snapshot.running == 1 and (snapshot.now.batch or 1.0) < _ONE_STREAM:
        return each, f"{rate[0]} overall"
    return rate, f"{each[0]} per stream"


def _probed(speed: float | None) -> str:
    return f"probe: {numbers.number(speed)}" if speed else ""


def _load(view: View, width: int) -> Row:
    snapshot = view.snapshot
    if snapshot.running is None:
        return []
    now = snapshot.now
    parts = [[view.figure("running", numbers.whole), (" running", "muted")]]
    if snapshot.waiting is not None:
        role = "queue bold" if snapshot.waiting else "text"
        parts.append([view.figure("waiting", numbers.whole, role), (" waiting", "muted")])
    for what, count in (("failed", now.failed_requests), ("gave up", now.abandoned_requests)):
        if count:
            parts.append([(numbers.whole(count), "bad bold"), (f" {what}", "muted")])
    if len(snapshot.replicas) > 1:
        parts.append([(f"{len(snapshot.replicas)}", "text"), (" replicas", "muted")])
    if now.steps_per_s:
        parts.append([view.figure("steps_per_s", numbers.number, "text"), (" steps/s", "muted")])
    if (now.tokens_per_step or 0) > 1.05:
        parts.append([(f"{now.tokens_per_step:.1f}", "text"), (" tokens a step", "muted")])
    if now.draft_acceptance is not None:
        parts.append([(numbers.percent(now.draft_acceptance), "text"), (" of drafts accepted", "muted")])
    return joined(width, parts)
