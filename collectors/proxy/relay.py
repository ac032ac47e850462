"""The relay's process. It listens until its standard input closes, which also happens if phasetop is killed."""

import asyncio
import contextlib
import gc
import json
import os
import ssl
import sys
import threading

from phasetop.collectors.proxy.connection import MOST_CONNECTIONS, ClientSide, Shared
from phasetop.collectors.proxy.events import RelaySetup
from phasetop.collectors.proxy.tap import Tap
from phasetop.collectors.transport.address import is_loopback

_SPARE_FILES = 100


def main() -> None:
    setup = RelaySetup(*json.loads(sys.stdin.buffer.readline()))
    _allow_enough_files()
    gc.freeze()
    asyncio.run(_serve(setup))


async def _serve(setup: RelaySetup) -> None:
    loop, tap = asyncio.get_running_loop(), Tap(sys.stdout.buffer)
    shared = Shared(setup, tap, _tls_context(setup))
    try:
        server = await loop.create_server(
            lambda: ClientSide(shared), setup.listen_host, setup.listen_port, backlog=MOST_CONNECTIONS
        )
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        tap.tell("cannot_listen", 0, os.strerror(code) if code and code > 0 else "there is no such host")
        threading.Thread(target=_obey, args=(loop, None), daemon=True).start()
    else:
        addresses = [each.getsockname() for each in server.sockets]
        shared.checks_host = all(is_loopback(address[0]) for address in addresses)
        tap.tell("listening", 0, addresses[0][:2])
        threading.Thread(target=_obey, args=(loop, server), daemon=True).start()
    tap.flush()
    await asyncio.Event().wait()


def _obey(loop: asyncio.AbstractEventLoop, server: asyncio.Server | None) -> None:
    """A line from phasetop means: take no new connections. The end of its pipe means: end."""
    while sys.stdin.buffer.readline():
        if server:
            loop.call_soon_threadsafe(server.close)
    os._exit(0)


def _tls_context(setup: RelaySetup) -> ssl.SSLContext | None:
    if not setup.uses_tls:
        return None
    from phasetop.collectors.transport.access import Access, tls_context  # it brings httpx, which is slow to import

    return tls_context(Access(setup.ca_file))


def _allow_enough_files() -> None:
    """Each connection takes two, and the usual limit is 1,024, or 256 on a Mac."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * MOST_CONNECTIONS + _SPARE_FILES
        with contextlib.suppress(ValueError, OSError):
            most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
