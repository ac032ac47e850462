"""Starts the relay, and gives what passes it as a source of requests."""

import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from phasetop.collectors.proxy.events import Event, RelaySetup, batches
from phasetop.collectors.proxy.ledger import Ledger
from phasetop.collectors.readings.request import Excerpt, RequestReading
from phasetop.collectors.transport.access import Access
from phasetop.collectors.transport.address import Address

# The relay gets our own import path, so that a file in the working folder cannot stand in for a module.
_START = "import sys; sys.path[:] = sys.argv[1:]; from phasetop.collectors.proxy.relay import main; main()"
_ENDED = "The proxy's process has ended, so its clients reach nothing. Start phasetop again."
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_EXIT_PATIENCE_S = 2.0


class ProxyError(Exception):
    """It cannot listen. Its str says why."""


class Proxy:
    def __init__(
        self, listen: tuple[str, int], target: Address, access: Access, ids: Iterator[int], keeps_text: bool
    ) -> None:
        """Raises ProxyError."""
        self._ledger, self._lock, self._has_ended = Ledger(ids, keeps_text), threading.Lock(), False
        self._process = _start_relay()
        assert self._process.stdout is not None
        self._tell(json.dumps(_setup(listen, target, access)))
        events = batches(self._process.stdout)
        [(kind, _, _, what)] = next(events, [("cannot_listen", 0, 0.0, "its process did not start")])
        if kind != "listening":
            self.close()
            raise ProxyError(what)
        host = _EVERYWHERE.get(what[0], what[0])
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{what[1]}"
        self.pid = self._process.pid
        threading.Thread(target=self._follow, args=(events,), daemon=True, name="proxy").start()

    def read(self, time_s: float) -> RequestReading:
        with self._lock:
            in_flight, finished = self._ledger.read()
        if self._has_ended:
            return RequestReading(time_s, "proxy", finished=finished, problem=_ENDED)
        return RequestReading(time_s, "proxy", in_flight, finished, listens_at=self.url)

    def excerpt(self, request_id: int) -> Excerpt | None:
        return self._ledger.excerpts.get(request_id)

    def in_flight(self) -> int:
        return 0 if self._has_ended else len(self._ledger)

    def stop_listening(self) -> None:
        self._tell("")

    def close(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _tell(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # it has ended
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def _follow(self, events: Iterator[list[Event]]) -> None:
        for batch in events:
            with self._lock:
                for event in batch:
                    self._ledger.take(event)
        self._has_ended = True


def _start_relay() -> "subprocess.Popen[bytes]":
    """Apart from our terminal, so that Ctrl-Z stops only the screen."""
    return subprocess.Popen(
        [sys.executable, "-c", _START, *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a traceback could quote a request
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _setup(listen: tuple[str, int], target: Address, access: Access) -> RelaySetup:
    url = urlsplit(target.url)
    authority = access.header("Host") or url.netloc
    return RelaySetup(*listen, target.host, target.port, authority, url.path, url.scheme == "https", access.ca_file)
