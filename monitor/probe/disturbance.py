"""What else the server's machine was doing while a probe ran."""

from phasetop.monitor.snapshot.server import Snapshot

_FINDINGS = {
    "gpu_shared": "another program used the GPU",
    "throttled": "the hardware was throttled",
    "paging": "the machine was short of RAM",
}
_LEAST_CORES = 0.5
_LEAST_LOOKS, _LEAST_SHARE_OF_LOOKS = 3, 0.15  # a spell that long can spoil one run of three
# Of the machine's cores. A model on the CPU also shares the RAM's bandwidth with them.
_SHARE_ON_CPU, _SHARE_ON_GPU = 0.1, 0.5


class Disturbances:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}  # in order
        self._other_cores: list[float] = []
        self._harmless_cores = _LEAST_CORES
        self._busiest: str | None = None

    def add(self, snapshot: Snapshot) -> None:
        serious = (each.id for each in snapshot.findings if each.severity != "info")
        self._found |= dict.fromkeys(_FINDINGS[name] for name in serious if name in _FINDINGS)
        load = next((device.host_load for device in snapshot.hardware.devices if device.host_load), None)
        if load is not None and load.other_cores is not None:
            on_gpu = any(device.kind == "gpu" for device in snapshot.hardware.serving)
            self._harmless_cores = max(load.cores * (_SHARE_ON_GPU if on_gpu else _SHARE_ON_CPU), _LEAST_CORES)
            self._other_cores.append(load.other_cores)
            self._busiest = next((each.name for each in load.busy_programs), self._busiest)

    def listed(self) -> tuple[str, ...] | None:
        """None where the machine could not be seen."""
        if not self._other_cores:
            return tuple(self._found) or None
        busy = [cores for cores in self._other_cores if cores >= self._harmless_cores]
        if len(busy) < max(_LEAST_LOOKS, _LEAST_SHARE_OF_LOOKS * len(self._other_cores)):
            return tuple(self._found)
        who = f"{self._busiest} and others" if self._busiest else "other programs"
        return (f"{who} kept {sum(busy) / len(busy):.1f} cores busy", *self._found)
