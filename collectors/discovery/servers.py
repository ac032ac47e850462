"""The servers to watch when the user names none."""

import contextlib
import re
from collections.abc import Mapping

import psutil

from phasetop.collectors.discovery.command_line import program_of
from phasetop.collectors.discovery.processes import ProcessList, engine_processes, visible
from phasetop.collectors.transport.address import Address, AddressError, parse_address

_LOOKS = 3  # at each new process: it may yet exec an engine, or open its socket
_OLLAMA_PORT = 11434


class Discovery:
    """Cheap to ask again and again: only new processes are looked at."""

    def __init__(self, environment: Mapping[str, str], processes: ProcessList = psutil.process_iter) -> None:
        self._named = _ollama_address(environment.get("OLLAMA_HOST", ""))
        self._processes = processes
        self._looks: dict[int, int] = {}
        self._found: list[Address] = []

    def servers(self) -> list[Address]:
        processes = list(self._processes())
        self._looks = {process.pid: self._looks.get(process.pid, 0) + 1 for process in processes}
        new = (process for process in processes if self._looks[process.pid] <= _LOOKS)
        if any(program_of(visible(process.cmdline) or ()) for process in new):
            self._found = [each.address for each in engine_processes(processes) if each.address and not each.managed]
        named = self._named
        is_found = named and any(
            each.port == named.port and each.is_loopback and named.is_loopback for each in self._found
        )
        return list(dict.fromkeys([*self._found, named] if named and not is_found else self._found))


def _ollama_address(text: str) -> Address | None:
    with contextlib.suppress(AddressError):
        address = parse_address(text)
        has_port = "://" in text or re.search(r"(^|:)\d+/?$", text.strip())
        return address if has_port else parse_address(f"{address.url}:{_OLLAMA_PORT}")
    return None
