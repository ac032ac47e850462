"""What the relay tells phasetop, and how that is written on the pipe between them."""

import marshal
import struct
from collections.abc import Iterator
from typing import IO, Any, Literal, NamedTuple

Kind = Literal["listening", "cannot_listen", "request", "request_data", "request_end", "reply", "reply_data", "end"]
Ending = Literal["complete", "client_left", "server_broke_off", "unreachable"]
# The kind, the number of the exchange, the time, and what goes with the kind.
Event = tuple[Kind, int, float, Any]

LARGEST_READ_BYTES = 8 << 20  # of a request, of a reply that does not stream, and of one event of a stream
_LENGTH = struct.Struct("!I")


class RelaySetup(NamedTuple):
    """It holds no key, header or client certificate, so the relay has none to lend."""

    listen_host: str
    listen_port: int
    host: str
    port: int
    authority: str  # for the Host header
    prefix: str  # of every path
    uses_tls: bool
    ca_file: str | None


def packed(events: list[Event]) -> bytes:
    body = marshal.dumps(events)
    return _LENGTH.pack(len(body)) + body


def batches(pipe: IO[bytes]) -> Iterator[list[Event]]:
    """Until the pipe is closed."""
    while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        if len(body := pipe.read(length)) < length:
            return
        yield marshal.loads(body)
