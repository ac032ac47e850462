"""TTFT and ITL, and where a request's time goes."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import Figures, Latency
from phasetop.monitor.snapshot.shown import last_shown
from phasetop.widgets.draw.boxes import Panel, stacked_bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, beside, dimmed, fill, first_fitting, joined, shares, spread
from phasetop.widgets.panels.view import View

_CHART_LABEL = 5


def latency_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    rows = [_line(view, "TTFT", "prefill", width), _line(view, "ITL", "decode", width)]
    held = snapshot.held.get("itl_mean_s")
    split = _request_time(view, held.figures if held else snapshot.now, width)
    if not split and snapshot.total.decode_s is not None:
        split, held = _request_time(view, snapshot.total, width, "all requests"), None
    rows += (dimmed(split) if held else split) or view.reasons(width, 2, "ttft_mean_s", "itl_mean_s")
    axis, has_charts = view.axis(width - _CHART_LABEL), height >= 7 and view.has_charted("itl_s")
    if has_charts:
        rows = fill(rows, width, 4 + (height >= 11))
        heights = shares(height - len(rows), 2)
        for (name, role), rows_high in zip((("TTFT", "prefill"), ("ITL", "decode")), heights, strict=True):
            plot = chart(axis, attrgetter(f"{name.lower()}_s"), rows_high, role, view.glyphs, numbers.duration)
            rows += beside(fill([[(name, "muted")]], _CHART_LABEL, rows_high), plot)
    from_probe = snapshot.from_probe and snapshot.probe_age_s is not None
    lost_some = snapshot.now.failed_requests or snapshot.now.abandoned_requests
    whose = ("mean of those served", "warn") if lost_some else ("mean", "muted")
    source = [(f"probe, {numbers.ago(snapshot.probe_age_s or 0)}", "muted") if from_probe else whose]
    return Panel("Latency", rows, source, bottom_right=view.span * has_charts)


def _line(view: View, label: str, role: str, width: int) -> Row:
    name, of = f"{label.lower()}_mean_s", attrgetter(label.lower())
    held = view.snapshot.held.get(name)
    latency: Latency = of(held.figures if held else view.snapshot.now)
    mean = last_shown(view.snapshot, name)
    value = f"{mean.text:>8}"
    start = [(f"{label:4}", role), (value, "muted" if latency.mean_s is None else "text bold")]
    if held:
        return dimmed([spread(start, [(numbers.ago(held.age_s), "muted")], width)])[0]
    count = [(f"n={numbers.count(latency.samples)}", "muted")] if latency.samples else []
    p50, p95, p99 = (
        [(f"  {which} ", "muted"), (f"{numbers.marked(numbers.duration_range(*bucket), mean.estimated):10}", "text")]
        if bucket
        else []
        for which, bucket in (("p50", latency.p50_s), ("p95", latency.p95_s), ("p99", latency.p99_s))
    )
    choices = [*start, *p50, *p95, *p99], [*start, *p50, *p95], [*start, *p95]
    return spread(first_fitting(width - 7, *choices, start), count, width)


def _request_time(view: View, figures: Figures, width: int, whose: str = "a request") -> list[Row]:
    times = {"queue": figures.queue_s, "prefill": figures.prefill_s, "decode": figures.decode_s}
    total_s = sum(seconds or 0.0 for seconds in times.values())
    if figures.decode_s is None or figures.prefill_s is None or not total_s:
        return []
    lead = [(f"{whose} ", "muted"), (f"{numbers.duration(total_s)} ", "text")]
    parts = [(seconds or 0.0, role) for role, seconds in times.items()]
    percents = numbers.percents([seconds for seconds, _ in parts])
    legend = [[(f"{role} ", role), (share, "text")] for role, share in zip(times, percents, strict=True)]
    bar = stacked_bar(parts, width - sum(len(text) for text, _ in lead), view.glyphs)
    return [[*lead, *bar], first_fitting(width, joined(99, legend, "   "), joined(99, legend, " "))]
