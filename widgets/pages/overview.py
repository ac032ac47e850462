"""The dashboard. A larger terminal gets taller charts and more panels, and a panel with no figures gives way."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from phasetop.widgets.draw.boxes import Panel, boxed
from phasetop.widgets.draw.rows import Row, beside, dimmed, joined, shares
from phasetop.widgets.pages.page import Page
from phasetop.widgets.panels.bandwidth import bandwidth_panel
from phasetop.widgets.panels.cache import cache_panel, has_cache_figures
from phasetop.widgets.panels.device import device_panel, throttling_rows
from phasetop.widgets.panels.findings import findings_panel
from phasetop.widgets.panels.latency import latency_panel
from phasetop.widgets.panels.load import load_panel
from phasetop.widgets.panels.phase import phase_panel
from phasetop.widgets.panels.view import View
from phasetop.widgets.panels.waterfall import requests_panel
from phasetop.widgets.state import State

Draw = Callable[[View, int, int], Panel]
Band = tuple[Sequence[Draw], int]  # panels side by side, and their height

_LEAST_WIDTH, _LEAST_HEIGHT = 56, 11
_THREE_COLUMNS_FROM = 150
_TEXT_BAND = 6  # four lines in a box
_CHARTS_FROM, _REQUESTS_FROM = 29, 27  # rows


class Overview(Page):
    hints = ()

    def draw(self, state: State, view: View | None, width: int, height: int) -> list[Row]:
        if view is None:
            return super().draw(state, view, width, height)
        snapshot = view.snapshot
        old = snapshot.last_live
        figures = replace(view, snapshot=replace(old, history=snapshot.history, held={})) if old else view
        if width < _LEAST_WIDTH or height < _LEAST_HEIGHT:
            rows = _bare_figures(figures, width)
            return [*(dimmed(rows) if old else rows), *throttling_rows(snapshot.hardware, width, 1)]
        rows = []
        for panels, rows_high in _bands(figures, width, height):
            boxes = []
            for draw, wide in zip(panels, shares(width, len(panels)), strict=True):
                is_old = old is not None and draw not in (device_panel, findings_panel, requests_panel)
                box = boxed(draw(figures if is_old else view, wide - 4, rows_high - 2), wide, rows_high, view.glyphs)
                boxes.append(dimmed(box) if is_old else box)
            rows += beside(*boxes)
        return rows


def _bands(view: View, width: int, height: int) -> list[Band]:
    sees_requests = bool(view.snapshot.requests.sources)
    requests_height = min(height // 5 + 1, 12) if sees_requests and height >= _REQUESTS_FROM else 0
    middle: list[Draw] = [latency_panel, cache_panel]
    if sees_requests and not has_cache_figures(view):
        middle = [_latency_and_no_cache, load_panel if requests_height else requests_panel]
    bottom: list[Draw] = [bandwidth_panel, device_panel]
    if width >= _THREE_COLUMNS_FROM:
        middle, bottom = list(dict.fromkeys([*middle, load_panel])), [*bottom, findings_panel]
    left = height - requests_height
    text_height = max(min((left - 4) // 2, _TEXT_BAND), 4)
    # A band grows past its lines of text only if it has a chart, and there is room for that.
    chart_height = left * 8 // 25 if left >= _CHARTS_FROM else text_height
    has_charts = view.has_charted("itl_s") or view.has_charted("kv_occupancy")
    middle_height = chart_height if has_charts else text_height
    has_hardware = view.snapshot.hardware.devices or view.has_charted("bandwidth_bytes_per_s")
    bottom_height = chart_height if has_hardware or findings_panel in bottom else text_height
    bands: list[Band] = [
        ([phase_panel], max(left - middle_height - bottom_height, 4)),
        ([requests_panel], requests_height),
        (middle, middle_height),
        (bottom, bottom_height),
    ]
    return [band for band in bands if band[1]]


def _latency_and_no_cache(view: View, width: int, height: int) -> Panel:
    panel = latency_panel(view, width, height)
    has_proxy = "proxy" in view.snapshot.requests.sources
    panel.bottom_left = [("KV – · cache hit –" + ("" if has_proxy else " try --proxy"), "muted")]
    return panel


def _bare_figures(view: View, width: int) -> list[Row]:
    def item(label: str, name: str) -> Row:
        return [(f"{label} ", label if label in ("prefill", "decode") else "muted"), view.figure(name)]

    lines = (
        (item("prefill", "prefill_tokens_per_s"), [*item("decode", "decode_tokens_per_s"), (" tok/s", "muted")]),
        (item("TTFT", "ttft_mean_s"), item("ITL", "itl_mean_s")),
        (item("KV", "kv_occupancy"), item("hit", "cache_hit_rate")),
        (item("running", "running"), item("waiting", "waiting")),
        (item("GB/s", "bandwidth_bytes_per_s"), item("of peak", "bandwidth_utilisation")),
    )
    return [joined(width, line) for line in lines]
