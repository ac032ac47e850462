"""The recent hardware readings of one target, and the view of them at a given time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.device import device_view, measured_bytes_per_s
from phasetop.monitor.hardware.host import host_view
from phasetop.monitor.hardware.placement import Basis, Placement, serving_devices
from phasetop.monitor.hardware.throttling import runs_freely
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView

__all__ = ["HardwareHistory", "Placement"]

_LEAST_READINGS = 3  # a verdict needs several, however short the window
_STALE_INTERVALS, _LEAST_STALE_S = 3, 3.0
_START_GRACE_S = 5.0  # without persistence mode, the NVIDIA driver takes seconds to start


@dataclass(slots=True)
class _Source:
    name: str
    heard_at_s: float
    readings: deque[HardwareReading] = field(default_factory=deque)  # the last with data, and the window before it
    latest: HardwareReading | None = None

    @property
    def remote(self) -> bool:
        return self.latest.remote if self.latest else False


@dataclass(frozen=True, slots=True)
class _Device:
    source: _Source
    readings: list[DeviceReading]
    latest: DeviceReading  # with an index that no other source's device has
    seen_at_s: float
    missing: bool  # from its source's latest reading


class HardwareHistory:
    def __init__(self, window_s: float, interval_s: float) -> None:
        self._window_s = window_s
        self._stale_after_s = max(_STALE_INTERVALS * interval_s, _LEAST_STALE_S)
        self._sources: dict[str, _Source] = {}
        self._last_seen: dict[tuple[str, str], tuple[float, DeviceReading]] = {}
        self._free_clock_hz: dict[str, float] = {}
        self._remote_names: set[str] = set()

    def expect(self, source_name: str, time_s: float, *, remote: bool = False) -> None:
        """Announce a source, so that it can be named if it never answers."""
        self._sources.setdefault(source_name, _Source(source_name, time_s))
        if remote:
            self._remote_names.add(source_name)

    def add(self, reading: HardwareReading) -> None:
        self.expect(reading.source, reading.time_s, remote=reading.remote)
        source = self._sources[reading.source]
        source.heard_at_s, source.latest = reading.time_s, reading
        readings = source.readings
        if readings and reading.time_s - readings[-1].time_s > max(self._window_s, self._stale_after_s):
            readings.clear()
        if reading.devices or reading.host:
            readings.append(reading)
        while len(readings) > _LEAST_READINGS and readings[0].time_s <= readings[-1].time_s - self._window_s:
            readings.popleft()
        if reading.problem is None:  # while a source is broken, the devices that it has lost stay listed
            self._last_seen = {key: seen for key, seen in self._last_seen.items() if key[0] != source.name}
        for device in reading.devices:
            self._last_seen[source.name, device.key] = (reading.time_s, device)
            if device.clock_hz and runs_freely(device):
                self._free_clock_hz[device.key] = max(self._free_clock_hz.get(device.key, 0), device.clock_hz)

    def view(self, now_s: float, placement: Placement) -> HardwareView:
        sources = [source for name, source in self._sources.items() if placement.local or name in self._remote_names]
        problems = [problem for source in sources if (problem := self._problem(source, now_s))]
        local = self._devices([source for source in sources if source.name not in self._remote_names])
        exported = self._devices([source for source in sources if source.name in self._remote_names])
        # An exporter on this very machine adds only its counter. Any other says that the server's GPUs are elsewhere.
        twins = {device.latest.key: device for device in exported}
        elsewhere = bool(exported) and not any(device.latest.key in twins for device in local)
        devices = exported if elsewhere else local
        serving, basis = _serving([device.latest for device in devices], placement, elsewhere)
        views = [self._device_view(device, twins.get(device.latest.key), now_s, placement) for device in devices]
        views = [_as_serving(view, basis, placement) if view.key in serving else view for view in views]
        host = self._host_view(sources, now_s, placement)
        if unknown := sorted(set(placement.gpus) - {device.latest.index for device in devices}):
            problems += [_no_such_gpu(unknown, devices, placement)] if self._settled(sources) else []
        if not serving:
            # With a GPU source broken or yet to answer, an absence of GPUs does not show that the CPU does the work.
            on_cpu = not problems and not placement.gpus and not placement.device and self._settled(sources)
            if host and on_cpu:
                host = _as_serving(host, basis, placement)
            elif placement.device or placement.bandwidth_bytes_per_s:
                views.append(_stand_in(placement))
        return HardwareView((*views, host) if host else tuple(views), tuple(problems))

    @staticmethod
    def _settled(sources: Sequence[_Source]) -> bool:
        return all(source.latest for source in sources)

    def _problem(self, source: _Source, now_s: float) -> str | None:
        silent_s = now_s - source.heard_at_s
        if silent_s <= (self._stale_after_s if source.latest else max(self._stale_after_s, _START_GRACE_S)):
            return source.latest.problem if source.latest else None
        step = "Check that it is running" if source.name in self._remote_names else "A call is blocked; check dmesg"
        return f"The {source.name} has not answered for {numbers.duration(silent_s)}. {step}."

    def _age_s(self, seen_at_s: float, now_s: float, missing: bool = False) -> float | None:
        return max(now_s - seen_at_s, 0.0) if missing or now_s - seen_at_s > self._stale_after_s else None

    def _devices(self, sources: Sequence[_Source]) -> list[_Device]:
        devices: list[_Device] = []
        for source in sources:
            # Each source counts from 0, so a second vendor's cards follow on from the first's.
            offset = max((device.latest.index + 1 for device in devices), default=0)
            seen = [entry for (name, _), entry in self._last_seen.items() if name == source.name]
            for seen_at_s, last in sorted(seen, key=lambda entry: entry[1].index):
                window = [one for reading in source.readings for one in reading.devices if one.key == last.key]
                latest = replace(last, index=last.index + offset) if offset else last
                devices.append(
                    _Device(source, [*window[:-1], latest], latest, seen_at_s, seen_at_s < source.heard_at_s)
                )
        return devices

    def _device_view(self, device: _Device, twin: _Device | None, now_s: float, placement: Placement) -> DeviceView:
        view = device_view(device.readings, self._free_clock_hz.get(device.latest.key), placement.pids)
        if (age_s := self._age_s(device.seen_at_s, now_s, device.missing)) is not None:
            return _as_stale(view, age_s)
        if view.measured_bytes_per_s is not None:
            return replace(view, measured_source="DCGM" if device.source.remote else "GPM")
        if twin and self._age_s(twin.seen_at_s, now_s, twin.missing) is None and not device.latest.partitions:
            measured = measured_bytes_per_s(twin.readings)
            return replace(view, measured_bytes_per_s=measured, measured_source=None if measured is None else "DCGM")
        return view

    def _host_view(self, sources: Sequence[_Source], now_s: float, placement: Placement) -> DeviceView | None:
        for source in sources:
            if window := [(reading.time_s, reading.host) for reading in source.readings if reading.host]:
                view, age_s = host_view(window, placement.pids), self._age_s(window[-1][0], now_s)
                return view if age_s is None else _as_stale(view, age_s)
        return None


def _serving(devices: list[DeviceReading], placement: Placement, elsewhere: bool) -> tuple[set[str], Basis]:
    serving, basis = serving_devices(devices, placement)
    if not serving and not placement.gpus:
        if elsewhere:
            serving = devices
        elif placement.device:
            serving, basis = [device for device in devices if placement.device.name.startswith(device.name)][:1], "user"
    return {device.key for device in serving}, basis


def _as_serving(view: DeviceView, basis: Basis, placement: Placement) -> DeviceView:
    view = replace(view, serving=True, serving_basis=basis)
    if spec := placement.device:
        view = replace(
            view,
            ceiling_bytes_per_s=spec.ceiling_bytes_per_s,
            ceiling_source="--device",
            peak_flops_per_s=spec.peak_flops_per_s,
            hardware_class=spec.hardware_class,
        )
    if placement.bandwidth_bytes_per_s:
        view = replace(view, ceiling_bytes_per_s=placement.bandwidth_bytes_per_s, ceiling_source="--bandwidth")
    return view


def _as_stale(view: DeviceView, age_s: float) -> DeviceView:
    """Old figures can be shown dimmed, but must not pass for a verdict or a measurement of the present."""
    why = f"no reading for {numbers.duration(age_s)}"
    return replace(view, age_s=age_s, measured_bytes_per_s=None, throttling=None, throttling_missing=why)


def _stand_in(placement: Placement) -> DeviceView:
    spec = placement.device
    view = DeviceView(
        key="given",
        name=spec.name if spec else "unnamed device",
        kind="gpu",
        memory_total_bytes=spec.memory_bytes if spec else None,
        throttling_missing="the device is not read; run on its machine, or give --dcgm",
    )
    return _as_serving(view, "user", placement)


def _no_such_gpu(unknown: Sequence[int], devices: Sequence[_Device], placement: Placement) -> str:
    asked = ", ".join(map(str, unknown))
    if devices:
        return f"There is no GPU {asked}. --gpu takes {', '.join(str(device.latest.index) for device in devices)}."
    if placement.local:
        return f"There is no GPU {asked}: none can be read on this machine. Leave out --gpu."
    return f"GPU {asked} cannot be read, as the server is not on this machine. Give --dcgm URL, or --local if it is."
