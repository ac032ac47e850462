"""One client's connection through the relay, with a connection to the server of its own.

Each side is read only as fast as the other takes the bytes, so a slow client holds up nobody else.
"""

import asyncio
import contextlib
import json
import ssl
from typing import cast
from urllib.parse import urlsplit

import h11
from msgspec import Struct, field

from phasetop.collectors.proxy.events import Ending, RelaySetup
from phasetop.collectors.proxy.tap import Copy, Tap
from phasetop.collectors.transport.address import is_loopback

MOST_CONNECTIONS = 1000
_CONNECT_TIMEOUT_S = 10.0
_IDLE_TIMEOUT_S = 600.0  # of a connection with no request under way
_LINGER_S = 2.0  # after a refusal: closing on unread bytes would reset the connection, and lose the message


class Shared(Struct):
    """What all connections of the relay have in common."""

    setup: RelaySetup
    tap: Tap
    tls: ssl.SSLContext | None
    checks_host: bool = True
    clients: set["ClientSide"] = field(default_factory=set)


def _header(message: h11.Request | h11.Response, name: bytes) -> str:
    return next((value for key, value in message.headers if key == name), b"").decode("latin-1")


def _names_this_machine(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "localhost")
    except ValueError:
        return False


class _Side(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, http: h11.Connection) -> None:
        self.http = http
        self.other: _Side | None = None
        self.is_tunnel = False  # after an upgrade the bytes are no longer HTTP

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.is_tunnel and self.other:
            self.other.transport.write(data)
        else:
            self.http.receive_data(data)
            self.pass_on()

    def pass_on(self) -> None:
        raise NotImplementedError

    def send(self, event: h11.Event) -> None:
        self.transport.write(self.http.send(event) or b"")

    def pause_writing(self) -> None:
        if self.other:
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other:
            self.other.transport.resume_reading()


class ClientSide(_Side):
    def __init__(self, shared: Shared) -> None:
        super().__init__(h11.Connection(h11.SERVER))
        self._shared = shared
        self.copy: Copy | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_over = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._shared.clients.add(self)
        self._close_after(_IDLE_TIMEOUT_S)

    def connection_lost(self, _: Exception | None) -> None:
        """Closing the server's connection is what makes it stop generating."""
        self._shared.clients.discard(self)
        self._close_after(None)
        self._end_copy("client_left")
        if self._connecting:
            self._connecting.cancel()
        self._drop_server()

    def data_received(self, data: bytes) -> None:
        if not self._is_over:
            super().data_received(data)

    def pass_on(self) -> None:
        try:
            while not (self._connecting or self._is_over) and (event := self.http.next_event()) is not h11.NEED_DATA:
                if event is h11.PAUSED:  # the next request has come before this one's reply
                    if self.http.trailing_data[0]:
                        self.transport.pause_reading()
                    return
                self._take(cast(h11.Event, event))
        except h11.RemoteProtocolError as error:
            self.fail("client_left", error.error_status_hint, "The request is not valid HTTP/1.1.")

    def _take(self, event: h11.Event) -> None:
        if isinstance(event, h11.Request):
            self._begin(event)
            return
        if self.other:
            self.other.send(event)
        if self.copy and isinstance(event, h11.Data):
            self.copy.request_data(bytes(event.data))
        elif self.copy:
            self.copy.request_end()

    def _begin(self, request: h11.Request) -> None:
        self._close_after(None)
        if refusal := self._refusal(request):
            self.fail("complete", *refusal)
            return
        host, port = self.transport.get_extra_info("peername")[:2]
        details = {"host": host, "port": port, "agent": _header(request, b"user-agent")}
        self.copy = self._shared.tap.copy_of(request.method, request.target, details)
        if self.other:
            self.other.send(self._for_server(request))
        else:
            self.transport.pause_reading()
            self._connecting = asyncio.create_task(self._connect(request))

    def _refusal(self, request: h11.Request) -> tuple[int, str] | None:
        if len(self._shared.clients) > MOST_CONNECTIONS:
            return 503, f"phasetop's proxy holds at most {MOST_CONNECTIONS:,} connections."
        if not request.target.startswith(b"/"):
            return 400, "phasetop's proxy forwards to one server only. Use it as the base URL, not as http_proxy."
        # A web page can reach loopback under a name of its own. Ollama refuses that by the Host, which is rewritten.
        if self._shared.checks_host and not _names_this_machine(_header(request, b"host")):
            return 403, "phasetop's proxy listens on loopback, and answers only to localhost or 127.0.0.1."
        return None

    def _for_server(self, request: h11.Request) -> h11.Request:
        setup = self._shared.setup
        # With both lengths, the server and the relay could disagree on where the body ends.
        dropped = (b"host", b"content-length") if _header(request, b"transfer-encoding") else (b"host",)
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
        target = setup.prefix.encode() + request.target
        return h11.Request(method=request.method, target=target, headers=[(b"Host", setup.authority.encode()), *kept])

    async def _connect(self, request: h11.Request) -> None:
        setup, tls = self._shared.setup, self._shared.tls
        name = urlsplit(f"//{setup.authority}").hostname if tls else None
        opening = asyncio.get_running_loop().create_connection(
            lambda: ServerSide(self), setup.host, setup.port, ssl=tls, server_hostname=name
        )
        try:
            _, server = await asyncio.wait_for(opening, _CONNECT_TIMEOUT_S)
        except (OSError, asyncio.TimeoutError) as error:
            why = "its certificate is not trusted" if isinstance(error, ssl.SSLError) else "it does not answer"
            self.fail("unreachable", 502, f"phasetop's proxy cannot reach the server at {setup.authority}: {why}.")
            return
        finally:
            self._connecting = None
        if server.transport.is_closing():
            self.fail("unreachable", 502, "The server closed the connection at once.")
            return
        self.other = server
        server.send(self._for_server(request))
        self.transport.resume_reading()
        self.pass_on()

    def reply_ended(self, server_stays: bool) -> None:
        self._end_copy("complete")
        if not server_stays:
            self._drop_server()
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            self._finish()
            return
        self.http.start_next_cycle()
        self._close_after(_IDLE_TIMEOUT_S)
        self.transport.resume_reading()
        self.pass_on()

    def fail(self, how: Ending, status: int, message: str) -> None:
        """A reply that has begun can only be cut off, so that the client does not take it for whole."""
        self._end_copy(how)
        self._drop_server()
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self._is_over = True
            self.transport.close()
            return
        body = json.dumps({"error": {"message": message, "type": "proxy_error", "code": status}}).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Connection", "close")]
        with contextlib.suppress(h11.LocalProtocolError):  # the reply to HEAD has no body
            for event in (h11.Response(status_code=status, headers=headers), h11.Data(body), h11.EndOfMessage()):
                self.send(event)
        self._finish()

    def _finish(self) -> None:
        self._is_over = True
        self.transport.resume_reading()
        if self.http.their_state in (h11.SEND_BODY, h11.ERROR):
            self._close_after(_LINGER_S)
        else:
            self.transport.close()

    def _end_copy(self, how: Ending) -> None:
        copy, self.copy = self.copy, None
        if copy:
            copy.end(how)

    def _drop_server(self) -> None:
        server, self.other = self.other, None
        if server:
            server.other = None
            (server.transport.close if server.is_tunnel else server.transport.abort)()

    def _close_after(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.transport.close)


class ServerSide(_Side):
    def __init__(self, client: ClientSide) -> None:
        super().__init__(h11.Connection(h11.CLIENT))
        self.other = self._client = client
        self._is_reused = False

    def connection_lost(self, error: Exception | None) -> None:
        client = self._client
        if client.other is not self:
            return
        if self.is_tunnel:
            client.transport.close()
        elif self.http.our_state is h11.IDLE:
            client.other = None
        elif self._is_reused and self.http.their_state is h11.SEND_RESPONSE:
            # It may have timed the idle connection out as the request went. A client knows that, and tries again.
            client.transport.close()
            client.fail("server_broke_off", 502, "")
        elif error is None:  # this ends a reply that has no stated length
            self.data_received(b"")
        else:
            client.fail("server_broke_off", 502, "The server broke the connection off before it replied.")

    def pass_on(self) -> None:
        try:
            while self.other and not self.is_tunnel and (event := self.http.next_event()) is not h11.NEED_DATA:
                self._take(cast(h11.Event, event))
        except h11.ProtocolError:
            self._client.fail("server_broke_off", 502, "The server closed the connection, or its reply is not HTTP.")

    def _take(self, event: h11.Event) -> None:
        client, copy = self._client, self._client.copy
        if isinstance(event, h11.Response):  # h11 sends only HTTP/1.1, and mlx-lm speaks 1.0
            event = h11.Response(status_code=event.status_code, headers=event.headers, reason=event.reason)
        client.send(event)
        if isinstance(event, h11.Data):
            if copy:
                copy.reply_data(bytes(event.data))
        elif isinstance(event, h11.Response):
            if copy:
                copy.reply(event.status_code, _header(event, b"content-type"), _header(event, b"content-encoding"))
        elif isinstance(event, h11.EndOfMessage):
            self._end_reply()
        elif self.http.their_state is h11.SWITCHED_PROTOCOL:
            self._become_tunnel()

    def _end_reply(self) -> None:
        unread, has_closed = self.http.trailing_data
        stays = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE and not (unread or has_closed)
        if stays:
            self.http.start_next_cycle()
            self._is_reused = True
        self._client.reply_ended(stays)

    def _become_tunnel(self) -> None:
        client = self._client
        self.is_tunnel = client.is_tunnel = True
        client.transport.write(self.http.trailing_data[0])
        self.transport.write(client.http.trailing_data[0])
        client.transport.resume_reading()
