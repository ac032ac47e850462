"""Everything that NVML says about one card."""

import re
from typing import Any

import psutil
from msgspec import Struct

from phasetop.collectors.hardware.counters import Rates, difference, scaled, time_shares
from phasetop.collectors.hardware.nvidia_gpm import DramMeter
from phasetop.collectors.hardware.nvidia_mig import MigInstances
from phasetop.collectors.hardware.nvidia_reasons import reasons_in
from phasetop.collectors.hardware.nvml_calls import NOT_SUPPORTED, Calls
from phasetop.collectors.hardware.table import TABLE_SOURCE, Row, row_for_name
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceProcess, DeviceReading, PcieLink

_SLOW_EVERY_S = 5.0  # a process list takes milliseconds and holds the driver's lock
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_SLOWDOWN_THRESHOLD, _MAX_OPERATING_THRESHOLD, _TARGET_THRESHOLD = 1, 3, 5
_LAPTOP = re.compile(r"Laptop|Max-Q|Mobile|\bMX ?\d")
_BATTERY = 1
_NO_INSTANCE = 0xFFFFFFFF
_MEMORY_TEMPERATURE_FIELD = 82
# Nanoseconds spent slowed. Before driver 580.82 the last three ids mean something else.
_TIMER_FIELDS = {74: "power_cap", 269: "thermal", 270: "hardware_thermal", 271: "power_brake"}
_TIMER_FIELDS_FROM = (580, 82)
_VIOLATION_POLICIES = {"power_cap": 0, "thermal": 1}
_LEAST_HBM_BUS_BITS = 1024
_NO_REASONS = "this GPU's driver does not report it"


class _Memory(Struct, frozen=True):
    used_bytes: int | None = None
    total_bytes: int | None = None
    is_shared: bool = False


class NvidiaCard:
    def __init__(self, calls: Calls, index: int, driver: tuple[int, ...], gpu_counters: bool) -> None:
        self._calls, self._index = calls, index
        self._has_timer_fields = driver >= _TIMER_FIELDS_FROM
        self._key = plain_text(calls.get("UUID") or f"nvidia-{index}")
        self._timers = Rates()
        self._mig = MigInstances(calls, gpu_counters)
        self._meter = DramMeter(calls) if gpu_counters else None
        self._highest_memory_mhz = 0
        self._slow_due_s = float("-inf")
        self._name = ""
        self._row: Row | None = None
        self._processes: tuple[DeviceProcess, ...] | None = None
        self._on_battery: bool | None = None

    def read(self, time_s: float) -> DeviceReading:
        """Raises GpuGone."""
        calls = self._calls
        if time_s >= self._slow_due_s:
            self._slow_due_s = time_s + _SLOW_EVERY_S
            self._refresh()
        memory, spec = self._read_memory(), self._row.spec if self._row else None
        busy = calls.get("UtilizationRates")
        memory_mhz = calls.get("ClockInfo", _MEMORY_CLOCK)
        # An overclock does not show in the maximum that the driver reports.
        self._highest_memory_mhz = max(self._highest_memory_mhz, memory_mhz or 0)
        rated_mhz = calls.constant("MaxClockInfo", _MEMORY_CLOCK)
        max_memory_mhz = max(rated_mhz, self._highest_memory_mhz) if rated_mhz else None
        ceiling, ceiling_source = self._ceiling(max_memory_mhz)
        temperature_c = calls.first(("TemperatureV", 0), ("Temperature", 0))
        fields = calls.fields((_MEMORY_TEMPERATURE_FIELD, *(_TIMER_FIELDS if self._has_timer_fields else ())))
        reasons = reasons_in(calls.first(("CurrentClocksEventReasons",), ("CurrentClocksThrottleReasons",)))
        limits = calls.constant("PowerManagementLimitConstraints")
        return DeviceReading(
            key=self._key,
            index=self._index,
            name=self._name,
            busy_share=_share(busy.gpu) if busy else None,
            # On shared memory the driver answers, but always with 0.
            memory_busy_share=_share(busy.memory) if busy and not memory.is_shared else None,
            memory_used_bytes=memory.used_bytes,
            memory_total_bytes=memory.total_bytes,
            memory_is_shared=memory.is_shared,
            clock_hz=scaled(calls.get("ClockInfo", _SM_CLOCK), 1e6),
            max_clock_hz=scaled(calls.constant("MaxClockInfo", _SM_CLOCK) or None, 1e6),
            memory_clock_hz=scaled(memory_mhz or None, 1e6),
            max_memory_clock_hz=scaled(max_memory_mhz, 1e6),
            power_watts=_watts(calls.get("PowerUsage")),
            power_limit_watts=_watts(calls.first(("EnforcedPowerLimit",), ("PowerManagementLimit",))),
            default_power_limit_watts=_watts(calls.constant("PowerManagementDefaultLimit")),
            max_power_limit_watts=_watts(limits[1]) if limits else None,
            on_battery=self._on_battery,
            is_laptop=bool(_LAPTOP.search(self._name)),
            built_for_models=memory.is_shared,
            target_temperature_c=self._threshold_c(_TARGET_THRESHOLD),
            temperature_c=temperature_c,
            temperature_margin_c=self._margin_c(temperature_c),
            memory_temperature_c=fields.get(_MEMORY_TEMPERATURE_FIELD) or None,
            ceiling_bytes_per_s=ceiling,
            ceiling_source=ceiling_source,
            peak_flops_per_s=spec.peak_flops_per_s if spec else None,
            hardware_class=spec.hardware_class if spec else self._class_by_bus(memory),
            slowdown_reasons=reasons,
            slowdown_shares=time_shares(self._timers.update(time_s, self._slowed_seconds(fields))),
            slowdown_missing=_NO_REASONS if reasons is None else None,
            dram_share=self._meter.read(time_s) if self._meter and not self._mig.enabled else None,
            link=None if memory.is_shared else self._link(),  # a GB10 has no PCIe link, and reports gen 1 x1
            processes=self._processes,
            partitions=self._mig.read(time_s, memory.total_bytes or (spec.memory_bytes if spec else None)),
        )

    def close(self) -> None:
        self._mig.close()
        if self._meter:
            self._meter.close()

    def _refresh(self) -> None:
        self._mig.refresh()
        self._processes = self._read_processes()
        source = self._calls.get("PowerSource")
        self._on_battery = None if source is None else source == _BATTERY
        if self._row is None:
            self._name = plain_text(self._calls.constant("Name") or "", 80) or "NVIDIA GPU"
            self._row = row_for_name(self._name, self._read_memory().total_bytes)

    def _read_memory(self) -> _Memory:
        calls = self._calls
        # The first version of the call counts the driver's own reserve as used.
        versions = (("MemoryInfo", calls.nvml.nvmlMemory_v2), ("MemoryInfo",))
        memory = calls.first(*versions)
        has_none = memory.total == 0 if memory else any(calls.refusal(*call) == NOT_SUPPORTED for call in versions)
        if self._row.shared_memory if self._row else has_none and not self._mig.enabled:
            system = psutil.virtual_memory()
            return _Memory(system.total - system.available, system.total, is_shared=True)
        return _Memory(memory.used, memory.total) if memory and memory.total else _Memory()

    def _ceiling(self, max_memory_mhz: int | None) -> tuple[float | None, str | None]:
        bus_bits = self._calls.constant("MemoryBusWidth")
        if bus_bits and max_memory_mhz and not (self._row and self._row.shared_memory):
            # The driver reports half the data rate for every memory type.
            return bus_bits / 8 * max_memory_mhz * 2e6, f"{bus_bits} bit × {max_memory_mhz:,} MHz"
        return (self._row.spec.ceiling_bytes_per_s, TABLE_SOURCE) if self._row else (None, None)

    def _class_by_bus(self, memory: _Memory) -> str | None:
        bus_bits = self._calls.constant("MemoryBusWidth")
        if not bus_bits or memory.is_shared:
            return None
        return "NVIDIA HBM" if bus_bits >= _LEAST_HBM_BUS_BITS else "NVIDIA GDDR"

    def _margin_c(self, temperature_c: float | None) -> float | None:
        """A GeForce card lowers its clock to stay at its target, long before the limit that its margin counts to."""
        margin_c: float | None = self._calls.get("MarginTemperature")
        if margin_c is None:
            limit_c = self._threshold_c(_MAX_OPERATING_THRESHOLD) or self._threshold_c(_SLOWDOWN_THRESHOLD)
            margin_c = difference(limit_c, temperature_c)
        margins_c = (margin_c, difference(self._threshold_c(_TARGET_THRESHOLD), temperature_c))
        return min((each for each in margins_c if each is not None), default=None)

    def _threshold_c(self, which: int) -> float | None:
        # Cards that keep their thresholds on the margin scale answer with 0, or a negative number read unsigned.
        limit_c: float = self._calls.constant("TemperatureThreshold", which) or 0
        return limit_c if 40 < limit_c < 150 else None

    def _slowed_seconds(self, fields: dict[int, float]) -> dict[str, float | None]:
        if timers := {reason: fields[field] for field, reason in _TIMER_FIELDS.items() if field in fields}:
            return {reason: nanoseconds / 1e9 for reason, nanoseconds in timers.items()}
        statuses = {reason: self._calls.get("ViolationStatus", code) for reason, code in _VIOLATION_POLICIES.items()}
        return {reason: status.violationTime / 1e9 for reason, status in statuses.items() if status}

    def _link(self) -> PcieLink | None:
        calls = self._calls
        generation, width = calls.get("CurrPcieLinkGeneration"), calls.get("CurrPcieLinkWidth")
        if not (generation and width):
            return None
        return PcieLink(generation, width, calls.constant("MaxPcieLinkGeneration"), calls.constant("MaxPcieLinkWidth"))

    def _read_processes(self) -> tuple[DeviceProcess, ...] | None:
        calls = self._calls
        # Vulkan servers may be listed only as graphics. A process in both lists is taken from the later.
        lists = [
            (calls.get("GraphicsRunningProcesses"), False, None),
            (calls.get("ComputeRunningProcesses"), True, None),
            # Under MIG the card's own list needs privileges, and each instance's does not.
            *((instance.get("ComputeRunningProcesses"), True, number) for number, instance in self._mig.devices),
        ]
        if all(entries is None for entries, _, _ in lists):
            return None
        found = [_process(entry, computes, number) for entries, computes, number in lists for entry in entries or ()]
        # Windows lists every desktop program under both, and gives no memory for any.
        desktop = {each.pid for each in found if not each.computes and each.memory_bytes is None}
        return tuple({each.pid: each for each in found if not (each.computes and each.pid in desktop)}.values())


def _process(entry: Any, computes: bool, partition: int | None) -> DeviceProcess:
    try:
        name = plain_text(psutil.Process(entry.pid).name(), 40)
    except (psutil.Error, OSError, OverflowError, ValueError):
        name = None
    if partition is None and entry.gpuInstanceId != _NO_INSTANCE:
        partition = entry.gpuInstanceId
    return DeviceProcess(entry.pid, entry.usedGpuMemory, name, computes, partition)


def _share(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _watts(milliwatts: int | None) -> float | None:
    return milliwatts / 1000 if milliwatts else None
