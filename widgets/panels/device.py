"""The GPUs that run the model, or the CPU and RAM where there is none."""

from collections.abc import Callable

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView
from phasetop.monitor.snapshot.phrases import describe_devices, throttle_summary
from phasetop.monitor.snapshot.server import ChartPoint
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, beside, dimmed, fill, first_fitting, joined, shares, spread, width_of, wrap
from phasetop.widgets.panels.view import SEVERITIES, View

_CHART_LABEL = 5
# A label, the field of DevicePoint, and the scale's format.
SERIES: dict[str, tuple[str, Callable[[float], str]]] = {
    "busy": ("busy_share", numbers.percent),
    "power": ("power_watts", lambda watts: f"{watts:.0f}W"),
    "temp": ("temperature_c", lambda degrees: f"{degrees:.0f}°C"),
    "clock": ("clock_hz", lambda hertz: f"{hertz / 1e9:.1f}GHz"),
}


def device_panel(view: View, width: int, height: int) -> Panel:
    hardware = view.snapshot.hardware
    summary = throttle_summary(hardware)
    devices = hardware.serving or hardware.devices[-1:]
    gpus = [device for device in devices if device.kind == "gpu"]
    shown = gpus or list(devices)
    if len(shown) > 1:
        facts = [_brief(view, device, width) for device in shown]
    else:
        facts = device_facts(view, shown[0], width) if shown else []
    throttling = throttling_rows(hardware, width, max(min(height, 8) - len(facts), 1))
    if hardware.problems and summary.known:
        throttling += wrap(hardware.problems[0], "warn", width, most=2)
    elif hardware.problems:
        throttling = throttling_rows(hardware, width, min(height, 3))
    room = max(height - len(throttling), 0)
    if len(facts) > room and len(shown) > 1:
        facts[room - 1 :] = [[(f"and {len(facts) - room + 1} more: press h", "muted")]]
    rows = [*facts[:room], *throttling]
    has_charts = len(shown) == 1 and height - len(rows) >= 3
    if has_charts:
        rows = fill(rows, width, len(rows) + (height >= 11))
        rows += _charts(view, shown[0], width, height - len(rows))
    border = SEVERITIES[summary.severity][1] if summary.severity in ("warning", "critical") else "faint"
    name = describe_devices(tuple(shown))
    extent = [(summary.extent, "muted" if border == "faint" else border)] if summary.extent else []
    title = "CPU" if shown and not gpus else "GPU"
    span = view.span * has_charts
    return Panel(title, rows, [(name, "muted")] if name else [], extent, span, border)


def throttling_rows(hardware: HardwareView, width: int, height: int) -> list[Row]:
    summary = throttle_summary(hardware)
    if not summary.known:
        return wrap(f"throttling {numbers.DASH} {summary.text}", "muted", width, most=height)
    text = summary.text.removesuffix(summary.extent).rstrip(", ")
    if summary.severity in ("warning", "critical"):
        mark, role = SEVERITIES[summary.severity]
        return wrap(f"{mark} throttling: {text}", f"{role} bold", width, most=height)
    return wrap(text, "text" if summary.severity else "ok", width, [("throttling ", "muted")], most=1)


def device_facts(view: View, device: DeviceView, width: int) -> list[Row]:
    rows = [_heat_and_power(device, width), _clock_and_load(view, device, width), _memory(view, device, width)]
    rows = [row for row in rows if row]
    if device.age_s is not None:
        return dimmed([spread(rows[0], [(numbers.ago(device.age_s), "muted")], width), *rows[1:]] if rows else [])
    return rows


def device_chart(view: View, device: DeviceView, name: str, width: int, height: int) -> list[Row]:
    field, label = SERIES[name]

    def value_of(point: ChartPoint) -> float | None:
        return next((getattr(each, field) for each in point.devices if each.key == device.key), None)

    top = {"busy": 1.0, "power": device.power_limit_watts, "temp": 100.0, "clock": device.max_clock_hz}[name]
    return chart(view.axis(width), value_of, height, "device", view.glyphs, label, top)


def _heat_and_power(device: DeviceView, width: int) -> Row:
    heat: Row = [] if device.temperature_c is None else [(f"{device.temperature_c:.0f} °C", "text bold")]
    margin = device.temperature_margin_c
    spare = [] if margin is None else [(f" ({margin:.0f} to spare)" if margin > 0 else " (at its limit)", "muted")]
    limit = f" / {device.power_limit_watts:.0f}" if device.power_limit_watts else ""
    power = [] if device.power_watts is None else [(f"{device.power_watts:.0f}", "text bold"), (f"{limit} W", "muted")]
    return spread(first_fitting(width - width_of(power) - 1, [*heat, *spare], heat), power, width) if heat else power


def _clock_and_load(view: View, device: DeviceView, width: int) -> Row:
    load = device.host_load
    if device.clock_hz and device.kind == "gpu":
        detail = f"{device.clock_hz / 1e6:,.0f} MHz"
    else:
        detail = f"{load.cores} cores" if load else ""
    if device.busy_share is None:
        return [(detail, "text")] if detail else []
    return _gauge(view, "busy", device.busy_share, f"{numbers.percent(device.busy_share):>4}", detail, width)


def _memory(view: View, device: DeviceView, width: int) -> Row:
    used, total = device.memory_used_bytes, device.memory_total_bytes
    if used is None or not total:
        return []
    label = "VRAM" if device.kind == "gpu" and not device.memory_is_shared else "RAM"
    return _gauge(view, label, used / total, numbers.gibibytes(used), f"/ {numbers.gibibytes(total)} GiB", width)


def _gauge(view: View, label: str, share: float, value: str, detail: str, width: int) -> Row:
    right = [(f"{value:>6}", "text"), (f"{detail:>12}", "muted")]
    return [(f"{label:5}", "muted"), *bar(share, max(width - 5 - width_of(right), 0), "device", view.glyphs), *right]


def _brief(view: View, device: DeviceView, width: int) -> Row:
    worst = device.throttling[0].severity if device.throttling else "info"
    mark = (SEVERITIES[worst][0], SEVERITIES[worst][1]) if worst != "info" else (" ", "text")
    parts = [
        [(f"{device.index}", "muted"), mark, *bar(device.busy_share, max(width - 32, 4), "device", view.glyphs)],
        [(f"{numbers.percent(device.busy_share):>4}", "text")],
        [(f"{numbers.number(device.temperature_c):>3} °C", "text")],
        [(f"{numbers.number(device.power_watts):>3} W", "text")],
        [(f"{numbers.gibibytes(device.memory_used_bytes):>5} GiB", "text")],
    ]
    row = joined(width, parts, " ")
    return row if device.age_s is None else dimmed([row])[0]


def _charts(view: View, device: DeviceView, width: int, height: int) -> list[Row]:
    names = ("power", "temp") if device.power_watts is not None else ("busy",)
    rows: list[Row] = []
    for name, rows_high in zip(names, shares(height, len(names)), strict=True):
        plot = device_chart(view, device, name, width - _CHART_LABEL, rows_high)
        rows += beside(fill([[(name, "muted")]], _CHART_LABEL, rows_high), plot)
    return rows
