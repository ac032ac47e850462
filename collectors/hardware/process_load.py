"""What the scheduler and the pager are doing to the server's processes."""

import functools
import mmap
import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from phasetop.collectors.hardware.cgroup import CpuQuota, cpu_quota
from phasetop.collectors.hardware.counters import Rates
from phasetop.collectors.hardware.kernel_files import list_folder, read_bytes, read_pairs, read_text, to_int
from phasetop.collectors.readings.hardware import ProcessLoad

_TICKS_PER_S = 100  # USER_HZ, which Linux fixes for /proc
_LIMITS_EVERY_S = 15.0
_MOST_GPUS = 64
# Each thread's wait is in a file of its own, and a vLLM has hundreds, so a large process is looked at less often.
_THREADS_PER_S = 40
# Fields of /proc/PID/stat, counted from the one after the command name.
_MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 9, 11, 12, 21


class ProcessWatch:
    """Follows one process in /proc."""

    def __init__(self, root: Path, pid: int) -> None:
        self._root, self._pid = root, pid
        self._folder = f"{root}/proc/{pid}"
        self._own, self._threads, self._periods = Rates(), Rates(), Rates()
        self._waiting_cores: float | None = None
        self._quota: CpuQuota | None = None
        self._allowed_cpus: int | None = None
        self._limits_due_s = self._threads_due_s = float("-inf")

    def read(self, time_s: float) -> ProcessLoad | None:
        # The command name may itself hold spaces and brackets.
        fields = read_text(f"{self._folder}/stat").rpartition(")")[2].split()
        if len(fields) <= _RESIDENT_PAGES:
            return None
        if time_s >= self._limits_due_s:
            self._limits_due_s = time_s + _LIMITS_EVERY_S
            self._quota = cpu_quota(self._root, self._pid)
            mask = read_pairs(f"{self._folder}/status", ":").get("Cpus_allowed", "0")
            self._allowed_cpus = int(mask.replace(",", ""), 16).bit_count() or None
        cpu_s = (int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / _TICKS_PER_S
        rates = self._own.update(time_s, {"cpu": cpu_s, "faults": int(fields[_MAJOR_FAULTS])})
        if time_s >= self._threads_due_s:
            self._read_threads(time_s)
        return ProcessLoad(
            pid=self._pid,
            busy_cores=rates.get("cpu"),
            waiting_cores=self._waiting_cores,
            major_faults_per_s=rates.get("faults"),
            resident_bytes=int(fields[_RESIDENT_PAGES]) * mmap.PAGESIZE,
            allowed_cpus=self._allowed_cpus,
            quota_cores=self._quota.cores if self._quota else None,
            quota_hit_share=self._quota_hit_share(time_s),
            visible_gpus=self._visible_gpus,
        )

    @functools.cached_property
    def _visible_gpus(self) -> tuple[str, ...] | None:
        entries = (read_bytes(f"{self._folder}/environ") or b"").decode(errors="replace").split("\0")
        return visible_gpus(dict(entry.partition("=")[::2] for entry in entries))

    def _read_threads(self, time_s: float) -> None:
        waited_ns: dict[str, float | None] = {}
        for thread in list_folder(f"{self._folder}/task"):
            fields = (read_bytes(f"{self._folder}/task/{thread}/schedstat") or b"").split()
            waited_ns[thread] = to_int(fields[1].decode()) if len(fields) > 1 else None
        # Thread by thread, because one that ends takes its count out of any total.
        rates = self._threads.update(time_s, waited_ns)
        self._waiting_cores = sum(rates.values()) / 1e9 if rates else None
        self._threads_due_s = time_s + len(waited_ns) / _THREADS_PER_S

    def _quota_hit_share(self, time_s: float) -> float | None:
        rates = self._periods.update(time_s, self._quota.periods() if self._quota else {})
        if len(rates) < 2:
            return None
        return min(rates["nr_throttled"] / rates["nr_periods"], 1.0) if rates["nr_periods"] else 0.0


class PortableWatch:
    """Follows one process on a system without /proc, which shows less."""

    def __init__(self, pid: int) -> None:
        self._pid, self._rates = pid, Rates()

    def read(self, time_s: float) -> ProcessLoad | None:
        try:
            process = psutil.Process(self._pid)
            cpu_s, resident_bytes = sum(process.cpu_times()[:2]), process.memory_info().rss
        except psutil.Error:
            return None
        busy_cores = self._rates.update(time_s, {"cpu": cpu_s}).get("cpu")
        return ProcessLoad(self._pid, busy_cores, resident_bytes=resident_bytes, visible_gpus=self._visible_gpus)

    @functools.cached_property
    def _visible_gpus(self) -> tuple[str, ...] | None:
        try:
            return visible_gpus(psutil.Process(self._pid).environ())
        except (psutil.Error, OSError):
            return None


def visible_gpus(environment: Mapping[str, str]) -> tuple[str, ...] | None:
    """The indexes or UUIDs of the NVIDIA cards that a process may use, or None if it may use any."""
    listed = _listed(environment.get("NVIDIA_VISIBLE_DEVICES", "all"))  # for a container, which numbers them from 0
    given = None if listed in (["all"], ["void"]) else listed
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return None if given is None else tuple(given)
    chosen = _listed(environment["CUDA_VISIBLE_DEVICES"])
    renumbered = {str(number): name for number, name in enumerate(given or ())}
    return tuple(renumbered.get(name, name) for name in chosen)


def _listed(text: str) -> list[str]:
    return re.findall(r"(?<![\w-])(?:\d{1,3}|(?:GPU|MIG)-[\w-]{1,60}|all|void)\b", text)[:_MOST_GPUS]
