"""The NVIDIA GPUs of another machine, from its dcgm-exporter."""

import re
from collections.abc import Mapping

from msgspec import Struct, field

from phasetop.collectors.hardware.counters import Rates, difference, scaled, time_shares
from phasetop.collectors.hardware.kernel_files import to_int
from phasetop.collectors.hardware.nvidia_mig import bandwidth_share
from phasetop.collectors.hardware.nvidia_reasons import reasons_in
from phasetop.collectors.hardware.table import TABLE_SOURCE, row_for_name
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading, Partition, PcieLink
from phasetop.collectors.transport.exposition import ExpositionReader, NotMetrics, Scrape
from phasetop.collectors.transport.http import Endpoint, TransportError

_MOST_GPUS = 64
_MIB = 1 << 20
_ADD_REASONS = "add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to the exporter's counters"
_NS = 2.0**62

# Our name: the least and greatest believable value, then DCGM's names for it. DCGM marks a blank with a huge number.
_FIELDS: dict[str, tuple[float, float, tuple[str, ...]]] = {
    "busy": (0, 100, ("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO")),
    "engine_share": (0, 1, ("PROF_GR_ENGINE_ACTIVE",)),
    "memory_busy": (0, 100, ("DEV_MEM_COPY_UTIL",)),
    "dram_share": (0, 1, ("PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO")),
    "used_mib": (0, 1e7, ("DEV_FB_USED",)),
    "free_mib": (0, 1e7, ("DEV_FB_FREE",)),
    "reserved_mib": (0, 1e7, ("DEV_FB_RESERVED",)),
    "clock_mhz": (0, 1e5, ("DEV_SM_CLOCK",)),
    "max_clock_mhz": (1, 1e5, ("DEV_MAX_SM_CLOCK",)),
    "memory_mhz": (1, 1e5, ("DEV_MEM_CLOCK",)),
    "max_memory_mhz": (1, 1e5, ("DEV_MAX_MEM_CLOCK",)),
    "watts": (0.1, 1e4, ("DEV_POWER_USAGE", "DEV_BOARD_POWER_WATTS")),
    "limit_watts": (1, 1e4, ("DEV_ENFORCED_POWER_LIMIT", "DEV_POWER_MGMT_LIMIT")),
    "default_limit_watts": (1, 1e4, ("DEV_POWER_MGMT_LIMIT_DEF",)),
    "energy": (0, _NS, ("DEV_TOTAL_ENERGY_CONSUMPTION",)),  # read only to notice a refresh
    "temperature": (1, 200, ("DEV_GPU_TEMP", "DEV_GPU_TEMP_CELSIUS")),
    "memory_temperature": (1, 200, ("DEV_MEMORY_TEMP", "DEV_MEMORY_TEMP_CELSIUS")),
    "margin": (-100, 200, ("DEV_GPU_TEMP_LIMIT",)),
    "max_temperature": (40, 200, ("DEV_GPU_MAX_OP_TEMP",)),
    "link_generation": (1, 16, ("DEV_PCIE_LINK_GEN",)),
    "link_width": (1, 32, ("DEV_PCIE_LINK_WIDTH",)),
    "reasons": (0, 1 << 30, ("DEV_CLOCKS_EVENT_REASONS", "DEV_CLOCK_THROTTLE_REASONS")),
    "power_cap": (0, _NS, ("DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP_NS", "DEV_POWER_VIOLATION")),
    "thermal": (0, _NS, ("DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS", "DEV_THERMAL_VIOLATION")),
    "hardware_thermal": (0, _NS, ("DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS",)),
    "power_brake": (0, _NS, ("DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS",)),
}
_TIMERS = ("power_cap", "thermal", "hardware_thermal", "power_brake")
_WANTED = frozenset(f"DCGM_FI_{name}" for _, _, names in _FIELDS.values() for name in names)

Values = dict[str, float]


class _Gpu(Struct):
    labels: Mapping[str, str]
    values: Values = field(default_factory=dict)
    instances: dict[int, tuple[str, Values]] = field(default_factory=dict)  # MIG id: its profile and its own values


class _Timers:
    """The exporter repeats its values until its next refresh, 30 s by default, so rates run from change to change."""

    def __init__(self, values: Values) -> None:
        self._values, self._rates = values, Rates()
        self._shares: tuple[tuple[str, float], ...] = ()

    def shares(self, time_s: float, values: Values) -> tuple[tuple[str, float], ...]:
        if values != self._values:
            self._values = values
            seconds = {name: scaled(values.get(name), 1e-9) for name in _TIMERS}
            self._shares = time_shares(self._rates.update(time_s, seconds))
        return self._shares


class DcgmSource:
    name = "DCGM exporter"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._reader = ExpositionReader(_WANTED.__contains__)
        self._timers: dict[str, _Timers] = {}

    def read(self, time_s: float) -> HardwareReading:
        try:
            reply = self._endpoint.get("/metrics")
            if reply.status != 200:
                return self._broken(time_s, f"answered with HTTP {reply.status}")
            gpus = _group(self._reader.read(reply.text))
        except TransportError as error:
            return HardwareReading(self.name, time_s, problem=f"DCGM exporter: {error}", remote=True)
        except NotMetrics as error:
            return self._broken(time_s, f"sent a reply that {error}")
        if not gpus:
            return self._broken(time_s, "has no DCGM metrics")
        self._timers = {key: self._timers.get(key) or _Timers(gpu.values) for key, gpu in gpus.items()}
        devices = [_device(key, gpu, self._timers[key].shares(time_s, gpu.values)) for key, gpu in gpus.items()]
        return HardwareReading(self.name, time_s, tuple(sorted(devices, key=lambda device: device.index)), remote=True)

    def _broken(self, time_s: float, what: str) -> HardwareReading:
        problem = f"{self._endpoint.address.label} {what}. Point --dcgm at dcgm-exporter, usually on port 9400."
        return HardwareReading(self.name, time_s, problem=problem, remote=True)


def _group(scrape: Scrape) -> dict[str, _Gpu]:
    """A GPU that several pods share has each series once for each pod, so the first is taken and none are added."""
    gpus: dict[str, _Gpu] = {}
    for ours, (least, greatest, names) in _FIELDS.items():
        for labels, value in (series for name in names for series in scrape.series(f"DCGM_FI_{name}")):
            key = plain_text(labels.get("UUID") or labels.get("uuid") or f"dcgm-{labels.get('gpu', '0')}", 80)
            if not least <= value <= greatest or (key not in gpus and len(gpus) >= _MOST_GPUS):
                continue
            gpu = gpus.setdefault(key, _Gpu(labels))
            gpu.values.setdefault(ours, value)
            if (instance := to_int(labels.get("GPU_I_ID", ""))) is not None and len(gpu.instances) < _MOST_GPUS:
                gpu.instances.setdefault(instance, (labels.get("GPU_I_PROFILE", ""), {}))[1].setdefault(ours, value)
    return gpus


def _device(key: str, gpu: _Gpu, shares: tuple[tuple[str, float], ...]) -> DeviceReading:
    value, whole = gpu.values.get, not gpu.instances
    name = plain_text(gpu.labels.get("modelName", ""), 80) or "NVIDIA GPU"
    used_bytes, total_bytes = _memory(gpu.values) if whole else (None, None)
    row = row_for_name(name, total_bytes)
    spec = row.spec if row else None
    reasons = reasons_in(int(gpu.values["reasons"]) if "reasons" in gpu.values else None)
    has_timers = any(timer in gpu.values for timer in _TIMERS)
    generation, width = value("link_generation"), value("link_width")
    shared = bool(row and row.shared_memory)
    return DeviceReading(
        key=key,
        index=to_int(gpu.labels.get("gpu", "")) or 0,
        name=name,
        busy_share=_busy_share(gpu.values) if whole else None,
        memory_busy_share=scaled(value("memory_busy"), 0.01) if whole and not shared else None,
        memory_used_bytes=used_bytes,
        memory_total_bytes=total_bytes,
        memory_is_shared=shared,
        clock_hz=scaled(value("clock_mhz"), 1e6),
        max_clock_hz=scaled(value("max_clock_mhz"), 1e6),
        memory_clock_hz=scaled(value("memory_mhz"), 1e6),
        max_memory_clock_hz=scaled(value("max_memory_mhz"), 1e6),
        power_watts=value("watts"),
        power_limit_watts=value("limit_watts"),
        default_power_limit_watts=value("default_limit_watts"),
        temperature_c=value("temperature"),
        temperature_margin_c=value("margin", difference(value("max_temperature"), value("temperature"))),
        memory_temperature_c=value("memory_temperature"),
        ceiling_bytes_per_s=spec.ceiling_bytes_per_s if spec else None,
        ceiling_source=TABLE_SOURCE if spec else None,
        peak_flops_per_s=spec.peak_flops_per_s if spec else None,
        hardware_class=spec.hardware_class if spec else None,
        slowdown_reasons=reasons,
        slowdown_shares=shares,
        slowdown_missing=None if reasons is not None else "needs two refreshes of DCGM" if has_timers else _ADD_REASONS,
        dram_share=value("dram_share") if whole else None,
        link=PcieLink(int(generation), int(width)) if generation and width and not shared else None,
        partitions=tuple(
            _partition(number, profile, values, spec.memory_bytes if spec else None)
            for number, (profile, values) in sorted(gpu.instances.items())
        ),
    )


def _busy_share(values: Values) -> float | None:
    if (busy := values.get("busy")) is None:
        return values.get("engine_share")
    # The field was renamed "..._RATIO" while keeping whole percents; a true fraction is taken as one.
    return busy if 0 < busy < 1 else busy / 100


def _memory(values: Values) -> tuple[int | None, int | None]:
    used, free = values.get("used_mib"), values.get("free_mib")
    if used is None or free is None or not used + free:
        return (int(used * _MIB) if used else None), None
    return int(used * _MIB), int((used + free + values.get("reserved_mib", 0)) * _MIB)


def _partition(number: int, profile: str, values: Values, card_bytes: int | None) -> Partition:
    used_bytes, total_bytes = _memory(values)
    named = re.search(r"\.(\d{1,4})gb", profile)  # such as "3g.40gb"
    share = bandwidth_share(total_bytes or (int(named[1]) << 30 if named else None), card_bytes)
    return Partition(number, share, used_bytes, total_bytes, values.get("dram_share"))
