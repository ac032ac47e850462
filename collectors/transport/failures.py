"""Names the cause of a failed or refused request, and the next step."""

import socket
import ssl

import httpx
from msgspec import Struct

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Status
from phasetop.collectors.transport.access import Access
from phasetop.collectors.transport.address import Address
from phasetop.collectors.transport.environment_proxy import EnvironmentProxy
from phasetop.collectors.transport.reply import CertificateRefused, Reply, ReplyTimeout, TransportError

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = (9, 10)
_OTHER_NAME = (62, 64)
_CERTIFICATE_ALERTS = ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE", "DECRYPT_ERROR")
# nginx completes the handshake, and then refuses with these words and HTTP 400.
_CERTIFICATE_PAGES = ("No required SSL certificate", "SSL certificate error")
_BAD_GATEWAY, _GATEWAY_TIMEOUT = 502, 504
_KEY_SETTINGS = "--api-key or PHASETOP_API_KEY"

Refusal = tuple[Status, str]


class Route(Struct, frozen=True):
    """The way to one server, and what is presented on it."""

    address: Address
    access: Access
    has_key: bool
    proxy: EnvironmentProxy | None = None


def silence(route: Route, timeout_s: float) -> ReplyTimeout:
    through = f" through the {route.proxy.label}" if route.proxy else ""
    return ReplyTimeout(
        f"{route.address.label} gave no full reply{through} in {timeout_s:.0f} s. "
        "It may be hung or overloaded, or a tunnel to it may be dead."
    )


def failure(error: Exception, route: Route, timeout_s: float, began_reply: bool) -> TransportError:
    """For a request that got no complete reply."""
    label, cause = route.address.label, _system_error(error)
    if isinstance(cause, ssl.SSLError) and "ALERT" in str(cause) and any(w in str(cause) for w in _CERTIFICATE_ALERTS):
        return CertificateRefused(_client_certificate(route))
    if isinstance(cause, ssl.SSLCertVerificationError):
        return TransportError(_untrusted(cause, route.address))
    if isinstance(error, httpx.TimeoutException) and not isinstance(error, httpx.ConnectTimeout):
        return silence(route, timeout_s)
    if began_reply:
        return TransportError(f"{label} broke off its reply. If this lasts, look at its log, or its gateway's.")
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return TransportError(f"{label} does not speak HTTPS. Try http:// instead.")
    if route.proxy:
        return TransportError(_proxy_failure(error, cause, route.proxy, route.address))
    return TransportError(_no_reply(error, cause, route.address))


def refusal(reply: Reply, route: Route) -> Refusal | None:
    """For a reply that means the same on every path. None for any other, a missing path among them."""
    label, status = route.address.label, reply.status
    if status in (401, 403):
        return "unauthorized", _not_allowed(reply, route)
    if status == 400 and reply.is_web_page and any(words in reply.text for words in _CERTIFICATE_PAGES):
        return "unauthorized", _client_certificate(route)
    if status == 407:
        proxy = route.proxy.label if route.proxy else "proxy"
        return "unauthorized", f"The {proxy} wants a login, or rejected it. {_way_round(route.address)}"
    if 300 <= status < 400:
        return "no_metrics", f"{label} redirects, which phasetop never follows. Give the final URL, or a --header."
    if route.proxy and route.address.url.startswith("http:") and status in (_BAD_GATEWAY, 503, _GATEWAY_TIMEOUT):
        return (
            "down",
            f"The {route.proxy.label} gets no reply from {label} (HTTP {status}). {_way_round(route.address)}",
        )
    if status in (_BAD_GATEWAY, _GATEWAY_TIMEOUT):
        return "down", f"The gateway at {label} gets no reply from the server behind it (HTTP {status}). Check that."
    if status == 429 or (status >= 500 and status != 501):
        return "down", f"{label} answers with HTTP {status}. Look at its log, or its proxy's."
    return None


def metrics_obstacle(reply: Reply, route: Route) -> str | None:
    """Why a request for the metrics missed them, where that is not the engine's doing."""
    label = route.address.label
    if reply.status == 200 and not reply.is_web_page:
        return None
    if route.access.metrics_path:
        return f"{label} has no metrics at {reply.path} (HTTP {reply.status}). Check --metrics-path."
    if reply.is_web_page:
        return f"The gateway at {label} does not pass {reply.path} on. Add it to its routes, or give --metrics-path."
    return None


def _system_error(error: BaseException) -> OSError | None:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return cause


def _no_reply(error: Exception, cause: OSError | None, address: Address) -> str:
    label = address.label
    if isinstance(error, httpx.ConnectTimeout):
        return f"{label} cannot be reached. Check the address and any firewall."
    if isinstance(cause, socket.gaierror):
        return f"The name {address.host} does not resolve. Check the URL."
    if isinstance(cause, ConnectionRefusedError):
        return f"{label} refused the connection. Start the server or the tunnel to it, or check the port."
    if isinstance(cause, ConnectionError | ssl.SSLError) or "disconnected" in str(error):
        return (
            f"{label} takes the connection and closes it with no reply, as a tunnel or a forwarded port does when "
            "nothing listens at its far end. Check the server there, and http:// against https://."
        )
    if isinstance(error, httpx.ConnectError):
        return f"{label} cannot be reached ({plain_text(error)}). Check the address."
    return f"{label} does not answer in HTTP. Check the port, and http:// against https://."


def _proxy_failure(error: Exception, cause: OSError | None, proxy: EnvironmentProxy, address: Address) -> str:
    if isinstance(error, httpx.ProxyError):
        what = f"did not connect to {address.label} ({plain_text(error, 80).rstrip('.')})"
    elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        why = plain_text((cause and cause.strerror) or "no answer").lower()
        what = f"cannot be reached ({why}), so {address.label} was not asked"
    else:
        what = f"gave no reply for {address.label}"
    return f"The {proxy.label} {what}. {_way_round(address)}"


def _way_round(address: Address) -> str:
    return f"To connect directly, add {address.host} to no_proxy."


def _untrusted(error: ssl.SSLCertVerificationError, address: Address) -> str:
    opening, reason = f"The certificate of {address.label}", plain_text(error.verify_message).rstrip(".")
    if error.verify_code in _OTHER_NAME:
        return f"{opening} is for another name. Use that name in the URL, or give it as --header 'Host: NAME'."
    if error.verify_code in _OUT_OF_DATE:
        return f"{opening} is not valid now ({reason}). Renew it, or check this machine's clock."
    return f"{opening} is not trusted ({reason}). Give its CA with --ca-file."


def _client_certificate(route: Route) -> str:
    if route.access.cert:
        return f"{route.address.label} rejected the client certificate. Check who signed --cert, and its dates."
    return f"{route.address.label} wants a client certificate. Give it with --cert and --cert-key."


def _not_allowed(reply: Reply, route: Route) -> str:
    label, has_login = route.address.label, route.address.login is not None
    if reply.asks_for_login and has_login:
        return f"{label} rejected the user name or password. Check the login in the URL."
    if reply.asks_for_login:
        return f"{label} wants a user name and password. Put them in the URL, as in https://user:password@host."
    is_about_key = reply.status == 401 or any(word in reply.text[:500].lower() for word in ("key", "token", "auth"))
    if reply.is_web_page or not is_about_key:
        return _denied(reply, route)
    if route.access.header("Authorization"):
        return f"{label} rejected the Authorization header. Check --header."
    if route.has_key and has_login:
        return (
            f"{label} took the login, but not the API key. Check the key. The login fills the Authorization header, "
            "so the key goes as X-Api-Key, and the gateway must pass it on as the bearer token."
        )
    if route.has_key:
        return f"{label} rejected the API key. Check {_KEY_SETTINGS}."
    return f"{label} is up, but needs an API key. Give it with {_KEY_SETTINGS}."


def _denied(reply: Reply, route: Route) -> str:
    who = f"The gateway at {route.address.label}" if reply.is_web_page else route.address.label
    if route.proxy and route.address.url.startswith("http:"):
        who += f", or the {route.proxy.label},"
    steps = ["Allow it for this machine", "check --header" if route.access.headers else "give a --header that it wants"]
    if reply.status == 401:
        steps.append("check --api-key" if route.has_key else "give --api-key")
    if reply.path.endswith("metrics") and not route.access.metrics_path:
        steps.append("give --metrics-path")
    return f"{who} denies {reply.path or 'the request'} (HTTP {reply.status}). {', or '.join(steps)}."
