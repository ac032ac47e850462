"""The simulated server with no sockets and no waiting, for whatever must not depend on the machine's speed."""

import contextlib
import copy
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from bench.audited import AuditedSimulation
from bench.lockstep import Lockstep
from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.collectors.transport.address import Address, parse_address
from phasetop.collectors.transport.http import (
    LONGEST_WAIT_S,
    TIMEOUT_S,
    Endpoint,
    Reply,
    ReplyTimeout,
    Stream,
    TransportError,
)
from phasetop.demo.gpu import SimulatedSource
from phasetop.demo.response import Response
from phasetop.demo.routes import Routes
from phasetop.demo.scenarios import Scenario

# A name that never resolves, so that nothing mistakes a real local server for this one.
_ADDRESS = parse_address("demo.invalid:8000")


class VirtualEndpoint(Endpoint):
    """`clock()` is the simulation's time. Only `sleep` and waiting for generated tokens advance it.

    One thread gets the same results on every run, and may hold several streams open at once.

    Several threads move in lockstep: the clock advances by one event at a time, and only while all of them wait
    here, for a chunk or in `sleep`. So workers started together send at the same instant and share a batch, and one
    that follows a request with another loses no time in between. Only the order within an instant is left to chance.
    This covers the thread that made the endpoint and all started since. One that stays away, as in a `join`, stops
    holding the clock after 0.1 s of real time, or 2 s if it has a stream open. It then holds it again only from its
    next stream or sleep: to send at an exact point of another stream, start the sender from that stream's thread.
    """

    def __init__(self, scenario: Scenario, plain: bool = False) -> None:
        super().__init__(_ADDRESS)
        self.simulation = AuditedSimulation(scenario)
        self.launch = scenario.engine.launch
        self.gpu = SimulatedSource(self._read_gpu)
        self.clock = lambda: self.simulation.now_s
        self._routes = Routes(self.simulation, plain)
        self._lockstep = Lockstep(self.simulation)
        self._in_flight: set[Response] = set()

    def sleep(self, seconds: float) -> None:
        with self._lockstep.lock:
            self._lockstep.wait(lambda: False, self.clock() + seconds)

    def another(self, address: Address | None = None) -> "VirtualEndpoint":
        """The same server and clock, with requests of its own to `abort`."""
        other = copy.copy(self)
        other.address = address or self.address
        other._in_flight = set()
        return other

    def get_patiently(self, paths: Sequence[str], still_alive: Callable[[], bool]) -> list[Reply]:
        return [self.get(path, LONGEST_WAIT_S) for path in paths]

    def get(self, path: str, timeout_s: float = TIMEOUT_S) -> Reply:
        with self._lockstep.lock:
            response, now_s = self._routes.answer("GET", path), self.clock()
        return Reply(response.status, response.body.decode(), now_s, now_s)

    def post(self, path: str, body: Mapping[str, object], timeout_s: float = TIMEOUT_S) -> Reply:
        with self.stream(path, body, timeout_s) as stream:
            text = b"".join(data for _, data in stream.reads).decode()
            return Reply(stream.status, text, stream.sent_s, self.clock())

    @contextlib.contextmanager
    def stream(self, path: str, body: Mapping[str, object], timeout_s: float) -> Iterator[Stream]:
        thread = threading.current_thread()
        with self._lockstep.lock:
            response, sent_s = self._routes.answer("POST", path, json.dumps(dict(body)).encode()), self.clock()
            self._in_flight.add(response)
            self._lockstep.count_streams(thread, +1)
        try:
            yield Stream(response.status, sent_s, self._reads(response, timeout_s))
        finally:
            with self._lockstep.lock:
                response.hang_up()
                self._in_flight.discard(response)
                self._lockstep.count_streams(thread, -1)

    def abort(self) -> None:
        with self._lockstep.lock:
            for response in self._in_flight:
                response.hang_up()
            self._in_flight.clear()
            self._lockstep.lock.notify_all()

    def _reads(self, response: Response, timeout_s: float) -> Iterator[tuple[float, bytes]]:
        def has_news() -> bool:
            return response.ready or response not in self._in_flight

        while not response.complete:
            with self._lockstep.lock:
                if not self._lockstep.wait(has_news, self.clock() + timeout_s):
                    raise ReplyTimeout(f"{self.address.label} gave no full reply in {timeout_s:.0f} s.")
                if response not in self._in_flight:
                    raise TransportError(f"{self.address.label} broke off its reply.")
                parts = response.take(self.clock())
            yield from parts

    def _read_gpu(self) -> DeviceReading:
        with self._lockstep.lock:
            return self.simulation.gpu.reading()
