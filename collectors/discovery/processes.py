"""The servers among this machine's processes, and the address at which each listens. No port is ever tried."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil
from msgspec import Struct

from phasetop.collectors.discovery.command_line import Program, program_of, read_launch
from phasetop.collectors.discovery.flags import Flags
from phasetop.collectors.discovery.listeners import (
    Ports,
    held_ports,
    in_another_namespace,
    listeners_near,
    namespace_addresses,
    user_of,
)
from phasetop.collectors.discovery.settings_files import config_flags, environment_of, path_seen_by
from phasetop.collectors.discovery.table import Kind
from phasetop.collectors.discovery.visibility import visible
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.address import Address, AddressError, parse_address

ProcessList = Callable[[], Iterable[psutil.Process]]

PROC = Path("/proc")
_SLIRP_ADDRESS = "10.0.2.100"  # a rootless container's, which the host cannot reach
_FIRST_USER_PORT = 1024
_FIRST_EPHEMERAL_PORT = 32768  # from here on, a port was more likely picked by the kernel than by a person


class EngineProcess(Struct, frozen=True):
    pid: int
    kind: Kind
    port: int | None  # in its own network namespace
    address: Address | None  # at which we can reach it
    listening: bool  # False while `port` is only what it was told, or its default
    launch: Launch
    model_path: str | None
    alias: str | None
    managed: bool  # started by another server, which is the one that clients talk to


class _Candidate:
    """A process that runs a known server, with what it was told."""

    def __init__(self, process: psutil.Process, argv: list[str], program: Program, proc: Path) -> None:
        self.process, self.program, self.kind = process, program, program.kind
        self.folder = proc / str(process.pid)
        self.ancestors = {parent.pid for parent in visible(process.parents) or ()}
        environment = environment_of(process, proc)
        from_file = config_flags(process, self.kind, Flags(argv, environment), environment, proc)
        self.config_is_unread = from_file is None
        self.flags = Flags(argv, environment, from_file or ())
        self.launch = read_launch(self.kind.name, argv, environment, from_file or ())
        number = re.search(r"(?:^|:)(\d{1,5})/?$", self.flags.value(*self.kind.port_from.split()) or "")
        self.stated_port = int(number[1]) if number else None
        self.held = held_ports(process)

    def expected_ports(self) -> tuple[int, ...]:
        return (self.stated_port,) if self.stated_port is not None else self.program.default_ports


def is_of_interest(argv: Sequence[str]) -> bool:
    """Whether `engine_processes` could make anything of a process with this command line."""
    return program_of(argv) is not None or _is_docker_proxy(argv)


def engine_processes(processes: Iterable[psutil.Process], proc: Path = PROC) -> list[EngineProcess]:
    commands = {process: visible(process.cmdline) or [] for process in processes}
    published = [Flags(argv) for argv in commands.values() if _is_docker_proxy(argv)]
    candidates = [
        _Candidate(process, argv, program, proc)
        for process, argv in commands.items()
        if (program := program_of(argv)) and _has_marker(process, program, proc)
    ]
    return [_described(candidate, candidates, published) for candidate in candidates]


def _is_docker_proxy(argv: Sequence[str]) -> bool:
    return bool(argv) and argv[0].endswith("docker-proxy")


def _has_marker(process: psutil.Process, program: Program, proc: Path) -> bool:
    if program.kind.marker is None:
        return True
    script = path_seen_by(process, program.script, proc)
    if script is None:
        return False
    named_so = program.kind.name in script.parent.name.lower()
    return named_so or os.path.exists(script.parent / program.kind.marker)  # noqa: PTH110


def _described(server: _Candidate, everyone: Sequence[_Candidate], published: Sequence[Flags]) -> EngineProcess:
    ports = _its_users_ports(server, everyone) if server.held is None else _family_ports(server, everyone)
    port = _api_port(server, ports or {})
    listening = port is not None
    if port is None:
        port = _guessed_port(server, sockets_show=ports is not None)
    flags = server.flags
    host = (ports or {}).get(port or 0) or flags.value(*server.kind.host_from.split())
    return EngineProcess(
        server.process.pid,
        server.kind,
        port,
        _address(server, host, port, published) if port else None,
        listening,
        server.launch,
        model_path=plain_text(flags.value(*server.kind.model_from.split()) or "", 1024) or None,
        alias=plain_text(flags.value("-a", "--alias") or "", 1024) or None,
        managed=any(other.process.pid in server.ancestors for other in everyone),
    )


def _family_ports(server: _Candidate, everyone: Sequence[_Candidate]) -> Ports:
    """A packed program or an Electron app may listen in a child of the same name."""
    ports = dict(server.held or {})
    for other in everyone:
        if other.kind is server.kind and not server.kind.starts_runners and server.process.pid in other.ancestors:
            ports |= other.held or {}
    return ports


def _its_users_ports(server: _Candidate, everyone: Sequence[_Candidate]) -> Ports | None:
    """For a process whose sockets are hidden: all of its user's, less those that other servers were told to take."""
    listeners = listeners_near(server.folder)
    if listeners is None:
        return None
    user = user_of(server.process)
    taken = {other.stated_port for other in everyone} - {server.stated_port}
    return {each.port: each.host for each in listeners if each.uid == user and each.port not in taken}


def _api_port(server: _Candidate, ports: Ports) -> int | None:
    """The socket counts for more than the command line, since a file or a hidden variable may have moved it."""
    kind = server.kind
    for port in server.expected_ports():
        if port in ports:
            return port
    free = [port for port in sorted(ports) if port not in (kind.other_ports or ())]
    may_be_any = server.stated_port == 0 or server.config_is_unread
    if kind.other_ports is not None or not (kind.listens_at_once or may_be_any):
        free = [port for port in free if port < _FIRST_EPHEMERAL_PORT]
    if server.held is not None:
        return free[0] if free else None
    return _only_port_of_its_user(server, free)


def _only_port_of_its_user(server: _Candidate, ports: list[int]) -> int | None:
    """These may be any of its user's programs'. But a server that must hold one of them, holds the only one."""
    free = [port for port in ports if port >= _FIRST_USER_PORT]
    must_hold_one = server.kind.starts_runners and not server.stated_port
    alone_in_container = not server.stated_port and in_another_namespace(server.folder)
    return free[0] if len(free) == 1 and (must_hold_one or alone_in_container) else None


def _guessed_port(server: _Candidate, sockets_show: bool) -> int | None:
    """Where a server that is not seen to listen will do so, once it has loaded."""
    if server.stated_port is not None:
        return server.stated_port or None
    ports = server.program.default_ports
    socket_will_tell = server.config_is_unread or len(ports) > 1 or server.kind.other_ports is not None
    return None if not ports or (socket_will_tell and sockets_show) else ports[0]


def _address(server: _Candidate, host: str | None, port: int, published: Sequence[Flags]) -> Address | None:
    if in_another_namespace(server.folder):
        inside = namespace_addresses(server.folder)
        if not inside or host in ("127.0.0.1", "::1", "localhost"):
            return None  # the same port here would be another server's
        host, port = _way_into_container(inside - namespace_addresses(server.folder.with_name("self")), port, published)
    scheme = "https" if server.flags.value("--ssl-certfile", "--ssl-cert-file") else "http"
    if host in (None, "::"):
        host = "127.0.0.1"
    elif host and ":" in host:
        host = f"[{host}]"
    with contextlib.suppress(AddressError):
        return parse_address(f"{scheme}://{host}:{port}{server.flags.value('--api-prefix') or ''}")
    return None


def _way_into_container(inside: set[str], port: int, published: Sequence[Flags]) -> tuple[str, int]:
    for proxy in published:
        if proxy.value("-container-ip") in inside and proxy.value("-container-port") == str(port):
            outer = proxy.value("-host-port") or ""
            if outer.isdecimal():
                return proxy.value("-host-ip") or "127.0.0.1", int(outer)
    # A rootless container has a made-up address, or a copy of the host's, and is reached through a forwarded port.
    return ("127.0.0.1" if _SLIRP_ADDRESS in inside or not inside else min(inside)), port
