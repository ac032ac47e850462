"""Linux's counters of TCP connections, which any user may read through netlink's sock_diag, as `ss -tin` does."""

import contextlib
import errno
import ipaddress
import socket
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

_NETLINK_SOCK_DIAG = 4
# The older of the two kinds of query. It covers IPv4 and IPv6 in one walk of the kernel's table, so costs half.
_TCPDIAG_GETSOCK = 18
_ONE, _DUMP = 0x1, 0x301
_ERROR, _DONE = 2, 3
_TCP_INFO, _FILTER = 2, 1  # attributes of a reply, and of a query
_JUMP, _PORT_EQUALS = 1, 11  # instructions of a filter
_CLOSED_GROUPS = 0b101  # the last counters of each IPv4 and IPv6 connection, sent when it is destroyed
_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2, _TIME_WAIT, _CLOSE_WAIT, _LISTEN = 1, 4, 5, 6, 8, 10
_ANY_COOKIE = b"\xff" * 8
_MOST_CLOSED = 2000  # in one look

_HEADER = struct.Struct("=IH")
_ATTRIBUTE = struct.Struct("=HH")
# The start of `inet_diag_msg`: family, state, both ports and addresses, the interface, and the cookie.
_IDENTITY = struct.Struct("=BB2x36s4xQ")
_OWNER = struct.Struct("=64xII")
_HEADER_BYTES, _MESSAGE_BYTES = 16, 72
# The fields of `tcp_info` that `_sample` names. That structure only ever grows at its end; these need Linux 4.19.
_INFO = struct.Struct("=16xI24xI4xI44xI16xQQ8xI4xII40xQQ")


class Ends(NamedTuple):
    """The two ends of a connection, as the kernel writes them: our port, theirs, our address, theirs."""

    family: int
    packed: bytes

    @property
    def port(self) -> int:
        return int.from_bytes(self.packed[:2], "big")

    @property
    def peer(self) -> str:
        if self.family == socket.AF_INET:
            return str(ipaddress.IPv4Address(self.packed[20:24]))
        address = ipaddress.IPv6Address(self.packed[20:36])
        return str(address.ipv4_mapped or address)

    def reversed(self) -> "Ends":
        packed = self.packed
        return Ends(self.family, packed[2:4] + packed[:2] + packed[20:36] + packed[4:20])


class Sample(NamedTuple):
    """The server's side of one connection, at one moment."""

    cookie: int  # the kernel's name for the connection
    ends: Ends
    segments_in: int  # that carried data
    bytes_in: int
    segments_out: int  # that carried data, without those sent again
    bytes_out: int  # all that the server wrote, sent yet or not
    bytes_unacknowledged: int
    since_received_s: float
    since_sent_s: float
    segment_limit: int  # the most bytes that one segment holds
    client_closed: bool = False
    gone: bool = False  # these are its last counters


class Owner(NamedTuple):
    user: int
    inode: int


class Counters:
    """The connections of the network namespace in which this was made. Use it from one thread at a time."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as on_failure:
            self._queries, self._closed = (on_failure.enter_context(_netlink()) for _ in range(2))
            self._closed.bind((0, _CLOSED_GROUPS))
            self._closed.setblocking(False)
            self._sockets = on_failure.pop_all()
        self._info_offsets: dict[int, int] = {}  # by a message's length

    def close(self) -> None:
        self._sockets.close()

    def samples(self, ports: Collection[int]) -> list[Sample]:
        """The connections that these ports have accepted, and after them those that have closed since the last call."""
        states = 1 << _ESTABLISHED | 1 << _CLOSE_WAIT
        found = [self._sample(message, gone=False) for message in self._dump(ports, states)]
        closed = (message for message in self._closed_messages() if int.from_bytes(message[4:6], "big") in ports)
        found += [self._sample(message, gone=True) for message in closed]
        return [sample for sample in found if sample is not None]

    def listens_on(self, port: int) -> bool:
        return bool(list(self._dump([port], 1 << _LISTEN)))

    def owner(self, ends: Ends) -> Owner | None:
        """Of the socket with these ends, if it is in this namespace and a process holds it."""
        message = self._look_up(ends)
        owner = Owner(*_OWNER.unpack_from(message)) if message else None
        return owner if owner and owner.inode else None

    def closed_first(self, ends: Ends) -> bool:
        """Whether this side of an ended connection closed first. Only that side lingers in the kernel's table."""
        message = self._look_up(ends)
        return message is not None and message[1] in (_FIN_WAIT1, _FIN_WAIT2, _TIME_WAIT)

    def _dump(self, ports: Collection[int], states: int) -> Iterator[memoryview]:
        program = _port_filter(ports)
        query = struct.pack("=BxxB48xI4x", socket.AF_INET, 1 << (_TCP_INFO - 1), states)
        self._ask(_DUMP, query + _ATTRIBUTE.pack(4 + len(program), _FILTER) + program)
        while True:
            for kind, message in _messages(self._queries.recv(1 << 16)):
                if kind in (_DONE, _ERROR):
                    if code := -struct.unpack_from("=i", message)[0]:
                        raise OSError(code, errno.errorcode.get(code, "refused"))
                    return
                yield message

    def _look_up(self, ends: Ends) -> memoryview | None:
        self._ask(_ONE, struct.pack("=B3x36s4x8sI4x", ends.family, ends.packed, _ANY_COOKIE, 0xFFFFFFFF))
        kind, message = next(_messages(self._queries.recv(1 << 16)))
        # With no such connection, the kernel answers with the socket that listens there.
        return None if kind == _ERROR or message[1] == _LISTEN else message

    def _ask(self, flags: int, query: bytes) -> None:
        self._queries.send(struct.pack("=IHH8x", _HEADER_BYTES + len(query), _TCPDIAG_GETSOCK, flags) + query)

    def _closed_messages(self) -> Iterator[memoryview]:
        for _ in range(_MOST_CLOSED):
            try:
                data = self._closed.recv(4096)
            except BlockingIOError:
                return
            except OSError:  # the buffer ran over, so some connections end with the counters that were last seen
                continue
            yield memoryview(data)[_HEADER_BYTES:]

    def _sample(self, message: memoryview, gone: bool) -> Sample | None:
        offset = self._info_offsets.get(len(message)) or _info_offset(message)
        if offset is None:
            return None
        self._info_offsets[len(message)] = offset
        family, state, ends, cookie = _IDENTITY.unpack_from(message)
        limit, sent_ms, received_ms, resent, acked, bytes_in, unsent, segments_in, segments_out, sent, bytes_resent = (
            _INFO.unpack_from(message, offset)
        )
        bytes_out = sent - bytes_resent + unsent
        return Sample(
            cookie,
            Ends(family, ends),
            segments_in,
            bytes_in,
            segments_out - resent,
            bytes_out,
            max(bytes_out - acked, 0),
            received_ms / 1000,
            sent_ms / 1000,
            limit,
            state == _CLOSE_WAIT,
            gone,
        )


def _netlink() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)


def _port_filter(ports: Collection[int]) -> bytes:
    """A program that accepts any of these local ports. It accepts by reaching its end, and refuses by passing it."""
    program = b""
    for port in ports:
        accept = struct.pack("=BBH", _JUMP, 4, len(program) + 4) if program else b""
        program = struct.pack("=BBHxxH", _PORT_EQUALS, 8, 12, port) + accept + program
    return program


def _messages(data: bytes) -> Iterator[tuple[int, memoryview]]:
    view, at = memoryview(data), 0
    while at < len(data):
        length, kind = _HEADER.unpack_from(data, at)
        yield kind, view[at + _HEADER_BYTES : at + length]
        at += _aligned(length)


def _info_offset(message: memoryview) -> int | None:
    at = _MESSAGE_BYTES
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _TCP_INFO:
            if length - 4 < _INFO.size:
                raise OSError(errno.ENOSYS, "it needs Linux 4.19")
            return at + 4
        at += _aligned(length)
    return None


def _aligned(length: int) -> int:
    return (length + 3) & ~3
