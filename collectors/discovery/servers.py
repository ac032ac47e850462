"""The servers to watch when the user names none."""

import contextlib
import re
from collections.abc import Mapping

import psutil

from phasetop.collectors.discovery.processes import EngineProcess, ProcessList, engine_processes, is_of_interest
from phasetop.collectors.discovery.table import BY_NAME
from phasetop.collectors.discovery.visibility import visible
from phasetop.collectors.transport.address import Address, AddressError, parse_address

_LOOKS = 3  # at each new process: it may yet exec an engine, or open its socket
[(_OLLAMA_PORT,)] = BY_NAME["ollama"].commands.values()


class Discovery:
    """Cheap to ask again and again: only new processes are looked at."""

    def __init__(self, environment: Mapping[str, str], processes: ProcessList = psutil.process_iter) -> None:
        self._named = _ollama_address(environment.get("OLLAMA_HOST", ""))
        self._processes = processes
        self._looks: dict[int, int] = {}
        self._of_interest: set[int] = set()
        self._engines: list[EngineProcess] = []

    def _look_at_processes(self) -> None:
        processes = list(self._processes())
        self._looks = {process.pid: self._looks.get(process.pid, 0) + 1 for process in processes}
        new = [process for process in processes if self._looks[process.pid] <= _LOOKS]
        arrived = {process.pid for process in new if is_of_interest(visible(process.cmdline) or ())}
        self._of_interest = (self._of_interest & self._looks.keys()) | arrived
        # A model may take minutes to load, and an app's API may be switched on at any time.
        if arrived or not all(each.listening for each in self._engines):
            engines = engine_processes(process for process in processes if process.pid in self._of_interest)
            self._engines = [each for each in engines if not each.managed]

    def servers(self) -> list[Address]:
        self._look_at_processes()
        found = [each.address for each in self._engines if each.address]
        named = self._named
        if named and not any(each.port == named.port and each.is_loopback and named.is_loopback for each in found):
            found.append(named)
        return list(dict.fromkeys(found))


def _ollama_address(text: str) -> Address | None:
    with contextlib.suppress(AddressError):
        address = parse_address(text)
        has_port = "://" in text or re.search(r"(^|:)\d+/?$", text.strip())
        return address if has_port else parse_address(f"{address.url}:{_OLLAMA_PORT}")
    return None
