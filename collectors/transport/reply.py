"""What a request gives: a reply, a stream, or an error whose str is a sentence for the user."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct


class TransportError(Exception):
    """No complete reply came."""


class ReplyTimeout(TransportError):
    """The server took the request and then said nothing, or too little."""


class CertificateRefused(TransportError):
    """The other end wants a client certificate, or another one."""


class Reply(Struct, frozen=True):
    status: int
    text: str
    sent_s: float
    received_s: float
    path: str = ""  # as the other end saw it, without the query
    asks_for_login: bool = False  # its challenge is HTTP's Basic scheme, which gateways use and engines do not

    def json(self) -> Any:
        """The body of a successful JSON reply, else None."""
        return parse_json(self.text) if self.status == 200 else None

    @property
    def is_web_page(self) -> bool:
        """Engines word their errors as JSON or plain text, so an error that is a page comes from a gateway."""
        return self.text[:200].lstrip().startswith("<")


class Stream(Struct, frozen=True):
    status: int
    sent_s: float  # after connecting, so that neither TCP nor TLS counts as the server's time
    reads: Iterator[tuple[float, bytes]]  # each socket read, with the time it came


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
