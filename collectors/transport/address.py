"""The many ways to name one server, reduced to one."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from phasetop.collectors.plain_text import plain_text

# What people paste from a client's settings or a Prometheus job; the prefix before it is kept.
_ROUTE = re.compile(r"(/v1(/(chat/completions|completions|models|metrics))?|(/prometheus)?/metrics)?/*$")
_HOST = re.compile(r"[\w:%-]{1,63}(\.[\w:%-]{1,63})*\.?")
_BIND_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DEFAULT_PORTS = {"http": 80, "https": 443}


class AddressError(ValueError):
    """The text names no server."""


@dataclass(frozen=True, slots=True)
class Address:
    url: str  # no trailing slash and no password, so it is safe to show
    host: str
    port: int
    login: tuple[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        return self.url.removeprefix("http://")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost" or self.host.endswith(".localhost")


def parse_address(text: str) -> Address:
    given = text.strip()
    full = f"127.0.0.1:{given.lstrip(':')}" if given.lstrip(":").isdecimal() else given
    try:
        parts = urlsplit(full if "://" in full else f"http://{full}")
        port, host = parts.port, parts.hostname or ""
    except ValueError as error:
        raise _not_a_server(given) from error
    usable = parts.scheme in _DEFAULT_PORTS and port != 0 and _HOST.fullmatch(host) and given.isprintable()
    if not usable or " " in given:
        raise _not_a_server(given)
    host = _BIND_ADDRESSES.get(host, host)
    authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    prefix = _ROUTE.sub("", parts.path, count=1)
    return Address(f"{parts.scheme}://{authority}{prefix}", host, port or _DEFAULT_PORTS[parts.scheme], login)


def _not_a_server(text: str) -> AddressError:
    shown = plain_text(text.rpartition("@")[2], 80)
    return AddressError(f"'{shown}' is not a server's address. Write 8000, host:8000 or https://host/prefix.")
