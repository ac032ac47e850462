"""The hardware as the screen and the JSON show it: readings, judged over a window."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warning", "critical"]


@dataclass(frozen=True, slots=True)
class Throttle:
    """One thing that is holding a device back."""

    reason: str  # a stable id for the JSON, such as "thermal" or "power_cap"
    label: str  # a few words for the screen
    severity: Severity
    time_share: float | None = None
    clock_lost_share: float | None = None


@dataclass(frozen=True, slots=True)
class DeviceView:
    """An accelerator, or the host's CPU and RAM."""

    key: str
    name: str
    kind: Literal["gpu", "cpu"]
    index: int | None = None
    serving: bool = False  # the target's model runs on it
    busy_share: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    memory_is_shared: bool = False  # with the CPU
    clock_hz: float | None = None
    max_clock_hz: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    temperature_c: float | None = None
    temperature_margin_c: float | None = None
    ceiling_bytes_per_s: float | None = None
    ceiling_source: str | None = None  # a few words, such as "384 bit × 10,501 MHz" or "device table"
    peak_flops_per_s: float | None = None
    hardware_class: str | None = None  # the class that published speeds are grouped by, such as "NVIDIA GDDR"
    measured_bytes_per_s: float | None = None  # DRAM traffic from a hardware counter, over the window
    throttling: tuple[Throttle, ...] | None = None  # worst first; empty is "none", None is "cannot be read"
    throttling_missing: str | None = None  # why it cannot be read
    details: tuple[tuple[str, str], ...] = ()  # further (label, text) pairs for larger screens
    age_s: float | None = None  # set once the reading is stale


@dataclass(frozen=True, slots=True)
class HardwareView:
    """Everything known about the hardware behind one target."""

    devices: tuple[DeviceView, ...] = ()  # accelerators first, the host last
    problems: tuple[str, ...] = ()  # each a plain sentence with the next step

    @property
    def serving(self) -> tuple[DeviceView, ...]:
        return tuple(device for device in self.devices if device.serving)
