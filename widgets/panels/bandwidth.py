"""Memory traffic against the hardware's ceiling."""

from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.bandwidth import BandwidthView
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, fill, first_fitting, joined, width_of, wrap
from phasetop.widgets.panels.view import View

_LEAST_CHART = 3


def bandwidth_panel(view: View, width: int, height: int) -> Panel:
    snapshot = view.snapshot
    traffic = snapshot.bandwidth
    rows = [_headline(view, width)]
    # What stands between the user and a percentage comes before the details.
    room = min(height, 7) - 1
    if traffic.suspect:
        rows += wrap(traffic.suspect, "warn", width, most=room)
    elif traffic.utilisation is None:
        rows += view.reasons(width, room, "bandwidth_utilisation")
    rows += filter(None, (_step(traffic, width), _ceiling(traffic, width), _decoding(traffic, width)))
    has_chart = height >= 4 + _LEAST_CHART and view.has_charted("bandwidth_bytes_per_s")
    text_height = max(4, min(height - _LEAST_CHART - 1, 7)) if has_chart else height
    rows += filter(None, (_prefill(traffic, width), _estimate(traffic)))
    for note in traffic.notes:
        rows += wrap(note, "muted", width, most=max(text_height - len(rows), 0))
    if has_chart:
        rows = fill(rows, width, min(max(len(rows), 5), text_height) + (height >= 11))
        plot, top = attrgetter("bandwidth_bytes_per_s"), traffic.ceiling_bytes_per_s
        rows += chart(view.axis(width), plot, height - len(rows), "bandwidth", view.glyphs, numbers.gigabytes, top)
    source = traffic.ceiling_source or ""
    if snapshot.from_probe and snapshot.probe_age_s is not None:
        source = f"probe, {numbers.ago(snapshot.probe_age_s)}"
    span = view.span * has_chart
    return Panel("Bandwidth", rows, [(source, "muted")] if source else [], bottom_right=span)


def _headline(view: View, width: int) -> Row:
    traffic = view.snapshot.bandwidth
    text, role = view.figure("bandwidth_bytes_per_s", numbers.gigabytes)
    text = f"≤{text.removeprefix('~')}" if traffic.at_most and traffic.bytes_per_s else text
    if traffic.ceiling_bytes_per_s is None:
        return [(text, role), (" GB/s", "muted")]
    ceiling = numbers.gigabytes(traffic.ceiling_bytes_per_s)
    left = [(text.rjust(len(ceiling)), role), (f" of {ceiling} GB/s ", "muted")]
    share, share_role = view.figure("bandwidth_utilisation", numbers.percent, "warn bold" if traffic.suspect else role)
    track = bar(traffic.utilisation, max(width - width_of(left) - 6, 0), "bandwidth", view.glyphs, traffic.healthy_band)
    return [*left, *track, (f"{share:>6}", share_role)]


def _step(traffic: BandwidthView, width: int) -> Row:
    if traffic.weight_bytes is None:
        return []
    kv = [(" + ", "muted"), (numbers.size(traffic.kv_bytes), "text"), (" KV", "muted")] if traffic.kv_bytes else []
    parts = [(numbers.size(traffic.weight_bytes), "text"), (" weights", "muted"), *kv]
    return first_fitting(width, [("a step: ", "muted"), *parts], parts, parts[:2])


def _ceiling(traffic: BandwidthView, width: int) -> Row:
    if traffic.ceiling_tokens_per_s is None:
        return []
    speed = [("ceiling ", "muted"), (numbers.number(traffic.ceiling_tokens_per_s), "text")]
    return joined(
        width, [[*speed, (" tok/s per stream", "muted")], [("compute-bound", "muted")] * traffic.compute_bound]
    )


def _decoding(traffic: BandwidthView, width: int) -> Row:
    parts = []
    if traffic.decode_utilisation:
        parts.append([("in decode ", "muted"), (f"~{numbers.percent(traffic.decode_utilisation)}", "decode")])
    if traffic.healthy_band:
        low, high = traffic.healthy_band
        parts.append([(f"healthy {low * 100:.0f}–{high:.0%}", "muted")])
    return joined(width, parts)


def _prefill(traffic: BandwidthView, width: int) -> Row:
    if not traffic.prefill_flops_per_s:
        return []
    speed = [("in prefill ", "muted"), (f"~{numbers.number(traffic.prefill_flops_per_s / 1e12)}", "prefill")]
    share = traffic.prefill_utilisation
    peak = [(f"~{numbers.percent(share)} of the dense peak", "muted")] if share else []
    return joined(width, [[*speed, (" TFLOP/s", "muted")], peak])


def _estimate(traffic: BandwidthView) -> Row:
    if not traffic.measured or traffic.estimated_bytes_per_s is None:
        return []
    return [(f"measured; the estimate is ~{numbers.gigabytes(traffic.estimated_bytes_per_s)} GB/s", "muted")]
