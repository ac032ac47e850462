"""Which process on this machine is behind an address."""

import re
import socket
import threading

import psutil
from msgspec import Struct

from phasetop.collectors import clock
from phasetop.collectors.discovery.listeners import held_ports, listeners_near, user_of
from phasetop.collectors.discovery.processes import PROC, EngineProcess, ProcessList, engine_processes
from phasetop.collectors.discovery.visibility import visible
from phasetop.collectors.transport.address import Address

# The near end of a tunnel or a proxy says nothing about where the server is.
_FORWARDERS = frozenset(
    "ssh sshd sshd-session autossh mosh socat nc ncat netcat kubectl oc cloudflared tailscaled frpc frps ngrok chisel "
    "session-manager-plugin stunnel stunnel4 rinetd gost nginx caddy haproxy envoy traefik apache2 httpd litellm "
    "code code-insiders cursor limactl".split()
)


class Found(Struct, frozen=True):
    process: psutil.Process
    port: int | None  # in its own network namespace
    engine: EngineProcess | None = None  # None for a program that is not in the table


class _Survey:
    """One look at the processes and their sockets. The servers of a fleet all want it at once, so they share it."""

    _lock = threading.Lock()
    _latest: "_Survey | None" = None

    def __init__(self, processes: ProcessList) -> None:
        self._source = processes
        self.processes = {process.pid: process for process in processes()}
        self.engines = engine_processes(self.processes.values())
        self.holders = _holders(self.processes)
        self._ended_s = clock.now_s()

    @classmethod
    def take(cls, processes: ProcessList) -> "_Survey":
        asked_s = clock.now_s()
        with cls._lock:
            if cls._latest is None or cls._latest._source is not processes or cls._latest._ended_s <= asked_s:
                cls._latest = cls(processes)
            return cls._latest


def find_server(address: Address, processes: ProcessList) -> Found | None:
    survey = _Survey.take(processes)
    here = _is_this_machine(address)
    claims = [
        each
        for each in survey.engines
        if each.address and each.address.port == address.port and (here or each.address.host == address.host)
    ]
    claims.sort(key=lambda each: (not each.listening, each.managed, each.address != address))
    holder = survey.holders.get(address.port) if here else None
    if here and holder is None and not any(each.listening for each in claims):
        holder = _hidden_holder(address.port, survey)
    # A server that only claims the port by default does not outrank the tunnel that really holds it.
    if holder is not None and _is_forwarder(holder):
        return None
    if claims:
        return Found(survey.processes[claims[0].pid], claims[0].port, claims[0])
    if holder is None:
        return None
    return Found(holder, address.port, next((each for each in survey.engines if each.pid == holder.pid), None))


def mentions_port(process: psutil.Process, port: int) -> bool:
    return any(re.search(rf"(^|[:=]|^-[A-Za-z]){port}($|[:,/])", word) for word in visible(process.cmdline) or ())


def _hidden_holder(port: int, survey: _Survey) -> psutil.Process | None:
    """Of another user's socket, only the user shows. The command lines of that user's processes may tell the rest."""
    users = {each.uid for each in listeners_near(PROC / "self") or () if each.port == port}
    if not users:
        return None
    theirs = [each for each in survey.processes.values() if user_of(each) in users]
    hidden = [each for each in theirs if visible(each.cwd) is None]
    named = [each for each in hidden if mentions_port(each, port)]
    forwarders = [each for each in named if _is_forwarder(each)]
    if named:
        # A shell or sudo that started the server repeats its words, so the first with no such child is the one.
        parents = {visible(each.ppid) for each in named}
        return next(iter(forwarders or [each for each in named if each.pid not in parents]), None)
    return _only_possible_holder(hidden, survey)


def _only_possible_holder(hidden: list[psutil.Process], survey: _Survey) -> psutil.Process | None:
    """A server that surely listens, though on no port that could be told, is the holder unless a tunnel could be."""
    unplaced = [
        survey.processes[each.pid]
        for each in survey.engines
        if each.kind.starts_runners and not (each.listening or each.managed) and survey.processes[each.pid] in hidden
    ]
    candidates = unplaced if unplaced and not any(map(_is_forwarder, hidden)) else hidden
    return candidates[0] if len(candidates) == 1 else None


def _is_forwarder(process: psutil.Process) -> bool:
    return (visible(process.name) or "").lower().removesuffix(".exe") in _FORWARDERS


def _is_this_machine(address: Address) -> bool:
    own = {each.address for addresses in psutil.net_if_addrs().values() for each in addresses}
    return address.is_loopback or address.host in own or address.host == socket.gethostname().lower()


def _holders(processes: dict[int, psutil.Process]) -> dict[int, psutil.Process]:
    """By port. Of several that share a socket, the one with the lowest id."""
    try:
        sockets = psutil.net_connections("tcp")
        held = [
            (each.pid, each.laddr[1])
            for each in sockets
            if each.status == psutil.CONN_LISTEN and each.pid and each.laddr
        ]
    except psutil.AccessDenied:  # macOS lists sockets only process by process
        held = [(pid, port) for pid, process in processes.items() for port in held_ports(process) or ()]
    return {port: processes[pid] for pid, port in sorted(held, reverse=True) if pid in processes}
