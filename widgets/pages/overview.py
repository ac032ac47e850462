"""The dashboard. A larger terminal gets taller charts and more panels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from phasetop.monitor.formats import numbers
from phasetop.widgets.draw.boxes import Panel, boxed
from phasetop.widgets.draw.rows import Row, beside, dimmed, joined, shares
from phasetop.widgets.panels.bandwidth import bandwidth_panel
from phasetop.widgets.panels.cache import cache_panel
from phasetop.widgets.panels.device import device_panel, throttling_rows
from phasetop.widgets.panels.findings import findings_panel
from phasetop.widgets.panels.latency import latency_panel
from phasetop.widgets.panels.phase import phase_panel
from phasetop.widgets.panels.requests import requests_panel
from phasetop.widgets.panels.view import View

Draw = Callable[[View, int, int], Panel]

_LEAST_WIDTH, _LEAST_HEIGHT = 56, 11
_THREE_COLUMNS_FROM = 150


def overview(view: View, width: int, height: int) -> list[Row]:
    snapshot = view.snapshot
    old = snapshot.last_live
    figures = replace(view, snapshot=replace(old, history=snapshot.history, held={})) if old else view
    if width < _LEAST_WIDTH or height < _LEAST_HEIGHT:
        rows = _bare_figures(figures, width)
        return [*(dimmed(rows) if old else rows), *throttling_rows(snapshot.hardware, width, 1)]

    def band(panels: Sequence[Draw], rows_high: int) -> list[Row]:
        boxes = []
        for draw, wide in zip(panels, shares(width, len(panels)), strict=True):
            is_old = old is not None and draw not in (device_panel, findings_panel)
            box = boxed(draw(figures if is_old else view, wide - 4, rows_high - 2), wide, rows_high, view.glyphs)
            boxes.append(dimmed(box) if is_old else box)
        return beside(*boxes)

    middle: list[Draw] = [latency_panel, cache_panel]
    bottom: list[Draw] = [bandwidth_panel, device_panel]
    if width >= _THREE_COLUMNS_FROM:
        middle, bottom = [*middle, requests_panel], [*bottom, findings_panel]
    # A band grows past its four lines of text only once there is room for a chart under them.
    band_height = height * 8 // 25 if height >= 29 else min((height - 4) // 2, 6)
    bottom_height = max(band_height, 4)
    middle_height = band_height if height > _LEAST_HEIGHT else 4
    top_height = max(height - middle_height - bottom_height, 4)
    return [*band([phase_panel], top_height), *band(middle, middle_height), *band(bottom, bottom_height)][:height]


def _bare_figures(view: View, width: int) -> list[Row]:
    def item(label: str, name: str, style: Callable[[float | None], str]) -> Row:
        return [(f"{label} ", label if label in ("prefill", "decode") else "muted"), view.figure(name, style)]

    lines = (
        (
            item("prefill", "prefill_tokens_per_s", numbers.number),
            [*item("decode", "decode_tokens_per_s", numbers.number), (" tok/s", "muted")],
        ),
        (item("TTFT", "ttft_mean_s", numbers.duration), item("ITL", "itl_mean_s", numbers.duration)),
        (item("KV", "kv_occupancy", numbers.percent), item("hit", "cache_hit_rate", numbers.percent)),
        (item("running", "running", numbers.count), item("waiting", "waiting", numbers.count)),
        (
            item("GB/s", "bandwidth_bytes_per_s", numbers.gigabytes),
            item("of peak", "bandwidth_utilisation", numbers.percent),
        ),
    )
    return [joined(width, line) for line in lines]
