"""The programs that take CPU time beside the servers."""

import math
from collections import defaultdict
from collections.abc import Collection

import psutil

from phasetop.collectors.hardware.counters import Rates
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import BusyProgram

_EVERY_S = 5.0  # a look at every process costs tens of milliseconds
_LEAST_CORES = 0.1
_MOST_LISTED = 5


class BusyPrograms:
    def __init__(self) -> None:
        self._rates, self._due_s = Rates(), -math.inf
        self._found: tuple[BusyProgram, ...] = ()

    def read(self, time_s: float, server_pids: Collection[int], is_contended: bool) -> tuple[BusyProgram, ...]:
        """Busiest first. Nothing is looked at while the servers get the cores that they want."""
        if not is_contended:
            self._rates, self._due_s, self._found = Rates(), -math.inf, ()
        elif time_s >= self._due_s:
            is_first_look = self._due_s == -math.inf
            self._due_s = time_s + (0.0 if is_first_look else _EVERY_S)
            self._found = self._look(time_s, server_pids)
        return self._found

    def _look(self, time_s: float, server_pids: Collection[int]) -> tuple[BusyProgram, ...]:
        processes = psutil.process_iter(["name", "cpu_times"])
        # Windows books idle time to process 0.
        others = {str(each.pid): each.info for each in processes if each.pid and each.pid not in server_pids}
        others = {pid: info for pid, info in others.items() if info["cpu_times"]}
        cores = self._rates.update(time_s, {pid: sum(each["cpu_times"][:2]) for pid, each in others.items()})
        by_name: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for pid, busy in cores.items():
            by_name[plain_text(others[pid]["name"] or "?", 40)][int(pid)] = busy
        programs = [
            BusyProgram(name, max(busy, key=busy.__getitem__), sum(busy.values()), len(busy))
            for name, busy in by_name.items()
            if sum(busy.values()) >= _LEAST_CORES
        ]
        return tuple(sorted(programs, key=lambda each: -each.busy_cores)[:_MOST_LISTED])
