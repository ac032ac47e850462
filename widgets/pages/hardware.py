"""Every device, with its history."""

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.hardware import DeviceView
from phasetop.monitor.snapshot.phrases import NOT_LOCAL, describe_throttle
from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import Row, beside, fill, gap, shares, spread, wrap
from phasetop.widgets.pages.page import Page, scrolled
from phasetop.widgets.panels.device import SERIES, device_chart, device_facts
from phasetop.widgets.panels.view import SEVERITIES, View
from phasetop.widgets.state import State

_LEAST_CHART_WIDTH, _LEAST_CHART_ROWS = 34, 2


class Hardware(Page):
    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        hardware = view.snapshot.hardware
        rows = [row for problem in hardware.problems for row in (*wrap(problem, "warn", width, [("▲ ", "warn")]), [])]
        facts = [_facts(view, device, width) for device in hardware.devices]
        room = height - len(rows) - sum(len(each) + 1 for each in facts) + 1
        rooms = shares(max(room, 0), len(facts)) if facts else []
        for device, own_facts, rows_high in zip(hardware.devices, facts, rooms, strict=True):
            rows += [*own_facts, *_charts(view, device, width, rows_high), []]
        panel = Panel("Hardware", rows or wrap(NOT_LOCAL, "muted", width), bottom_right=view.span * bool(facts))
        return scrolled(state, panel, height)


def _facts(view: View, device: DeviceView, width: int) -> list[Row]:
    title = [
        ("CPU  " if device.kind == "cpu" else f"GPU {device.index or 0}  ", "device bold"),
        (device.name, "text bold"),
    ]
    basis = {"user": "runs the model, as you said", "guess": "probably runs the model"}
    role = [(basis.get(device.serving_basis or "", "runs the model"), "ok")] if device.serving else []
    rows = [spread(title, role, width), *device_facts(view, device, min(width, 76))]
    details = list(device.details)
    if device.ceiling_bytes_per_s:
        details.insert(0, ("ceiling", f"{numbers.gigabytes(device.ceiling_bytes_per_s)} GB/s, {device.ceiling_source}"))
    for throttle in device.throttling or ():
        mark, colour = SEVERITIES[throttle.severity]
        rows += wrap(f"{mark} {describe_throttle(throttle)}", colour, width, [("throttling ", "muted")])
    if not device.throttling:
        unread = f"{numbers.DASH} {device.throttling_missing or ''}"
        details.insert(0, ("throttling", unread if device.throttling is None else "none"))
    return [*rows, *(row for label, text in details for row in wrap(text, "text", width, [(f"{label} ", "muted")]))]


def _charts(view: View, device: DeviceView, width: int, room: int) -> list[Row]:
    names = [name for name, (field, _) in SERIES.items() if getattr(device, field) is not None]
    across = max(min(len(names), width // _LEAST_CHART_WIDTH), 1)
    across = 2 if across == 3 and len(names) == 4 else across
    bands = [names[start : start + across] for start in range(0, len(names), across)]
    rows = []
    for band, rows_high in zip(bands, shares(room, len(bands)) if bands else (), strict=True):
        height = max(rows_high - 2, _LEAST_CHART_ROWS)
        columns = [
            fill(
                [
                    [gap(7), (name, "muted")],
                    *device_chart(view, device, name, wide - 1, height),
                    view.axis_row(wide - 1),
                ],
                wide,
                height + 2,
            )
            for name, wide in zip(band, shares(width, across), strict=False)
        ]
        rows += beside(*columns)
    return rows
