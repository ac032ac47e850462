"""`--proxy`: starts the proxy in front of a session's one server, and sees its last requests out."""

import contextlib
import time

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import ListenAddress, UsageError
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.formats.numbers import counted
from phasetop.monitor.live.server_poller import Target
from phasetop.monitor.live.session import Session

_LONGEST_DRAIN_S = 30.0
_LOOK_EVERY_S = 0.05  # longer than the relay takes to report a request
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "::")


def start_proxy(session: Session, target: Target, listen: ListenAddress, shows_text: bool) -> None:
    from phasetop.collectors.proxy.source import Proxy, ProxyError  # most runs have none

    address, where = target.endpoint.address, plain_text(f"{listen.host}:{listen.port}")
    if listen.port == address.port and (
        listen.host == address.host or (address.is_loopback and listen.host in _THIS_MACHINE)
    ):
        raise UsageError(f"--proxy {where} is the server's own port. Give a free one, and point the clients at that.")
    try:
        proxy = Proxy(listen, address, target.endpoint.access, session.request_ids(0), shows_text)
    except ProxyError as error:
        session.stop()
        raise UsageError(f"The proxy cannot listen on {where}: {error}. Give --proxy another address.") from error
    session.proxy = proxy
    session.add_request_source(0, proxy)


def announce_proxy(session: Session) -> None:
    if session.proxy:
        tell(f"Point clients at {session.proxy.url} (OpenAI clients: {session.proxy.url}/v1).")


def client_environment(session: Session) -> dict[str, str]:
    """The variables that point the usual clients at the proxy."""
    if session.proxy is None:
        return {}
    url = session.proxy.url
    return {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "OLLAMA_HOST": url}


def let_requests_finish(session: Session) -> None:
    """For a command whose time is up: ending now would cut off someone's reply."""
    if session.proxy is None:
        return
    session.proxy.stop_listening()
    end_s = time.monotonic() + _LONGEST_DRAIN_S
    with contextlib.suppress(KeyboardInterrupt):
        time.sleep(2 * _LOOK_EVERY_S)
        if waiting := session.proxy.in_flight():
            tell(
                f"Waiting up to {_LONGEST_DRAIN_S:g} s for {counted(waiting, 'request')} in the proxy. Ctrl-C ends it."
            )
        while session.proxy.in_flight() and time.monotonic() < end_s:
            time.sleep(_LOOK_EVERY_S)
