"""The recent hardware readings of one target, and the view of them at a given time."""

import math
from collections import deque
from collections.abc import Sequence

from msgspec import Struct, field

from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading, UnreadGpu
from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.device import device_view, measured_bytes_per_s
from phasetop.monitor.hardware.host import host_view
from phasetop.monitor.hardware.placement import Basis, Placement, serving_devices
from phasetop.monitor.hardware.throttling import runs_freely
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView

__all__ = ["HardwareHistory", "Placement"]

_LEAST_READINGS = 3  # a verdict needs several, however short the window
_STALE_INTERVALS, _LEAST_STALE_S = 3, 3.0
_AT_WORK = 0.3  # of a device's time
_COMPUTING_CORES = 1.8  # more than the thread that waits for a GPU
_START_GRACE_S = 5.0  # without persistence mode, the NVIDIA driver takes seconds to start


class _Source(Struct):
    name: str
    heard_at_s: float
    readings: deque[HardwareReading] = field(default_factory=deque)  # the last with data, and the window before it
    latest: HardwareReading | None = None
    excused_s: float = -math.inf

    @property
    def remote(self) -> bool:
        return self.latest.remote if self.latest else False


class _Device(Struct, frozen=True):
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
        self._viewed_s: float | None = None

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
        self._excuse_own_pause(now_s)
        sources = [source for name, source in self._sources.items() if placement.local or name in self._remote_names]
        problems = [problem for source in sources if (problem := self._problem(source, now_s))]
        devices, views, basis = self._accelerators(sources, now_s, placement)
        host = self._host_view(sources, now_s, placement)
        if _settled(sources):
            problems += _unknown_gpus(devices, placement)
        if any(view.serving for view in views):
            return HardwareView((*views, host) if host else tuple(views), tuple(problems))
        unread = tuple(gpu for source in sources if source.latest for gpu in source.latest.unread)
        if host and not problems and _cpu_must_serve(host, sources, unread, placement):
            host = _as_serving(host, basis, placement)
        elif placement.device or placement.bandwidth_bytes_per_s:
            views.append(_stand_in(placement))
        elif not problems:
            problems = [f"{gpu.why} {gpu.fix}" for gpu in unread[:1]]
        return HardwareView((*views, host) if host else tuple(views), tuple(problems), unread)

    def _excuse_own_pause(self, now_s: float) -> None:
        """While phasetop was stopped or suspended it asked nothing, so no source was late."""
        if self._viewed_s is not None and now_s - self._viewed_s > self._stale_after_s:
            for source in self._sources.values():
                source.excused_s = now_s
        self._viewed_s = now_s

    def _accelerators(
        self, sources: Sequence[_Source], now_s: float, placement: Placement
    ) -> tuple[list[_Device], list[DeviceView], Basis]:
        local = self._devices([source for source in sources if source.name not in self._remote_names])
        exported = self._devices([source for source in sources if source.name in self._remote_names])
        # An exporter on this very machine adds only its counter. Any other says that the server's GPUs are elsewhere.
        twins = {device.latest.key: device for device in exported}
        elsewhere = bool(exported) and not any(device.latest.key in twins for device in local)
        devices = exported if elsewhere else local
        if not devices:
            return [], [], "user" if placement.gpus else "guess"
        views = [self._device_view(device, twins.get(device.latest.key), now_s, placement) for device in devices]
        busy = frozenset(view.key for view in views if (view.mean_busy_share or 0.0) >= _AT_WORK)
        placement = replace(placement, busy_keys=busy, visible_gpus=_visible_gpus(sources, placement))
        serving, basis = _serving([device.latest for device in devices], placement, elsewhere)
        return devices, [_as_serving(view, basis, placement) if view.key in serving else view for view in views], basis

    def _problem(self, source: _Source, now_s: float) -> str | None:
        silent_s = now_s - max(source.heard_at_s, source.excused_s)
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


def _cpu_must_serve(
    host: DeviceView, sources: Sequence[_Source], unread: Sequence[UnreadGpu], placement: Placement
) -> bool:
    """With a GPU source yet to answer, or a GPU that cannot be read, an idle set of GPUs does not show that."""
    is_told_otherwise = placement.gpus or placement.device
    return not is_told_otherwise and _settled(sources) and not any(_may_serve_unseen(gpu, host) for gpu in unread)


def _settled(sources: Sequence[_Source]) -> bool:
    return all(source.latest for source in sources)


def _may_serve_unseen(gpu: UnreadGpu, host: DeviceView) -> bool:
    """Nearly every PC has a display chip, so busy cores are enough to say that the model is not on that."""
    computes = host.host_load is not None and (host.host_load.server_cores or 0.0) >= _COMPUTING_CORES
    return gpu.cause == "no_reader" and not (gpu.integrated and computes)


def _visible_gpus(sources: Sequence[_Source], placement: Placement) -> tuple[str, ...] | None:
    hosts = (source.latest.host for source in sources if source.latest and source.latest.host)
    lists = [load.visible_gpus for host in hosts for load in host.servers if load.pid in placement.pids]
    known = [names for names in lists if names is not None]
    return tuple(name for names in known for name in names) if known else None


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


def _unknown_gpus(devices: Sequence[_Device], placement: Placement) -> list[str]:
    unknown = sorted(set(placement.gpus) - {each.latest.index for each in devices})
    return [_no_such_gpu(unknown, devices, placement)] if unknown else []


def _no_such_gpu(unknown: Sequence[int], devices: Sequence[_Device], placement: Placement) -> str:
    asked = ", ".join(map(str, unknown))
    if devices:
        return f"There is no GPU {asked}. --gpu takes {', '.join(str(device.latest.index) for device in devices)}."
    if placement.local:
        return f"There is no GPU {asked}: none can be read on this machine. Leave out --gpu."
    return f"GPU {asked} cannot be read, as the server is not on this machine. Give --dcgm URL, or --local if it is."
