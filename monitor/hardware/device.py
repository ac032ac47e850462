"""One accelerator over a window."""

from collections.abc import Collection, Iterator, Sequence

from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.host import mean
from phasetop.monitor.hardware.placement import held_bytes, is_display_chip, other_processes, serving_partitions
from phasetop.monitor.hardware.throttling import cap_is_lowered, is_loaded, judge_device, power_sensor_is_broken
from phasetop.monitor.snapshot.hardware import DeviceView

_MOST_PROCESSES_NAMED = 3


def device_view(readings: Sequence[DeviceReading], free_clock_hz: float | None, pids: Collection[int]) -> DeviceView:
    """`readings` are oldest first."""
    latest = readings[-1]
    throttling = judge_device(readings, free_clock_hz)
    loaded = [reading for reading in readings if is_loaded(reading)]
    links = [reading.link for reading in loaded if reading.link]
    others = [process for process in other_processes(latest, pids) if process.computes]
    view = DeviceView(
        key=latest.key,
        name=latest.name,
        kind="gpu",
        index=latest.index,
        busy_share=latest.busy_share,
        mean_busy_share=mean(reading.busy_share for reading in readings),
        memory_busy_share=mean(reading.memory_busy_share for reading in readings),
        memory_used_bytes=latest.memory_used_bytes,
        memory_total_bytes=latest.memory_total_bytes,
        memory_is_shared=latest.memory_is_shared,
        clock_hz=latest.clock_hz,
        max_clock_hz=latest.max_clock_hz,
        power_watts=None if power_sensor_is_broken(latest) else latest.power_watts,
        power_limit_watts=latest.power_limit_watts,
        temperature_c=latest.temperature_c,
        temperature_margin_c=latest.temperature_margin_c,
        ceiling_bytes_per_s=latest.ceiling_bytes_per_s,
        ceiling_source=latest.ceiling_source,
        peak_flops_per_s=latest.peak_flops_per_s,
        hardware_class=latest.hardware_class,
        measured_bytes_per_s=measured_bytes_per_s(readings),
        throttling=throttling,
        throttling_missing=(latest.slowdown_missing or "the driver does not report it") if throttling is None else None,
        server_memory_bytes=held_bytes(latest, pids),
        other_processes=tuple(sorted(others, key=lambda process: -(process.memory_bytes or 0))),
        spilled_bytes=latest.spilled_bytes,
        link_under_load=max(links, key=lambda link: (link.generation, link.width), default=None),
        processes_read=latest.processes is not None and not latest.lists_only_servers and bool(pids),
        raisable_power_limit_watts=_raisable_limit_watts(latest),
        on_battery=latest.on_battery,
        is_display_chip=is_display_chip(latest),
    )
    view = replace(view, details=tuple(_details(view, latest, loaded)))
    return _narrow_to_partitions(view, readings, pids) if latest.partitions else view


def measured_bytes_per_s(readings: Sequence[DeviceReading]) -> float | None:
    return _times(mean(reading.dram_share for reading in readings), readings[-1].ceiling_bytes_per_s)


def _raisable_limit_watts(reading: DeviceReading) -> float | None:
    """A lowered limit goes back to the stock one. A laptop's firmware sets its own."""
    if reading.is_laptop:
        return None
    highest = reading.default_power_limit_watts if cap_is_lowered(reading) else reading.max_power_limit_watts
    return highest if highest and highest > (reading.power_limit_watts or highest) else None


def _times(share: float | None, whole: float | None) -> float | None:
    return None if share is None or whole is None else share * whole


def _sum_if_known(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))


def _narrow_to_partitions(view: DeviceView, readings: Sequence[DeviceReading], pids: Collection[int]) -> DeviceView:
    """Under MIG the server has only its instances' memory and bandwidth. Clocks, power and heat stay the card's."""
    latest = readings[-1]
    own = serving_partitions(latest, pids)
    shares = {partition.id: partition.bandwidth_share for partition in own if partition.bandwidth_share}
    if not shares:
        note = ("MIG", f"{len(latest.partitions)} instances; the ceiling is the whole card's")
        source = view.ceiling_source and f"{view.ceiling_source}, whole MIG card"
        return replace(view, ceiling_source=source, details=(note, *view.details))
    share = min(sum(shares.values()), 1.0)
    traffic = [
        [
            shares[part.id] * part.dram_share
            for part in reading.partitions
            if part.id in shares and part.dram_share is not None
        ]
        for reading in readings
    ]
    eighths = f"{share * 8:.0f}/8"
    return replace(
        view,
        memory_used_bytes=_sum_if_known([partition.memory_used_bytes for partition in own]),
        memory_total_bytes=_sum_if_known([partition.memory_total_bytes for partition in own]),
        ceiling_bytes_per_s=_times(share, view.ceiling_bytes_per_s),
        ceiling_source=view.ceiling_source and f"MIG {eighths} of {view.ceiling_source}",
        peak_flops_per_s=None,  # compute is sliced apart from memory
        measured_bytes_per_s=_times(mean(sum(parts) for parts in traffic if parts), view.ceiling_bytes_per_s),
        other_processes=tuple(process for process in view.other_processes if process.partition in shares),
        details=(("MIG", f"instance {', '.join(map(str, shares))}: {eighths} of the card"), *view.details),
    )


def _details(view: DeviceView, latest: DeviceReading, loaded: Sequence[DeviceReading]) -> Iterator[tuple[str, str]]:
    if latest.asleep:
        yield "state", "powered down"
    if power_sensor_is_broken(latest):
        yield "power sensor", f"faulty: reads {numbers.number(latest.power_watts)} W"
    if view.server_memory_bytes is not None:
        yield "server holds", f"{numbers.gibibytes(view.server_memory_bytes)} GiB"
    if view.memory_busy_share is not None:
        yield "memory busy", f"{numbers.percent(view.memory_busy_share)} of the time"
    if latest.memory_clock_hz:
        yield "memory clock", _memory_clock(latest, loaded)
    if latest.memory_temperature_c is not None:
        yield "memory temperature", f"{latest.memory_temperature_c:.0f} °C"
    if latest.target_temperature_c is not None:
        yield "target temperature", f"{latest.target_temperature_c:.0f} °C"
    if cap_is_lowered(latest):
        yield "power cap", f"lowered from {numbers.number(latest.default_power_limit_watts)} W"
    if view.spilled_bytes is not None:
        yield "system RAM in use", f"{numbers.gibibytes(view.spilled_bytes)} GiB"
    if link := view.link_under_load:
        best = f" of gen {link.max_generation} ×{link.max_width}" if link.max_generation and link.max_width else ""
        yield "PCIe under load", f"gen {link.generation} ×{link.width}{best}"
    for process in view.other_processes[:_MOST_PROCESSES_NAMED]:
        yield f"process {process.pid}", f"{process.name}, {numbers.gibibytes(process.memory_bytes)} GiB"


def _memory_clock(latest: DeviceReading, loaded: Sequence[DeviceReading]) -> str:
    """GeForce cards compute a few percent below their rated memory clock, which is not throttling."""
    text = f"{(latest.memory_clock_hz or 0) / 1e6:,.0f} MHz"
    working_hz = max((reading.memory_clock_hz or 0 for reading in loaded), default=0)
    rated_hz, ceiling = latest.max_memory_clock_hz, latest.ceiling_bytes_per_s
    if ceiling and rated_hz and 0 < working_hz < rated_hz * 0.99:
        return f"{text}; allows {numbers.gigabytes(ceiling * working_hz / rated_hz)} GB/s"
    return text
