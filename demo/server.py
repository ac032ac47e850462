"""The simulation behind real HTTP on loopback, in real time."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.demo.gpu import SimulatedSource
from phasetop.demo.response import BadRequest, Response, error_response
from phasetop.demo.routes import Routes
from phasetop.demo.scenarios import Scenario
from phasetop.demo.simulation import Simulation

_LONGEST_CATCH_UP_S = 120.0
_MAX_BODY_BYTES = 8 << 20
_SOCKET_TIMEOUT_S = 30.0
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.0005, 0.5


class DemoServer:
    """No thread drives the simulation: whoever looks at it first brings it up to the present."""

    def __init__(self, scenario: Scenario, plain: bool = False) -> None:
        self.simulation = Simulation(scenario)
        self.launch = scenario.engine.launch
        self.gpu = SimulatedSource(self._read_gpu)
        self.routes = Routes(self.simulation, plain)
        self._lock = threading.Lock()
        self._epoch_s = time.monotonic() - self.simulation.now_s
        self._listener: _Listener | None = None

    def __enter__(self) -> "DemoServer":
        self._listener = _Listener(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Close the port and every connection, as a server that dies would."""
        if self._listener is not None:
            self._listener.stop()

    @property
    def url(self) -> str:
        if self._listener is None:
            raise RuntimeError("A DemoServer gets its port when its `with` block begins.")
        return f"http://127.0.0.1:{self._listener.server_address[1]}"

    @contextlib.contextmanager
    def present(self) -> Iterator[Simulation]:
        """The simulation, up to date and held still."""
        with self._lock:
            behind_s = time.monotonic() - self._epoch_s - self.simulation.now_s
            # After hours as a stopped job, simulating them all would look like a hang.
            self._epoch_s += max(behind_s - _LONGEST_CATCH_UP_S, 0.0)
            self.simulation.advance_to(time.monotonic() - self._epoch_s)
            yield self.simulation

    def seconds_until(self, simulated_s: float) -> float:
        return simulated_s + self._epoch_s - time.monotonic()

    def _read_gpu(self) -> DeviceReading:
        with self.present() as simulation:
            return simulation.gpu.reading()


class _Listener(socketserver.ThreadingTCPServer):
    # Not http.server's own, which looks up the host's name before it listens and can take seconds over that.
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, demo: DemoServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.demo = demo
        self._connections: set[socket.socket] = set()
        self._stopping = False
        self._thread = threading.Thread(target=self._accept, name="demo server", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._stopping:
            return
        self._stopping = True
        # A connection wakes the accepting thread at once, where `serve_forever` would have to poll.
        with contextlib.suppress(OSError), socket.create_connection(self.socket.getsockname(), timeout=1.0):
            self._thread.join(1.0)
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def _accept(self) -> None:
        while not self._stopping:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _SOCKET_TIMEOUT_S

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client hung up
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """The dashboard owns the terminal."""

    def do_GET(self) -> None:
        self._serve(b"")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if length.isdecimal() and len(length) < 16 and int(length) <= _MAX_BODY_BYTES:
            self._serve(self.rfile.read(int(length)))
        else:
            self.close_connection = True
            self._send(error_response(BadRequest(f"The body must be at most {_MAX_BODY_BYTES >> 20} MiB.", 413)))

    def _serve(self, body: bytes) -> None:
        demo = self.server.demo
        with demo.present():
            response = demo.routes.answer(self.command, self.path, body)
        try:
            self._send(response)
        finally:
            with demo.present():
                response.hang_up()

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        if response.body or response.complete:
            self.send_header("Content-Length", str(len(response.body)))
        else:
            self.send_header("Connection", "close")
        self.end_headers()
        while True:
            with self.server.demo.present() as simulation:
                parts = response.take(simulation.now_s)
                next_event_s = simulation.next_event_s
            for _, data in parts:
                self.wfile.write(data)
            if response.complete or self._hangs_up_within(self.server.demo.seconds_until(next_event_s)):
                return

    def _hangs_up_within(self, seconds: float) -> bool:
        self.connection.settimeout(min(max(seconds, _SHORTEST_WAIT_S), _LONGEST_WAIT_S))
        try:
            return not self.connection.recv(4096)
        except TimeoutError:
            return False
        finally:
            self.connection.settimeout(_SOCKET_TIMEOUT_S)
