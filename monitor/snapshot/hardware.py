"""The hardware as the screen and the JSON show it: readings, judged over a window."""

from typing import Literal

from msgspec import Struct

from phasetop.collectors.readings.hardware import BusyProgram, DeviceProcess, PcieLink, UnreadGpu

Severity = Literal["info", "warning", "critical"]


class Throttle(Struct, frozen=True):
    """One thing that is holding a device back."""

    reason: str  # a stable id for the JSON, such as "thermal" or "power_cap"
    label: str  # a few words for the screen
    severity: Severity
    time_share: float | None = None
    clock_lost_share: float | None = None


class HostLoad(Struct, frozen=True):
    """How the CPU and RAM are treating the target's processes, as means over the window."""

    cores: int  # logical
    physical_cores: int | None = None
    numa_nodes: int | None = None
    allowed_cpus: int | None = None  # the server's affinity
    quota_cores: float | None = None
    quota_hit_share: float | None = None
    server_cores: float | None = None
    other_cores: float | None = None  # kept busy by everything else
    waiting_cores: float | None = None  # run-queue wait of the server's threads, in seconds per second
    resident_bytes: int | None = None
    resident_growth_bytes_per_s: float | None = None  # high while a model loads
    major_faults_per_s: float | None = None
    swap_in_bytes_per_s: float | None = None  # this and the next two are for the whole machine
    reread_bytes_per_s: float | None = None
    memory_stall_share: float | None = None
    busy_programs: tuple[BusyProgram, ...] = ()  # other than the server, busiest first; only while the CPU is contended


class DeviceView(Struct, frozen=True):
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
    # How `serving` was decided: by the user, from a process list, or as a guess from the memory in use.
    serving_basis: Literal["user", "process", "guess"] | None = None
    measured_source: str | None = None  # "GPM", or "DCGM", whose figure may be 30 s old
    mean_busy_share: float | None = None  # over the window; `busy_share` is the latest
    memory_busy_share: float | None = None  # over the window; share of time with any access, not bandwidth
    server_memory_bytes: int | None = None  # held on it by the target's processes
    other_processes: tuple[DeviceProcess, ...] = ()  # they work on it and are not the target's; never the desktop
    spilled_bytes: int | None = None  # system RAM in use by a card that has memory of its own
    link_under_load: PcieLink | None = None  # an idle card narrows its link, so only a busy one's is given
    host_load: HostLoad | None = None  # on the host only
    processes_read: bool = False  # the driver lists every process, so no `other_processes` means that there are none
    raisable_power_limit_watts: float | None = None  # the limit can be raised to this; None if it cannot, or unknown
    on_battery: bool | None = None
    is_display_chip: bool = False  # a PC processor's small integrated GPU, which is no better for a model than its CPU

    @property
    def heat_is_unseen(self) -> bool:
        """An empty `throttling` then speaks only for the other reasons, such as a CPU quota."""
        return self.kind == "cpu" and self.temperature_c is None


class HardwareView(Struct, frozen=True):
    """Everything known about the hardware behind one target."""

    devices: tuple[DeviceView, ...] = ()  # accelerators first, the host last
    problems: tuple[str, ...] = ()  # each a plain sentence with the next step
    unread: tuple[UnreadGpu, ...] = ()  # given only where no GPU that can be read holds the model

    @property
    def serving(self) -> tuple[DeviceView, ...]:
        return tuple(device for device in self.devices if device.serving)
