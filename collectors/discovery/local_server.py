"""Whether a server runs on this machine, and if so, its processes."""

import math
import socket
import threading

import psutil

from phasetop.collectors import clock
from phasetop.collectors.discovery.processes import (
    EngineProcess,
    ProcessList,
    engine_processes,
    listening_ports,
    visible,
)
from phasetop.collectors.readings.process import Launch, ServerProcess
from phasetop.collectors.transport.address import Address

_REFRESH_S = 15.0
_RETRY_S = 2.0
_WORKING_CORES = 0.04  # answering our own polls takes far less

# The near end of a tunnel or a proxy says nothing about where the server is.
_FORWARDERS = frozenset(
    "ssh sshd sshd-session autossh mosh socat nc ncat netcat kubectl oc cloudflared tailscaled frpc frps ngrok chisel "
    "session-manager-plugin stunnel stunnel4 rinetd gost nginx caddy haproxy envoy traefik apache2 httpd litellm "
    "code code-insiders cursor limactl".split()
)


class LocalServer:
    """With no address it finds nothing, which suits a server that is known to be elsewhere."""

    def __init__(self, address: Address | None = None, processes: ProcessList = psutil.process_iter) -> None:
        self._address = address
        self._processes = processes
        self._root: psutil.Process | None = None
        self._family: list[psutil.Process] = []
        self._launch = Launch()
        self._refreshed_s = self._children_seen_s = -math.inf
        self._searched = False
        self._children: list[EngineProcess] = []
        self._children_key: object = None
        self._cpu: tuple[float, float] | None = None
        self.process: ServerProcess | None = None

    def forget(self) -> None:
        """The server may have restarted."""
        if self._root is None or not self._root.is_running():
            self._searched, self._refreshed_s = False, -math.inf

    def refresh(self, now_s: float) -> None:
        if self._root is not None and not self._root.is_running():
            self.forget()
        if now_s - self._refreshed_s < _REFRESH_S:
            return
        self._refreshed_s = now_s
        if not self._searched and self._address is not None:
            self._searched = True
            self._root, self._launch = _find(self._address, self._processes)
        self._list_family()

    def children(self, change: object) -> list[EngineProcess]:
        """The engines that this one has started. They are listed again when `change` differs, or one has gone."""
        if self._root is None:
            return []
        now_s = clock.now_s()
        unsettled = not self._children or not all(child.address for child in self._children)
        gone = not all(psutil.pid_exists(child.pid) for child in self._children)
        if gone or change != self._children_key or (unsettled and now_s - self._children_seen_s > _RETRY_S):
            self._list_family()
            self._children, self._children_key, self._children_seen_s = (
                engine_processes(self._family[1:]),
                change,
                now_s,
            )
        return self._children

    def child(self, engine: EngineProcess) -> "LocalServer":
        server = LocalServer()
        server._root, server._launch = visible(lambda: psutil.Process(engine.pid)), engine.launch
        server._list_family()
        return server

    def is_working(self) -> bool | None:
        """Whether it has used the CPU since this was last asked. None where that cannot be told."""
        times = [used for process in self._family if (used := visible(process.cpu_times))]
        if not times:
            return None
        before, self._cpu = self._cpu, (clock.now_s(), sum(used.user + used.system for used in times))
        if before is None:
            return None
        # One tick of the kernel's CPU clock, 10 ms, is no evidence of work.
        return self._cpu[1] - before[1] > max(_WORKING_CORES * (self._cpu[0] - before[0]), 0.025)

    def _list_family(self) -> None:
        root = self._root
        self._family = [root, *(visible(lambda: root.children(recursive=True)) or ())] if root else []
        pids = tuple(process.pid for process in self._family)
        self.process = ServerProcess(pids, visible(root.cwd), self._launch) if root else None


class _Survey:
    """One look at the processes and their sockets. The servers of a fleet all want it at once, so they share it."""

    _lock = threading.Lock()
    _latest: "_Survey | None" = None

    def __init__(self, processes: ProcessList) -> None:
        self._source = processes
        self.processes = {process.pid: process for process in processes()}
        self.engines = engine_processes(self.processes.values())
        self.listeners = _listeners(self.processes)
        self._ended_s = clock.now_s()

    @classmethod
    def take(cls, processes: ProcessList) -> "_Survey":
        asked_s = clock.now_s()
        with cls._lock:
            if cls._latest is None or cls._latest._source is not processes or cls._latest._ended_s <= asked_s:
                cls._latest = cls(processes)
            return cls._latest


def _find(address: Address, processes: ProcessList) -> tuple[psutil.Process | None, Launch]:
    survey = _Survey.take(processes)
    engines = [each for each in survey.engines if each.address and each.address.port == address.port]
    here = _is_this_machine(address)
    listener = survey.listeners.get(address.port) if here else None
    # An engine that only claims the port by default does not outrank the tunnel that really holds it.
    if listener is not None and (visible(listener.name) or "").lower().removesuffix(".exe") in _FORWARDERS:
        return None, Launch()
    for engine in sorted(engines, key=lambda each: each.managed):
        if here or (engine.address and engine.address.host == address.host):
            return survey.processes[engine.pid], engine.launch
    return listener, Launch()


def _is_this_machine(address: Address) -> bool:
    own = {each.address for addresses in psutil.net_if_addrs().values() for each in addresses}
    return address.is_loopback or address.host in own or address.host == socket.gethostname().lower()


def _listeners(processes: dict[int, psutil.Process]) -> dict[int, psutil.Process]:
    """By port. Of several that share a socket, the one with the lowest id."""
    try:
        sockets = psutil.net_connections("tcp")
        held = [
            (each.pid, each.laddr[1])
            for each in sockets
            if each.status == psutil.CONN_LISTEN and each.pid and each.laddr
        ]
    except psutil.AccessDenied:  # macOS lists sockets only process by process
        held = [(pid, port) for pid, process in processes.items() for port in listening_ports(process)]
    return {port: processes[pid] for pid, port in sorted(held, reverse=True) if pid in processes}
