"""All HTTP: bounded in time and size, never redirected, and failing with a sentence a user can act on."""

import contextlib
import json
import socket
import ssl
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import httpx

from phasetop.collectors.clock import now_s
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.transport.address import Address
from phasetop.collectors.transport.deadlines import Deadlines

TIMEOUT_S = 5.0
LONGEST_WAIT_S = 900.0
MAX_REPLY_BYTES = 32 << 20
_GZIP_OR_DEFLATE = 47
_DEADLINE_SLACK = 1.1  # httpx can tell a silent server from an unreachable one, so its timeouts come first
_DEADLINES = Deadlines()


class TransportError(Exception):
    """No complete reply came."""


class ReplyTimeout(TransportError):
    """The server took the request and then said nothing, or too little."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    text: str
    sent_s: float
    received_s: float

    def json(self) -> Any:
        """The body of a successful JSON reply, else None."""
        return parse_json(self.text) if self.status == 200 else None


@dataclass(frozen=True, slots=True)
class Stream:
    status: int
    sent_s: float  # after connecting, so that neither TCP nor TLS counts as the server's time
    reads: Iterator[tuple[float, bytes]]  # each socket read, with the time it came


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class Endpoint:
    """One server. Thread-safe."""

    def __init__(self, address: Address, api_key: str | None = None, ca_file: str | None = None) -> None:
        self.address = address
        self.api_key = api_key
        self.clock: Callable[[], float] = now_s
        self.has_left = False  # it was taken out of its fleet, which is no outage
        self._ca_file = ca_file
        self._client: httpx.Client | None = None
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()

    def another(self, address: Address | None = None) -> "Endpoint":
        """An endpoint with its own connections. The key never goes to a different address."""
        return Endpoint(address or self.address, None if address else self.api_key, self._ca_file)

    def advance(self) -> bool:
        """Whether there is anything new to read. A server itself always has."""
        return True

    def get(self, path: str, timeout_s: float = TIMEOUT_S) -> Reply:
        return self._request("GET", path, None, timeout_s)

    def post(self, path: str, body: Mapping[str, object], timeout_s: float = TIMEOUT_S) -> Reply:
        return self._request("POST", path, body, timeout_s)

    def get_patiently(self, paths: Sequence[str], still_alive: Callable[[], bool]) -> list[Reply]:
        """Ask for `paths` at once, and wait for as long as `still_alive`, asked each second, says yes."""
        futures = [self._in_background(path) for path in paths]
        while wait(futures, timeout=1.0).not_done:
            if not still_alive():
                self.abort()
                raise ReplyTimeout(self._silent(TIMEOUT_S))
        return [future.result() for future in futures]

    @contextlib.contextmanager
    def stream(self, path: str, body: Mapping[str, object], timeout_s: float) -> Iterator[Stream]:
        """POST on a connection of its own: llama-server drops some streams on a reused one."""
        sent_s = self.clock()

        def trace(event: str, info: Mapping[str, Any]) -> None:
            nonlocal sent_s
            self._remember_socket(event, info)
            if event == "http11.send_request_headers.started":
                sent_s = self.clock()

        with (
            self._plain_errors(timeout_s),
            self._connected().stream(
                "POST",
                self.address.url + path,
                json=body,
                headers={"Connection": "close"},
                timeout=httpx.Timeout(timeout_s, connect=TIMEOUT_S),
                extensions={"trace": trace},
            ) as response,
        ):
            yield Stream(response.status_code, sent_s, ((self.clock(), data) for data in self._bounded(response)))

    def abort(self) -> None:
        """End every request in flight, from any thread. Closing a socket would not wake its reader."""
        with self._lock:
            sockets = list(self._sockets)
        for open_socket in sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)

    def _in_background(self, path: str) -> Future[Reply]:
        # Not an executor: its threads are joined at exit, and quitting must never wait for a server.
        future: Future[Reply] = Future()

        def ask() -> None:
            try:
                future.set_result(self.get(path, LONGEST_WAIT_S))
            except Exception as error:  # noqa: BLE001  raised again in the waiting thread
                future.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        return future

    def _request(self, method: str, path: str, body: Mapping[str, object] | None, timeout_s: float) -> Reply:
        client = self._connected()
        sent_s = self.clock()
        with (
            self._deadline(timeout_s),
            self._plain_errors(timeout_s),
            client.stream(
                method,
                self.address.url + path,
                json=body,
                timeout=httpx.Timeout(timeout_s, connect=TIMEOUT_S),
                extensions={"trace": self._remember_socket},
            ) as response,
        ):
            data = b"".join(self._bounded(response))
        del response.stream  # it points back at the response, which would then wait for the garbage collector
        return Reply(response.status_code, data.decode(errors="replace"), sent_s, self.clock())

    @contextlib.contextmanager
    def _deadline(self, timeout_s: float) -> Iterator[None]:
        """httpx times each read, so a reply that drips would never time out."""
        ticket = _DEADLINES.set(timeout_s * _DEADLINE_SLACK, self.abort)
        try:
            yield
        finally:
            if not _DEADLINES.cancel(ticket):
                raise ReplyTimeout(self._silent(timeout_s))

    def _bounded(self, response: httpx.Response) -> Iterator[bytes]:
        # httpx would inflate a whole read at once, to a thousand times its size.
        packed = response.headers.get("content-encoding") in ("gzip", "deflate")
        inflater = zlib.decompressobj(_GZIP_OR_DEFLATE) if packed else None
        left = MAX_REPLY_BYTES
        for raw in response.iter_raw():
            chunk = inflater.decompress(raw, left + 1) if inflater else raw
            left -= len(chunk)
            if left < 0:
                raise TransportError(
                    f"{self.address.label} sent a reply of over {MAX_REPLY_BYTES >> 20} MiB. Check the URL."
                )
            yield chunk

    def _connected(self) -> httpx.Client:
        with self._lock:
            if self._client is None:
                headers = {"Accept-Encoding": "identity", "User-Agent": "phasetop"}
                if self.api_key:
                    headers["Authorization"] = f"Bearer {self.api_key}"
                self._client = httpx.Client(
                    headers=headers,
                    auth=self.address.login,
                    verify=self._trust(),
                    trust_env=not self.address.is_loopback,
                    limits=httpx.Limits(max_connections=None, keepalive_expiry=4.0),
                )
            return self._client

    def _trust(self) -> ssl.SSLContext | bool:
        if not self.address.url.startswith("https:"):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used; spares loading the CA bundle
        try:
            return ssl.create_default_context(cafile=self._ca_file) if self._ca_file else True
        except OSError as error:
            raise TransportError(f"{self._ca_file} is not a readable PEM certificate. Check --ca-file.") from error

    def _remember_socket(self, event: str, info: Mapping[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            with self._lock:
                self._sockets.add(info["return_value"].get_extra_info("socket"))

    def _silent(self, timeout_s: float) -> str:
        return f"{self.address.label} gave no full reply in {timeout_s:.0f} s. It may be hung or overloaded."

    @contextlib.contextmanager
    def _plain_errors(self, timeout_s: float) -> Iterator[None]:
        label = self.address.label
        try:
            yield
        except httpx.ConnectTimeout as error:
            raise TransportError(f"{label} cannot be reached. Check the address and any firewall.") from error
        except httpx.TimeoutException as error:
            raise ReplyTimeout(self._silent(timeout_s)) from error
        except httpx.ConnectError as error:
            raise TransportError(_why_not_connected(error, self.address)) from error
        except (httpx.HTTPError, zlib.error) as error:
            raise TransportError(
                f"{label} broke off its reply. If this lasts, check the port, and http:// against https://."
            ) from error


def _why_not_connected(error: httpx.ConnectError, address: Address) -> str:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = plain_text(cause.verify_message).rstrip(".")
        return f"The certificate of {address.label} is not trusted ({reason}). Give its CA with --ca-file."
    if isinstance(cause, ssl.SSLError):
        return f"{address.label} does not speak HTTPS. Try http:// instead."
    if isinstance(cause, socket.gaierror):
        return f"The name {address.host} does not resolve. Check the URL."
    if isinstance(cause, ConnectionRefusedError):
        return f"{address.label} refused the connection. Start the server, or check the port."
    return f"{address.label} cannot be reached ({plain_text(error)}). Check the address."
