"""Listening sockets and network namespaces, as far as they show to any user."""

import re
import socket
import struct
from pathlib import Path

import psutil
from msgspec import Struct

from phasetop.collectors.discovery.visibility import visible

_LISTENING = re.compile(r"^ *\d+: (\w+):(\w{4}) \S+ 0A \S+ \S+ \S+ +(\d+)", re.MULTILINE)

Ports = dict[int, str]  # each with the address that it is bound to


class Listener(Struct, frozen=True):
    host: str
    port: int
    uid: int


def held_ports(process: psutil.Process) -> Ports | None:
    """The ports that a process listens on. None where it is another user's."""
    sockets = visible(lambda: process.net_connections("tcp"))
    if sockets is None:
        return None
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr]
    return {address.port: address.ip for address in listening}


def listeners_near(process_folder: Path) -> list[Listener] | None:
    """Every listener in a process's network namespace. Linux says whose each is, but not which process holds it."""
    tables = [visible((process_folder / "net" / name).read_text) for name in ("tcp6", "tcp")]
    if tables == [None, None]:
        return None
    rows = _LISTENING.findall("".join(filter(None, tables)))
    return [Listener(_host(host), int(port, 16), int(uid)) for host, port, uid in rows]


def _host(text: str) -> str:
    """The kernel prints an address as 32-bit words, in the machine's byte order."""
    packed = b"".join(struct.pack("=I", int(text[start : start + 8], 16)) for start in range(0, len(text), 8))
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def user_of(process: psutil.Process) -> int | None:
    ids = visible(process.uids) if hasattr(process, "uids") else None  # Windows has none
    return ids.effective if ids else None


def in_another_namespace(process_folder: Path) -> bool:
    """`ns/net` is private, but each namespace's tables are files of their own, which anyone may look at."""
    theirs, ours = (
        visible((each / "net/fib_trie").stat) for each in (process_folder, process_folder.with_name("self"))
    )
    return theirs is not None and ours is not None and theirs.st_ino != ours.st_ino


def namespace_addresses(process_folder: Path) -> set[str]:
    """The IPv4 addresses of a process's network namespace, without loopback."""
    table = visible((process_folder / "net/fib_trie").read_text) or ""
    return {found for found in re.findall(r"-- ([\d.]+)\n\s+/32 host LOCAL", table) if not found.startswith("127.")}
