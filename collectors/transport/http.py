"""All HTTP: bounded in time and size, never redirected, and failing with a sentence a user can act on."""

import contextlib
import socket
import ssl
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any
from urllib.parse import urljoin

import httpx

from phasetop.collectors.clock import now_s
from phasetop.collectors.readings.records import replace
from phasetop.collectors.secrets import basic_token, keep_secret
from phasetop.collectors.transport import failures
from phasetop.collectors.transport.access import Access, AccessError, tls_context
from phasetop.collectors.transport.address import Address
from phasetop.collectors.transport.client import Client
from phasetop.collectors.transport.deadlines import Deadlines
from phasetop.collectors.transport.environment_proxy import proxy_for
from phasetop.collectors.transport.reply import Reply, ReplyTimeout, Stream, TransportError, parse_json

__all__ = ["Endpoint", "Reply", "ReplyTimeout", "Stream", "TransportError", "parse_json"]

TIMEOUT_S = 5.0
LONGEST_WAIT_S = 900.0
MAX_REPLY_BYTES = 32 << 20
_GZIP_OR_DEFLATE = 47
_DEADLINE_SLACK = 1.1  # httpx can tell a silent server from an unreachable one, so its timeouts come first
_DEADLINES = Deadlines()
_ENGINES_METRICS = ("/metrics", "/prometheus/metrics")
_ANY_METRICS = (*_ENGINES_METRICS, "/v1/metrics")
_NO_GATEWAY = Access()
_USUAL_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity", "Connection": "keep-alive", "User-Agent": "phasetop"}


class Endpoint:
    """One server. Thread-safe."""

    def __init__(self, address: Address, api_key: str | None = None, access: Access = _NO_GATEWAY) -> None:
        keep_secret(api_key)
        self.address = address
        self.api_key = api_key
        self.access = access
        self.clock: Callable[[], float] = now_s
        self.has_left = False  # it was taken out of its fleet, which is no outage
        self.metrics_obstacle: str | None = None  # why the last request for metrics did not reach the engine's
        self._route = failures.Route(address, access, has_key=bool(api_key))
        self._wants_key: dict[str, bool] = {}  # by the first part of a path: the key in place of the login
        self._client: Client | None = None
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()

    def another(self, address: Address | None = None) -> "Endpoint":
        """An endpoint with its own connections. No key, header or certificate goes to a different address."""
        if address:
            return Endpoint(address, access=Access(self.access.ca_file))
        twin = Endpoint(self.address, self.api_key, self.access)
        twin._wants_key = self._wants_key
        return twin

    def refusal(self, reply: Reply) -> failures.Refusal | None:
        """The status and the cause, if the reply is one that means the same on every path."""
        return failures.refusal(reply, self._route)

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
                raise failures.silence(self._route, TIMEOUT_S)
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

        with self._exchange("POST", path, body, timeout_s, trace, {"Connection": "close"}) as response:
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
        reply, area = self._reply(method, path, body, timeout_s), _area(path)
        has_both = self.api_key and self.address.login
        if has_both and reply.status == 401 and not reply.asks_for_login and area not in self._wants_key:
            # A gateway may guard only some paths, and leave the others to the engine's key. Each is tried once.
            self._wants_key[area] = True
            with_key = self._reply(method, path, body, timeout_s)
            self._wants_key[area] = not with_key.asks_for_login
            reply = reply if with_key.asks_for_login else with_key
        if path.partition("?")[0] in _ENGINES_METRICS:
            self.metrics_obstacle = failures.metrics_obstacle(reply, self._route)
        return reply

    def _reply(self, method: str, path: str, body: Mapping[str, object] | None, timeout_s: float) -> Reply:
        self._connected()  # loading certificates is not the server's time
        sent_s = self.clock()
        with (
            self._deadline(timeout_s),
            self._exchange(method, path, body, timeout_s, self._remember_socket) as response,
        ):
            text = b"".join(self._bounded(response)).decode(errors="replace")
        status = response.status_code
        asks_for_login = status == 401 and response.headers.get("www-authenticate", "").lower().startswith("basic")
        return Reply(status, text, sent_s, self.clock(), response.url.path, asks_for_login)

    @contextlib.contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None,
        timeout_s: float,
        trace: Callable[[str, Mapping[str, Any]], None],
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[httpx.Response]:
        client, began_reply = self._connected(), False
        timeouts = httpx.Timeout(timeout_s, connect=TIMEOUT_S).as_dict()
        extensions: dict[str, object] = {"trace": trace, "timeout": timeouts}
        if host := self.access.header("Host"):  # the certificate is that of the host that is asked for
            extensions["sni_hostname"] = host.partition(":")[0]
        if self._wants_key.get(_area(path)):
            headers = {**(headers or {}), "Authorization": f"Bearer {self.api_key}"}
        try:
            with contextlib.closing(client.send(method, self._url(path), body, headers, extensions)) as reply:
                began_reply = True
                yield reply
        except self._network_errors() as error:
            raise failures.failure(error, self._route, timeout_s, began_reply) from error

    def _url(self, path: str) -> str:
        route, mark, query = path.partition("?")
        if self.access.metrics_path and route in _ANY_METRICS:
            return urljoin(f"{self.address.url}/", self.access.metrics_path) + mark + query
        return self.address.url + path

    @contextlib.contextmanager
    def _deadline(self, timeout_s: float) -> Iterator[None]:
        """httpx times each read, so a reply that drips would never time out."""
        ticket = _DEADLINES.set(timeout_s * _DEADLINE_SLACK, self.abort)
        try:
            yield
        finally:
            if not _DEADLINES.cancel(ticket):
                raise failures.silence(self._route, timeout_s)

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

    def _connected(self) -> Client:
        with self._lock:
            if self._client is None:
                try:
                    self._client = Client(self._transport(), self._headers())
                except AccessError as error:
                    raise TransportError(str(error)) from error
            return self._client

    def _headers(self) -> httpx.Headers:
        headers = httpx.Headers(_USUAL_HEADERS)
        if self.address.login:
            headers["Authorization"] = f"Basic {basic_token(*self.address.login)}"
        headers.update(self.access.headers)
        if self.api_key and "Authorization" in headers:
            headers.setdefault("X-Api-Key", self.api_key)
        elif self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        return headers

    def _transport(self) -> httpx.HTTPTransport:
        proxy = proxy_for(self.address)
        self._route = replace(self._route, proxy=proxy)
        # An empty context is never used, and spares loading the CA bundle.
        is_tls = self.address.url.startswith("https:")
        return httpx.HTTPTransport(
            verify=tls_context(self.access) if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4.0),
            proxy=httpx.Proxy(proxy.url, auth=proxy.login) if proxy else None,
        )

    def _network_errors(self) -> tuple[type[Exception], ...]:
        """httpx passes those of TLS and SOCKS on as they are."""
        errors = (httpx.HTTPError, zlib.error, ssl.SSLError)
        if not (self._route.proxy and self._route.proxy.url.startswith("socks")):
            return errors
        from socksio import SOCKSError

        return (*errors, SOCKSError)

    def _remember_socket(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            with self._lock:
                self._sockets.add(info["return_value"].get_extra_info("socket"))


def _area(path: str) -> str:
    return path.partition("?")[0].lstrip("/").partition("/")[0]
