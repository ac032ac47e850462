"""One look at the accelerators and the host. What a source cannot read is None."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceReading:
    """One accelerator."""

    key: str  # stable for as long as the device exists
    index: int  # the number that `--gpu` takes
    name: str
    busy_share: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    clock_hz: float | None = None
    max_clock_hz: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    temperature_c: float | None = None
    temperature_margin_c: float | None = None  # degrees left before it slows itself down
    ceiling_bytes_per_s: float | None = None
    ceiling_source: str | None = None
    peak_flops_per_s: float | None = None  # dense, 16-bit
    slowdown_reasons: frozenset[str] | None = None  # as the driver flags them, before any judgement


@dataclass(frozen=True, slots=True)
class HostReading:
    """The CPU and RAM."""

    name: str
    cores: int
    busy_share: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class HardwareReading:
    """All that one source saw at one moment."""

    source: str
    time_s: float
    devices: tuple[DeviceReading, ...] = ()
    host: HostReading | None = None
    problem: str | None = None  # why this source is broken; "nothing of this kind here" is no problem
