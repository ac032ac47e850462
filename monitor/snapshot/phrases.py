"""Wording that the screen, `watch` and the reports share."""

import re
from collections import Counter

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView, Severity, Throttle
from phasetop.monitor.snapshot.server import Snapshot

HEAT_UNSEEN = "heat not read"
_RANK = {"critical": 0, "warning": 1, "info": 2}
NOT_LOCAL = "The server is not on this machine. Give --dcgm URL to read its GPUs, or --local if it is."


def model_name(model: str) -> str:
    """Without the folder, the publisher or the file's ending."""
    return re.split(r"[/\\]", model.rstrip("/\\"))[-1].removesuffix(".gguf").removesuffix(":latest") or model


def device_name(name: str) -> str:
    return re.sub(r"NVIDIA |GeForce |\((R|TM)\)| \d+-Core Processor| Processor| CPU @.*", "", name).strip()


def describe_devices(devices: tuple[DeviceView, ...]) -> str:
    counts = Counter(device_name(device.name) for device in devices)
    return " + ".join(name if count == 1 else f"{count}× {name}" for name, count in counts.items())


def server_parts(snapshot: Snapshot) -> list[str]:
    """The engine, the model, the hardware and the address, as far as each is known."""
    info = snapshot.info
    parts = [
        " ".join(filter(None, (info.title, info.version))) if info else "",
        model_name(info.model) if info and info.model else "",
        describe_devices(snapshot.hardware.serving),
        snapshot.name,
    ]
    return [part for part in parts if part]


def describe_server(snapshot: Snapshot) -> str:
    return " · ".join(server_parts(snapshot)) + (" · SIMULATED" if snapshot.simulated else "")


def describe_throttle(throttle: Throttle) -> str:
    lost = f", clock −{numbers.percent(throttle.clock_lost_share)}" if (throttle.clock_lost_share or 0) >= 0.005 else ""
    time = f", {numbers.percent(throttle.time_share)} of the time" if throttle.time_share is not None else ""
    return throttle.label + lost + time


class ThrottleSummary(Struct, frozen=True):
    text: str
    severity: Severity | None = None
    extent: str = ""  # the end of `text`: how much and how often
    known: bool = True  # if not, `text` is the reason


def throttle_summary(hardware: HardwareView) -> ThrottleSummary:
    """The worst that any of the serving devices reports."""
    devices = hardware.serving
    found = [(throttle, device) for device in devices for throttle in device.throttling or ()]
    if found:
        throttle, device = min(found, key=lambda pair: _RANK[pair[0].severity])
        which = f"GPU {device.index}: " if len(devices) > 1 and device.index is not None else ""
        text = describe_throttle(throttle)
        return ThrottleSummary(which + text, throttle.severity, text.removeprefix(throttle.label).lstrip(", "))
    if devices and all(device.throttling is not None for device in devices):
        is_partial = any(device.heat_is_unseen for device in devices)
        return ThrottleSummary(f"none; {HEAT_UNSEEN}" if is_partial else "none")
    reasons = [*hardware.problems, *(device.throttling_missing for device in devices)]
    fallback = "No device is known to run the model. Give --gpu N." if hardware.devices else NOT_LOCAL
    return ThrottleSummary(next(filter(None, reasons), fallback), known=False)
