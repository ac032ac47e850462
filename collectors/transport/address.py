"""The many ways to name one server, reduced to one."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.secrets import is_secret, keep_login_secret

# What people paste from a client's settings or a Prometheus job; the prefix before it is kept.
_ROUTE = re.compile(r"(/v1(/(chat/completions|completions|models|metrics))?|(/prometheus)?/metrics)?/*$")
_HOST = re.compile(r"[\w:%-]{1,63}(\.[\w:%-]{1,63})*\.?")
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9]*://")
# What comes before an @ that is part of the path: with no colon, it holds no password.
_HOST_AND_PATH = re.compile(r"[\w-]+(\.[\w.-]+/[^:]*|(/[^:]*)?/)")
_AMBIGUOUS = (
    "An address has /, #, ? or @ before its last @, so its login cannot be told from its host. "
    "In a user name or password, write / as %2F, # as %23, ? as %3F and @ as %40; in a path, write @ as %40."
)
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
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def parse_address(text: str) -> Address:
    """Raises AddressError. The address's password becomes a known secret."""
    given = text.strip()
    full = f"127.0.0.1:{given.lstrip(':')}" if given.lstrip(":").isdecimal() else given
    scheme = found[0] if (found := _SCHEME.match(full)) else "http://"
    login, place = _split_login(full.removeprefix(scheme))
    try:
        parts = urlsplit(scheme + place)
        port, host = parts.port, parts.hostname or ""
    except ValueError as error:
        raise _not_a_server(place) from error
    if is_secret(given):
        raise AddressError("A key stands in the place of a server's address. Put --api-key before it.")
    is_one_word = given.isprintable() and " " not in place
    if parts.scheme not in _DEFAULT_PORTS or port == 0 or not _HOST.fullmatch(host) or not is_one_word:
        raise _not_a_server(scheme * bool(found) + place)
    host = _BIND_ADDRESSES.get(host, host)
    authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    prefix = _ROUTE.sub("", parts.path, count=1)
    return Address(f"{parts.scheme}://{authority}{prefix}", host, port or _DEFAULT_PORTS[parts.scheme], login)


def _split_login(text: str) -> tuple[tuple[str, str] | None, str]:
    """The login, and the rest of an address that has no scheme."""
    login, _, place = text.rpartition("@")
    if not login:
        return None, place
    if _HOST_AND_PATH.fullmatch(login):
        return None, text
    if any(char in login for char in "/#?@"):
        # Read as a URL, the password's first part would be looked up as a host, and its rest would be shown.
        raise AddressError(_AMBIGUOUS)
    user, _, password = (unquote(part) for part in login.partition(":"))
    keep_login_secret(user, password)
    return (user, password), place


def _not_a_server(text: str) -> AddressError:
    # With its host left out, a login looks like a host and a port. A query, or a second word, may hold a key.
    shown = plain_text(re.sub(r"(:(?!//|\d{1,5}(/|$))|[?= ]).+", r"\1…", text), 80)
    return AddressError(f"'{shown}' is not a server's address. Write 8000, host:8000 or https://host/prefix.")
