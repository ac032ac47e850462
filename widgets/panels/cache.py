"""The KV pool and the prefix cache."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.shown import last_shown
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, dimmed, fill, joined
from phasetop.widgets.panels.view import View

_NEARLY_FULL = 0.9


def cache_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    held = snapshot.held.get("cache_hit_rate")
    figures = held.figures if held else snapshot.now
    occupancy = snapshot.kv_occupancy
    pool = _gauge(view, "kv_occupancy", "warn" if (occupancy or 0) >= _NEARLY_FULL else "cache", width)
    hits = _gauge(view, "cache_hit_rate", "cache", width)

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
        details.append(joined(width, [line, [(numbers.ago(held.age_s), "muted")] if held else []]))
    details += view.reasons(width, max(min(height, 6) - 2 - len(details), 0), "kv_occupancy", "cache_hit_rate")

    rows = [pool, *(dimmed([hits]) if held else [hits]), *details]
    axis = view.axis(width)
    has_chart = height >= 7 and view.has_charted("kv_occupancy")
    if has_chart:
        rows = fill(rows, width, 4 + (height >= 11))
        plot = attrgetter("kv_occupancy")
        rows += chart(axis, plot, height - len(rows), "cache", view.glyphs, numbers.percent, top=1.0)
    which = [("fullest replica", "muted")] * (len(snapshot.replicas) > 1)
    return Panel("Cache", rows, which, bottom_right=view.span * has_chart)


def has_cache_figures(view: View) -> bool:
    return any(last_shown(view.snapshot, name).value is not None for name in ("kv_occupancy", "cache_hit_rate"))


def _gauge(view: View, name: str, role: str, width: int) -> Row:
    share = last_shown(view.snapshot, name)
    value = (f"{share.text:>6}", "muted" if share.value is None else "text bold")
    return [(f"{FIGURES[name].label:10}", "muted"), *bar(share.value, width - 16, role, view.glyphs), value]
