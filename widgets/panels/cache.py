"""The KV pool and the prefix cache."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, dimmed, fill, joined
from phasetop.widgets.panels.view import View, ago

_NEARLY_FULL = 0.9


def cache_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    held = snapshot.held.get("cache_hit_rate")
    figures = held.figures if held else snapshot.now
    occupancy = snapshot.kv_occupancy
    pool = _gauge(
        view, "KV pool", "kv_occupancy", occupancy, "warn" if (occupancy or 0) >= _NEARLY_FULL else "cache", width
    )
    hits = _gauge(view, "cache hit", "cache_hit_rate", figures.cache_hit_rate, "cache", width)

    facts = []
    if occupancy is not None and (tokens := snapshot.kv_pool_tokens):
        facts.append([(numbers.count(occupancy * tokens), "text"), (f" of {numbers.count(tokens)} tokens", "muted")])
    if (preemptions := snapshot.now.preemptions) is not None:
        facts.append([(numbers.count(preemptions), "warn bold" if preemptions else "text"), (" preempted", "muted")])
    details = [joined(width, facts)] if facts else []
    if figures.cache_hit_rate is not None and figures.prompt_tokens_cached is not None:
        prompts = figures.prompt_tokens_cached + (figures.prompt_tokens_computed or 0.0)
        line = [
            (numbers.count(figures.prompt_tokens_cached), "text"),
            (f" of {numbers.count(prompts)} cached", "muted"),
        ]
        details.append(joined(width, [line, [(ago(held.age_s), "muted")] if held else []]))
    details += view.reasons(width, max(min(height, 6) - 2 - len(details), 0), "kv_occupancy", "cache_hit_rate")

    rows = [pool, *(dimmed([hits]) if held else [hits]), *details]
    axis = view.axis(width)
    has_chart = height >= 7 and any(point.kv_occupancy is not None for point in snapshot.history[-view.ticks :])
    if has_chart:
        rows = fill(rows, width, 4 + (height >= 11))
        plot = attrgetter("kv_occupancy")
        rows += chart(axis, plot, height - len(rows), "cache", view.glyphs, numbers.percent, top=1.0)
    which = [("fullest engine", "muted")] * (len(snapshot.replicas) > 1)
    return Panel("Cache", rows, which, bottom_right=view.span(axis) * has_chart)


def _gauge(view: View, label: str, name: str, share: float | None, role: str, width: int) -> Row:
    mark = "~" if share and name in view.snapshot.estimated else ""
    value = (f"{mark + numbers.percent(share):>6}", "muted" if share is None else "text bold")
    return [(f"{label:10}", "muted"), *bar(share, width - 16, role, view.glyphs), value]
