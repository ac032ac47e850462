"""The engines among this machine's processes, and the address at which each listens. No port is ever tried."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from phasetop.collectors.discovery.command_line import Flags, Program, program_of, read_launch
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.address import Address, AddressError, parse_address

ProcessList = Callable[[], Iterable[psutil.Process]]
_T = TypeVar("_T")

_ONE_SOCKET = ("llamacpp", "llama-swap", "ollama", "ollama-runner", "openai")
_SLIRP_ADDRESS = "10.0.2.100"  # a rootless container's, which the host cannot reach


@dataclass(frozen=True, slots=True)
class EngineProcess:
    pid: int
    engine: str
    address: Address | None
    launch: Launch
    model_path: str | None
    managed: bool  # started by another engine, which is the one that clients talk to


def visible(read: Callable[[], _T]) -> _T | None:
    """Another user's process keeps most of itself private, and any process may end."""
    try:
        return read()
    except (psutil.Error, OSError):
        return None


def listening_ports(process: psutil.Process) -> dict[int, str]:
    """Each port, with the address that it is bound to."""
    sockets = [each.laddr for each in visible(process.net_connections) or () if each.status == psutil.CONN_LISTEN]
    return {socket.port: socket.ip for socket in sockets if socket}


def engine_processes(processes: Iterable[psutil.Process], proc: Path = Path("/proc")) -> list[EngineProcess]:
    commands = {process: visible(process.cmdline) or [] for process in processes}
    programs = {process: program for process, argv in commands.items() if (program := program_of(argv))}
    published = [Flags(argv) for argv in commands.values() if argv and argv[0].endswith("docker-proxy")]
    found = []
    for process, program in programs.items():
        argv, environment = commands[process], visible(process.environ)
        flags = Flags(argv, environment)
        address = _address(process, program, flags, published, proc)
        model_path = plain_text(flags.value("-m", "--model") or "", 1024) or None
        managed = any(parent in programs for parent in visible(process.parents) or ())
        launch = read_launch(program.engine, argv, environment)
        found.append(EngineProcess(process.pid, program.engine, address, launch, model_path, managed))
    return found


def _address(
    process: psutil.Process, program: Program, flags: Flags, published: Sequence[Flags], proc: Path
) -> Address | None:
    stated = flags.value(*program.port_flags, program.port_variable or "") or ""
    number = re.search(r"(?:^|:)(\d{1,5})/?$", stated)
    port = (int(number[1]) if number else None) or program.default_port
    listening = listening_ports(process)
    # The Python engines open other sockets long before their API's, so there a socket proves nothing.
    if listening and port not in listening and not (number and int(number[1])) and program.engine in _ONE_SOCKET:
        port = min(listening)
    if port is None:
        return None
    host = listening.get(port) or flags.value("--host", "--hostname", "--server-name", "LLAMA_ARG_HOST") or "127.0.0.1"
    if inside := _own_addresses(proc / str(process.pid)) - _own_addresses(proc / "self"):
        host, port = _way_into_container(inside, port, published)
    scheme = "https" if flags.value("--ssl-certfile", "--ssl-cert-file") else "http"
    host = "127.0.0.1" if host == "::" else f"[{host}]" if ":" in host else host
    with contextlib.suppress(AddressError):
        return parse_address(f"{scheme}://{host}:{port}{flags.value('--api-prefix') or ''}")
    return None


def _own_addresses(process_folder: Path) -> set[str]:
    """The addresses of a process's network namespace, which anyone may read."""
    table = visible((process_folder / "net/fib_trie").read_text) or ""
    return {found for found in re.findall(r"-- ([\d.]+)\n\s+/32 host LOCAL", table) if not found.startswith("127.")}


def _way_into_container(inside: set[str], port: int, published: Sequence[Flags]) -> tuple[str, int]:
    for proxy in published:
        if proxy.value("-container-ip") in inside and proxy.value("-container-port") == str(port):
            outer = proxy.value("-host-port") or ""
            if outer.isdecimal():
                return proxy.value("-host-ip") or "127.0.0.1", int(outer)
    return ("127.0.0.1" if _SLIRP_ADDRESS in inside else min(inside)), port
