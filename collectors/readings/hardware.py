"""One look at the accelerators and the host. What a source cannot read is None.

Rates and shares of time cover the span since the source's previous look, so they are None in its first reading.
"""

from typing import Literal

from msgspec import Struct


class DeviceSpec(Struct, frozen=True):
    """A row of the device table."""

    name: str
    memory_bytes: int | None
    ceiling_bytes_per_s: float
    peak_flops_per_s: float | None  # dense, 16-bit
    hardware_class: str | None  # None where no speeds are published for anything like it
    source: str  # of the bandwidth figure


class DeviceProcess(Struct, frozen=True):
    """A process that has a device open."""

    pid: int
    memory_bytes: int | None = None
    name: str | None = None  # None when no such pid is visible from here, as across a container's wall
    computes: bool = True  # False for one that only draws, such as the desktop
    partition: int | None = None


class Partition(Struct, frozen=True):
    """A MIG instance: a fixed slice of a card's memory and of its bandwidth."""

    id: int
    bandwidth_share: float | None = None  # of the whole card
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    dram_share: float | None = None  # measured traffic over the slice's own ceiling


class PcieLink(Struct, frozen=True):
    """The link as it is now, and the best that card and slot can do together."""

    generation: int
    width: int
    max_generation: int | None = None
    max_width: int | None = None


class DeviceReading(Struct, frozen=True):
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
    slowdown_shares: tuple[tuple[str, float], ...] = ()  # (reason, share of time) from the driver's own counters
    slowdown_missing: str | None = None  # why there are no reasons, and how to get them
    hardware_class: str | None = None
    memory_is_shared: bool = False  # with the CPU
    memory_busy_share: float | None = None  # share of time with any access under way; not bandwidth
    memory_clock_hz: float | None = None
    max_memory_clock_hz: float | None = None
    memory_temperature_c: float | None = None
    hotspot_margin_c: float | None = None
    default_power_limit_watts: float | None = None
    on_battery: bool | None = None
    dram_share: float | None = None  # measured traffic over the ceiling
    spilled_bytes: int | None = None  # system RAM in use by a card that has memory of its own
    link: PcieLink | None = None
    processes: tuple[DeviceProcess, ...] | None = None  # may be incomplete, so an empty list does not mean idle
    lists_only_servers: bool = False  # `processes` says nothing of other programs
    absent_pids: frozenset[int] = frozenset()  # server processes that were seen not to have it open
    partitions: tuple[Partition, ...] = ()
    asleep: bool = False  # powered down, and left unread so as not to wake it
    max_power_limit_watts: float | None = None  # the highest limit that the card accepts
    target_temperature_c: float | None = None  # it lowers its clock to stay under this
    is_laptop: bool = False  # the laptop's firmware sets the power limit, and `nvidia-smi -pl` cannot
    built_for_models: bool = False  # shares the CPU's memory, yet is no mere display chip: a Mac's or a Jetson's


class UnreadGpu(Struct, frozen=True):
    """A GPU that is in the machine and cannot be read."""

    name: str
    # With the first no engine can use the GPU either. With the second it works, out of phasetop's sight.
    cause: Literal["driver_not_loaded", "no_reader"]
    why: str  # a sentence
    fix: str  # a sentence or two
    integrated: bool = False  # the display chip of a PC's processor
    seen: bool = True  # False where only its software was found, so the machine may have no such card


class ProcessLoad(Struct, frozen=True):
    """What one server process is getting from the CPU and RAM."""

    pid: int
    busy_cores: float | None = None
    waiting_cores: float | None = None  # seconds per second that its threads were ready to run with no core free
    major_faults_per_s: float | None = None
    resident_bytes: int | None = None
    allowed_cpus: int | None = None
    quota_cores: float | None = None  # the tightest cgroup limit above it
    quota_hit_share: float | None = None  # share of scheduler periods in which that limit stopped it
    visible_gpus: tuple[str, ...] | None = None  # its CUDA_VISIBLE_DEVICES: indexes or UUIDs; None where not set


class BusyProgram(Struct, frozen=True):
    """The processes of one name that take CPU time beside the servers."""

    name: str
    pid: int  # of the busiest
    busy_cores: float  # of all of them
    processes: int = 1


class HostReading(Struct, frozen=True):
    """The CPU and RAM."""

    name: str
    cores: int  # logical
    busy_share: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    physical_cores: int | None = None
    numa_nodes: int | None = None
    clock_hz: float | None = None
    max_clock_hz: float | None = None
    temperature_c: float | None = None
    temperature_margin_c: float | None = None
    thermal_share: float | None = None  # share of time slowed by heat
    ceiling_bytes_per_s: float | None = None
    ceiling_source: str | None = None
    swap_in_bytes_per_s: float | None = None
    reread_bytes_per_s: float | None = None  # file pages read again soon after they were evicted
    memory_stall_share: float | None = None  # share of time in which some task waited for memory
    servers: tuple[ProcessLoad, ...] = ()
    busy_programs: tuple[BusyProgram, ...] = ()  # busiest first; looked for only while the CPU is contended


class HardwareReading(Struct, frozen=True):
    """All that one source saw at one moment."""

    source: str
    time_s: float
    devices: tuple[DeviceReading, ...] = ()
    host: HostReading | None = None
    problem: str | None = None  # why this source is broken; "nothing of this kind here" is no problem
    remote: bool = False  # the user named this source for the target, so it counts wherever the server runs
    unread: tuple[UnreadGpu, ...] = ()
