"""The proxy that `http_proxy`, `https_proxy` and `all_proxy` name for an address, less those in `no_proxy`.

httpx would read these itself, but it fails on entries that curl takes, even in a variable that does not apply.
"""

import ipaddress
import re
import urllib.request

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.records import Private
from phasetop.collectors.transport.access import AccessError
from phasetop.collectors.transport.address import Address, AddressError, parse_address

# By the scheme as it is written: the one that httpx knows, and the usual port.
_SCHEMES = {
    "http": ("http", 80),
    "https": ("https", 443),
    "socks": ("socks5", 1080),
    "socks5": ("socks5", 1080),
    "socks5h": ("socks5h", 1080),
}
_ENTRY = re.compile(r"(?:\w+://)?(?:\[(?P<ipv6>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?/?")


class EnvironmentProxy(Private, frozen=True):
    variable: str
    url: str  # without its login
    login: tuple[str, str] | None

    @property
    def label(self) -> str:
        return f"proxy {self.url} (from {self.variable})"


def proxy_for(address: Address) -> EnvironmentProxy | None:
    """None to connect directly, as always to this machine. Raises AccessError for a proxy that cannot be used."""
    if address.is_loopback:
        return None
    proxies = urllib.request.getproxies()
    kind = next((kind for kind in (address.url.partition(":")[0], "all") if proxies.get(kind)), None)
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if kind is None or any(_covers(entry, address) for entry in exempt):
        return None
    return _parsed(f"{kind}_proxy", proxies[kind].strip(), address)


def _parsed(variable: str, text: str, target: Address) -> EnvironmentProxy:
    written, place = text.split("://", 1) if re.match(r"\w+://", text) else ("http", text)
    way_round = f"Correct it, or add {target.host} to no_proxy."
    if written.lower() not in _SCHEMES:
        raise AccessError(f"{variable} is a {plain_text(written, 20)} proxy, not http, https or socks5. {way_round}")
    scheme, usual_port = _SCHEMES[written.lower()]
    try:
        address = parse_address(f"http://{place}")
    except AddressError as error:
        why = f"{error}" if "@" in place else way_round
        raise AccessError(f"{variable} is not a proxy's address. {why}") from error
    authority = address.label.partition("/")[0]
    port = "" if authority.endswith(f":{address.port}") else f":{usual_port}"
    return EnvironmentProxy(variable, f"{scheme}://{authority}{port}", address.login)


def _covers(entry: str, address: Address) -> bool:
    """An entry is `*`, a domain, an IP address or a network, and may have a port."""
    parts = _ENTRY.fullmatch(entry)
    host, port = (parts["ipv6"] or parts["host"].rstrip("/"), parts["port"]) if parts else (entry, None)
    if port and int(port) != address.port:
        return False
    try:
        return ipaddress.ip_address(address.host) in ipaddress.ip_network(host, strict=False)
    except ValueError:
        return host == "*" or f".{address.host}".endswith(f".{host.lstrip('*.')}")
