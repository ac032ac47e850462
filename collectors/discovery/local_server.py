"""Whether a server runs on this machine, and if so, its processes."""

import functools
import math

import psutil
from msgspec import Struct

from phasetop.collectors import clock
from phasetop.collectors.discovery.processes import EngineProcess, ProcessList, engine_processes
from phasetop.collectors.discovery.survey import Found, find_server, mentions_port
from phasetop.collectors.discovery.visibility import visible
from phasetop.collectors.readings.process import Launch, Runner, ServerProcess
from phasetop.collectors.transport.address import Address

_REFRESH_S = 15.0
_LOOKS_AT_A_NEW_CHILD = 3  # it may yet exec a server, or open its socket
_WORKING_CORES = 0.04  # answering our own polls takes far less
_SAME_POLL_S = 0.2
_LEAST_WORK_S = 0.025  # one tick of the kernel's CPU clock, 10 ms, is no evidence of work


class Child(Struct, frozen=True):
    """A server that another has started."""

    engine: EngineProcess
    local: "LocalServer"


class LocalServer:
    """With no address it finds nothing, which suits a server that is known to be elsewhere."""

    def __init__(self, address: Address | None = None, processes: ProcessList = psutil.process_iter) -> None:
        self._address = address
        self._processes = processes
        self._found: Found | None = None
        self._family: list[psutil.Process] = []
        self._refreshed_s = -math.inf
        self._searched = self._is_dead = False
        self._known_pids: set[int] = set()
        self._looks_left = 0
        self._cpu: tuple[float, float] | None = None
        self._working: bool | None = None
        self.process: ServerProcess | None = None
        self.children: list[Child] = []
        self.runners: tuple[Runner, ...] = ()  # an adapter that knows their models better replaces these

    @property
    def engine(self) -> EngineProcess | None:
        """What its command line says, where it is a known program."""
        return self._found.engine if self._found else None

    def has_ended(self) -> bool:
        """Cheap enough for each poll. A zombie, or a pid that was taken again, shows at the next refresh."""
        return self._found is not None and (self._is_dead or not psutil.pid_exists(self._found.process.pid))

    def forget(self) -> None:
        """The server may have restarted, or have begun to listen."""
        self._is_dead = self._found is not None and not _is_alive(self._found.process)
        if self._found is None or self._is_dead or (self.engine is not None and not self.engine.listening):
            self._searched, self._refreshed_s = False, -math.inf

    def refresh(self, now_s: float) -> None:
        is_due = now_s - self._refreshed_s >= _REFRESH_S
        if self.has_ended() or (is_due and self._found is not None and not _is_alive(self._found.process)):
            self.forget()
        elif not is_due:
            return
        self._refreshed_s = now_s
        if not self._searched and self._address is not None:
            self._searched = True
            self._found, self._is_dead = find_server(self._address, self._processes), False
        self._list_family()

    def follow_children(self) -> None:
        """Bring `children` and `runners` up to date. Cheap on each poll: only new processes are looked at."""
        if self._found is not None and self._family_has_changed():
            self._list_family()
        if self._found is not None and self._looks_left:
            self._looks_left -= 1
            # A runner's own workers may bear its name, and a child that has not yet run its program bears ours.
            engines = [each for each in engine_processes(self._family[1:]) if not each.managed]
            self.children = [self._child(each) for each in engines if each.port != self._found.port]
            if any(each.port is None for each in engines):
                self._looks_left = _LOOKS_AT_A_NEW_CHILD
        engines = [child.engine for child in self.children]
        self.runners = tuple(Runner(each.port, each.pid, each.alias) for each in engines if each.port)

    def pid_for_port(self, port: int) -> int | None:
        """The descendant that was told to take a port, whatever its program."""
        return next((each.pid for each in self._family[1:] if mentions_port(each, port)), None)

    def is_working(self) -> bool | None:
        """Whether it has used the CPU since the last poll. None where that cannot be told."""
        now_s = clock.now_s()
        if self._cpu is not None and now_s - self._cpu[0] < _SAME_POLL_S:
            return self._working
        times = [used for process in self._family if (used := visible(process.cpu_times))]
        if not times:
            return None
        used_s = sum(used.user + used.system for used in times)
        if self._cpu is not None:
            then_s, used_then_s = self._cpu
            self._working = used_s - used_then_s > max(_WORKING_CORES * (now_s - then_s), _LEAST_WORK_S)
        self._cpu = (now_s, used_s)
        return self._working

    def _child(self, engine: EngineProcess) -> Child:
        local = next((child.local for child in self.children if child.engine.pid == engine.pid), LocalServer())
        local._found = Found(next(each for each in self._family if each.pid == engine.pid), engine.port, engine)
        local._list_family()
        return Child(engine, local)

    def _family_has_changed(self) -> bool:
        pids = set(psutil.pids())
        new, self._known_pids = pids - self._known_pids, pids
        family = {process.pid for process in self._family}
        return not family <= pids or any(visible(functools.partial(_parent_of, pid)) in family for pid in new)

    def _list_family(self) -> None:
        found, before = self._found, self._family
        if found is None:
            self._family, self.children, self.runners, self.process = [], [], (), None
            return
        root = found.process
        self._family = [root, *(visible(lambda: root.children(recursive=True)) or ())]
        if self._family != before:
            self._looks_left = _LOOKS_AT_A_NEW_CHILD
        pids = tuple(process.pid for process in self._family)
        launch = found.engine.launch if found.engine else Launch()
        self.process = ServerProcess(pids, visible(root.cwd), launch, found.port)


def _parent_of(pid: int) -> int:
    return psutil.Process(pid).ppid()


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and visible(process.status) != psutil.STATUS_ZOMBIE
