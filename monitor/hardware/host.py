"""The CPU and RAM over a window, and what in them is holding the target's processes back."""

from collections.abc import Callable, Collection, Iterable, Sequence
from statistics import fmean

from phasetop.collectors.readings.hardware import HostReading, ProcessLoad
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.throttling import worst_first
from phasetop.monitor.snapshot.hardware import DeviceView, HostLoad, Throttle

_LEAST_TIME_SHARE = 0.05
_LOADED_CORES = 0.5
_LEAST_WAITING_CORES, _LEAST_WAIT_SHARE = 0.3, 0.2  # a healthy llama-server waits under 0.1 s a second
_LEAST_FAULTS_PER_S, _LEAST_PAGED_BYTES_PER_S, _LEAST_STALL_SHARE = 10, 1e6, 0.1
_LEAST_SAMPLES = 2


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def host_view(window: Sequence[tuple[float, HostReading]], pids: Collection[int]) -> DeviceView:
    """`window` holds (time, reading), oldest first."""
    readings = [reading for _, reading in window]
    servers = [[load for load in reading.servers if load.pid in pids] for reading in readings]
    latest, load = readings[-1], _load(window, servers)
    throttles = [_thermal(readings), _quota(load), _cpu_wait(load, servers), _paging(load, readings, servers)]
    readable = any(value is not None for value in (latest.thermal_share, load.waiting_cores, load.swap_in_bytes_per_s))
    why_not = "needs a second reading" if len(window) < 2 else "this system does not report it"
    return DeviceView(
        key="host",
        name=latest.name,
        kind="cpu",
        busy_share=latest.busy_share,
        mean_busy_share=mean(reading.busy_share for reading in readings),
        memory_used_bytes=latest.memory_used_bytes,
        memory_total_bytes=latest.memory_total_bytes,
        clock_hz=latest.clock_hz,
        max_clock_hz=latest.max_clock_hz,
        temperature_c=latest.temperature_c,
        temperature_margin_c=latest.temperature_margin_c,
        ceiling_bytes_per_s=latest.ceiling_bytes_per_s,
        ceiling_source=latest.ceiling_source,
        hardware_class="CPU",
        throttling=worst_first(filter(None, throttles)) if readable or any(throttles) else None,
        throttling_missing=None if readable or any(throttles) else why_not,
        details=_details(load, latest, settled=len(window) > 1),
        server_memory_bytes=load.resident_bytes,
        host_load=load,
    )


def _total(loads: Sequence[ProcessLoad], figure: Callable[[ProcessLoad], float | None]) -> float | None:
    known = [value for load in loads if (value := figure(load)) is not None]
    return sum(known) if known else None


def _other_cores(readings: Sequence[HostReading], own_cores: Sequence[float | None]) -> float | None:
    return mean(
        max(reading.busy_share * reading.cores - own, 0.0)
        for reading, own in zip(readings, own_cores, strict=True)
        if reading.busy_share is not None and own is not None
    )


def _load(window: Sequence[tuple[float, HostReading]], servers: Sequence[Sequence[ProcessLoad]]) -> HostLoad:
    readings = [reading for _, reading in window]
    latest, span_s = readings[-1], window[-1][0] - window[0][0]
    busy = [_total(loads, lambda load: load.busy_cores) for loads in servers]
    first, last = (_total(loads, lambda load: load.resident_bytes) for loads in (servers[0], servers[-1]))
    # The process that does the computing is the one whose limits matter.
    worker = max(servers[-1], key=lambda load: load.busy_cores or 0, default=ProcessLoad(0))
    return HostLoad(
        cores=latest.cores,
        physical_cores=latest.physical_cores,
        numa_nodes=latest.numa_nodes,
        allowed_cpus=worker.allowed_cpus,
        quota_cores=worker.quota_cores,
        quota_hit_share=mean(load.quota_hit_share for loads in servers for load in loads if load.pid == worker.pid),
        server_cores=mean(busy),
        other_cores=_other_cores(readings, busy),
        waiting_cores=mean(_total(loads, lambda load: load.waiting_cores) for loads in servers),
        resident_bytes=None if last is None else int(last),
        resident_growth_bytes_per_s=(last - (first or 0)) / span_s if last is not None and span_s > 0 else None,
        major_faults_per_s=mean(_total(loads, lambda load: load.major_faults_per_s) for loads in servers),
        swap_in_bytes_per_s=mean(reading.swap_in_bytes_per_s for reading in readings),
        reread_bytes_per_s=mean(reading.reread_bytes_per_s for reading in readings),
        memory_stall_share=mean(reading.memory_stall_share for reading in readings),
        busy_programs=next((each.busy_programs for each in reversed(readings) if each.busy_programs), ()),
    )


def _thermal(readings: Sequence[HostReading]) -> Throttle | None:
    loaded = [reading for reading in readings if (reading.busy_share or 0) * reading.cores >= _LOADED_CORES]
    share = sum(reading.thermal_share or 0 for reading in loaded) / max(
        sum(reading.thermal_share is not None for reading in readings), 1
    )
    if share < _LEAST_TIME_SHARE or len(loaded) < _LEAST_SAMPLES:
        return None
    clock_hz, max_hz = mean(reading.clock_hz for reading in loaded if reading.thermal_share), readings[-1].max_clock_hz
    return Throttle(
        "thermal", "thermal", "warning", share, max(1 - clock_hz / max_hz, 0) if clock_hz and max_hz else None
    )


def _quota(load: HostLoad) -> Throttle | None:
    share, quota = load.quota_hit_share, load.quota_cores
    # An idle server loses nothing when its neighbours in the group use up the quota.
    if share is None or quota is None or share < _LEAST_TIME_SHARE or (load.server_cores or 0) < quota / 10:
        return None
    return Throttle("cpu_quota", f"CPU quota of {quota:.3g}", "warning", share)


def _cpu_wait(load: HostLoad, servers: Sequence[Sequence[ProcessLoad]]) -> Throttle | None:
    waiting = load.waiting_cores or 0
    seen = sum((_total(loads, lambda one: one.waiting_cores) or 0) >= _LEAST_WAITING_CORES for loads in servers)
    if waiting < _LEAST_WAITING_CORES or seen < _LEAST_SAMPLES:
        return None
    share = waiting / (waiting + (load.server_cores or 0))
    return Throttle("cpu_wait", "waiting for a core", "warning", share) if share >= _LEAST_WAIT_SHARE else None


def _paging(
    load: HostLoad, readings: Sequence[HostReading], servers: Sequence[Sequence[ProcessLoad]]
) -> Throttle | None:
    """Mapped weights that do not fit are read again and again with no swap in use, so both kinds of reading count."""

    def suffers(reading: HostReading, loads: Sequence[ProcessLoad]) -> bool:
        if (reading.swap_in_bytes_per_s or 0) + (reading.reread_bytes_per_s or 0) < _LEAST_PAGED_BYTES_PER_S:
            return False
        faults = _total(loads, lambda one: one.major_faults_per_s)
        if faults is None:
            return (reading.memory_stall_share or 0) >= _LEAST_STALL_SHARE
        return faults >= _LEAST_FAULTS_PER_S

    paged = (load.swap_in_bytes_per_s or 0) + (load.reread_bytes_per_s or 0)
    loading = (load.resident_growth_bytes_per_s or 0) > paged / 2  # what it reads, it keeps
    if loading or sum(map(suffers, readings, servers)) < _LEAST_SAMPLES:
        return None
    swapping = (load.swap_in_bytes_per_s or 0) > paged / 2
    return Throttle("paging", "swapping" if swapping else "rereading from disk", "warning", load.memory_stall_share)


def _details(load: HostLoad, latest: HostReading, settled: bool) -> tuple[tuple[str, str], ...]:
    cores = f"{load.cores}"
    if load.physical_cores and load.physical_cores != load.cores:
        cores = f"{load.physical_cores} ({load.cores} threads)"
    if load.numa_nodes and load.numa_nodes > 1:
        cores += f" on {load.numa_nodes} NUMA nodes"
    details = [("cores", cores)]
    if load.server_cores is not None:
        details.append(("busy cores", f"server {load.server_cores:.1f}, others {numbers.number(load.other_cores)}"))
    if load.busy_programs:
        details.append(("others", ", ".join(f"{each.name} {each.busy_cores:.1f}" for each in load.busy_programs)))
    if load.waiting_cores is not None:
        details.append(("run-queue wait", f"{load.waiting_cores:.2f} s per second"))
    if load.allowed_cpus and load.allowed_cpus < load.cores:
        details.append(("affinity", f"{load.allowed_cpus} of {load.cores} CPUs"))
    if load.quota_cores is not None:
        details.append(("CPU quota", f"{load.quota_cores:.3g} cores, hit {numbers.percent(load.quota_hit_share)}"))
    if load.resident_bytes is not None:
        details.append(("server holds", f"{numbers.gibibytes(load.resident_bytes)} GiB"))
    if load.swap_in_bytes_per_s is not None:
        swap, reread = numbers.size(load.swap_in_bytes_per_s), numbers.size(load.reread_bytes_per_s)
        details.append(("paging", f"swap {swap}/s, reread {reread}/s"))
    if settled and latest.thermal_share is None:
        details.append(("thermal throttling", f"{numbers.DASH} this CPU does not report it"))
    return tuple(details)
