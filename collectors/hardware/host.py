"""The CPU and RAM of this machine, and what the watched servers get from them."""

import mmap
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import psutil

from phasetop.collectors.hardware.busy_programs import BusyPrograms
from phasetop.collectors.hardware.counters import Rates, scaled
from phasetop.collectors.hardware.cpu import CpuSensors, cpu_name
from phasetop.collectors.hardware.kernel_files import list_folder, read_bytes
from phasetop.collectors.hardware.memory_modules import rated_bandwidth
from phasetop.collectors.hardware.process_load import PortableWatch, ProcessWatch
from phasetop.collectors.hardware.ram_speed import remembered_speed
from phasetop.collectors.readings.hardware import HardwareReading, HostReading, ProcessLoad

_CEILING_EVERY_S = 10.0  # so that a measurement made in another terminal shows up
_CONTENDED_CORES = 0.3  # that the servers wait for
_SWAPPED_IN = re.compile(rb"\npswpin (\d+)")
_REREAD = re.compile(rb"\nworkingset_refault(?:_file)? (\d+)")
_STALLED_US = re.compile(rb"some .*total=(\d+)")


class HostSource:
    name = "host"

    def __init__(self, server_pids: Callable[[], frozenset[int]], root: Path = Path("/")) -> None:
        self._server_pids, self._root = server_pids, root
        self._rates = Rates()
        self._watches: dict[int, ProcessWatch | PortableWatch] = {}
        self._busy_programs = BusyPrograms()
        self._ceiling: tuple[float, str] | None = None
        self._ceiling_due_s = float("-inf")

    def read(self, time_s: float) -> HardwareReading:
        if time_s >= self._ceiling_due_s:
            self._ceiling_due_s = time_s + _CEILING_EVERY_S
            measured = remembered_speed()
            self._ceiling = (measured, "measured RAM read") if measured else self._rated_bandwidth
        rates = self._rates.update(time_s, self._counters())
        busy, idle = rates.get("busy"), rates.get("idle")
        memory = psutil.virtual_memory()
        temperature_c, margin_c = self._sensors.temperature_and_margin()
        name, cores, physical_cores, numa_nodes = self._layout
        servers = self._servers(time_s)
        is_contended = sum(each.waiting_cores or 0.0 for each in servers) >= _CONTENDED_CORES
        host = HostReading(
            name=name,
            cores=cores,
            physical_cores=physical_cores,
            numa_nodes=numa_nodes,
            busy_share=busy / (busy + idle) if busy is not None and idle is not None and busy + idle else None,
            memory_used_bytes=memory.total - memory.available,
            memory_total_bytes=memory.total,
            clock_hz=self._sensors.clock_hz(),
            max_clock_hz=self._sensors.max_clock_hz,
            temperature_c=temperature_c,
            temperature_margin_c=margin_c,
            thermal_share=self._sensors.thermal_share(time_s),
            ceiling_bytes_per_s=self._ceiling[0] if self._ceiling else None,
            ceiling_source=self._ceiling[1] if self._ceiling else None,
            swap_in_bytes_per_s=scaled(rates.get("swapped_in"), mmap.PAGESIZE),
            reread_bytes_per_s=scaled(rates.get("reread"), mmap.PAGESIZE),
            memory_stall_share=scaled(rates.get("stalled_us"), 1e-6),
            servers=servers,
            busy_programs=self._busy_programs.read(time_s, self._watches.keys(), is_contended),
        )
        return HardwareReading(self.name, time_s, host=host)

    @cached_property
    def _sensors(self) -> CpuSensors:
        return CpuSensors(self._root)

    @cached_property
    def _rated_bandwidth(self) -> tuple[float, str] | None:
        return rated_bandwidth(self._root)

    @cached_property
    def _layout(self) -> tuple[str, int, int | None, int | None]:
        nodes = [name for name in list_folder(self._root / "sys/devices/system/node") if re.fullmatch(r"node\d+", name)]
        return cpu_name(self._root), psutil.cpu_count() or 1, psutil.cpu_count(logical=False), len(nodes) or None

    def _counters(self) -> dict[str, float | None]:
        times = psutil.cpu_times()._asdict()
        paging = read_bytes(f"{self._root}/proc/vmstat")
        return {
            "busy": sum(times.get(kind, 0.0) for kind in ("user", "nice", "system", "irq", "softirq", "steal")),
            "idle": times["idle"] + times.get("iowait", 0.0),
            "swapped_in": _find(_SWAPPED_IN, paging),
            "reread": _find(_REREAD, paging),
            "stalled_us": _find(_STALLED_US, read_bytes(f"{self._root}/proc/pressure/memory")),
        }

    def _servers(self, time_s: float) -> tuple[ProcessLoad, ...]:
        pids = sorted(self._server_pids())
        self._watches = {pid: self._watches.get(pid) or self._watch(pid) for pid in pids}
        return tuple(load for watch in self._watches.values() if (load := watch.read(time_s)))

    def _watch(self, pid: int) -> ProcessWatch | PortableWatch:
        return ProcessWatch(self._root, pid) if (self._root / "proc").is_dir() else PortableWatch(pid)


def _find(pattern: re.Pattern[bytes], text: bytes | None) -> int | None:
    found = pattern.search(text or b"")
    return int(found[1]) if found else None
