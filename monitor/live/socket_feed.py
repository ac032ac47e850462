"""Decides whether a target's sockets are read, and says why where they cannot be."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import psutil
from msgspec import Struct

from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.readings.request import RequestReading
from phasetop.collectors.transport.address import Address

if TYPE_CHECKING:
    from phasetop.collectors.sockets.source import SocketWatch
    from phasetop.collectors.sockets.tracker import Layout

_PROXY = "start phasetop with --proxy PORT and point the clients at it"
_OFF = f"The setting `requests` is off. Give --requests auto, or {_PROXY}."
_NOT_LINUX = f"Only Linux shows a server's connections. To see its requests, {_PROXY}."
_NOT_LOCAL = f"The server is on another machine. To see its requests, run phasetop there, or {_PROXY}."
_IN_CONTAINER = f"The server is in a container. To see its requests, run phasetop as root or inside it, or {_PROXY}."
_PUBLISHED_PORT = "Only requests from this machine are seen: the server is in a container. Run as root to see all."
_NEAR_END = "Only requests through this machine's port {port} are seen: the server may be behind it, and have others."
_REFUSED = f"The kernel does not show this server's connections ({{why}}). To see its requests, {_PROXY}."
_WORKING_CORES = 0.2


class _Unreadable(Exception):
    """Its text says why, and the way round."""


class _Opened(Struct, frozen=True):
    watch: "SocketWatch"
    port: int
    has_runners: bool  # they are in the namespace that is watched
    partial: str | None = None


class SocketFeed:
    def __init__(
        self, address: Address, mode: str, ids: Iterator[int], helper_pids: Callable[[], tuple[int, ...]]
    ) -> None:
        """`mode` is the setting `requests`."""
        self._address, self._mode, self._ids, self._helper_pids = address, mode, ids, helper_pids
        self._reading: EngineReading | None = None
        self._engine_lacks = False
        self._opened: _Opened | None = None
        self._tried_for: object = None  # the server whose sockets were opened, or could not be
        self._cpu: tuple[float, float] | None = None

    def note(self, reading: EngineReading) -> None:
        if reading.status in ("down", "stale") or reading.in_long_batch:
            return  # it says nothing new of the server, and its requests matter all the more
        self._reading, self._engine_lacks = reading, _lacks_figures(reading)

    def read(self, time_s: float, asked: bool, is_last: bool) -> RequestReading | None:
        """`asked` is whether the user looks at single requests now. None means no news."""
        reading = self._reading
        if reading is None or not (asked or self._engine_lacks or self._mode == "on"):
            self.close()
            return None
        server = self._identity(reading)
        try:
            if server != self._tried_for:
                self.close()
                self._tried_for = server
                self._opened = self._open(reading)
            return self._read(self._opened, reading, time_s, is_last) if self._opened else None
        except (_Unreadable, OSError) as error:
            problem = _REFUSED.format(why=error.strerror) if isinstance(error, OSError) else str(error)
            self.close()
            self._tried_for = server
            return RequestReading(time_s, "sockets", problem=problem)

    def close(self) -> None:
        opened, self._opened, self._tried_for = self._opened, None, None
        if opened is not None:
            opened.watch.close()

    def _identity(self, reading: EngineReading) -> object:
        """It changes when other sockets must be read, as after a container's restart. A new runner is no change."""
        if reading.process is None or sys.platform != "linux":
            return reading.process is not None
        from phasetop.collectors.sockets.namespace import namespace_of

        namespace = namespace_of(reading.process.pids[0])
        return (namespace, reading.process.port) if namespace or self._tried_for is None else self._tried_for

    def _read(self, opened: _Opened, reading: EngineReading, time_s: float, is_last: bool) -> RequestReading:
        layout = _layout(reading, opened.port, opened.has_runners)
        in_flight, finished = opened.watch.read(layout, self._is_working(reading, time_s), is_last)
        return RequestReading(
            time_s, "sockets", in_flight, finished, partial=opened.partial, shows_queue=opened.watch.shows_queue
        )

    def _open(self, reading: EngineReading) -> _Opened:
        if self._mode == "off":
            raise _Unreadable(_OFF)
        if reading.process is None and not self._address.is_loopback:
            raise _Unreadable(_NOT_LOCAL)
        if sys.platform != "linux":
            raise _Unreadable(_NOT_LINUX)
        from phasetop.collectors.sockets import namespace
        from phasetop.collectors.sockets.kernel import Counters
        from phasetop.collectors.sockets.source import SocketWatch

        def watch(counters: Counters, port: int, partial: str | None = None, home: Counters | None = None) -> _Opened:
            layout = _layout(reading, port, partial is None)
            source = SocketWatch(counters, layout, self._ids, self._helper_pids, home)
            return _Opened(source, port, partial is None, partial)

        process, port, home = reading.process, self._address.port, Counters()
        partial, problem = (None, _NOT_LOCAL) if process else (_NEAR_END.format(port=port), _NOT_LOCAL)
        if process and namespace.namespace_of(process.pids[0]) not in (None, namespace.namespace_of(os.getpid())):
            try:
                return watch(namespace.counters_of(process.pids[0]), process.port or port, home=home)
            except PermissionError:
                partial, problem = _PUBLISHED_PORT, _IN_CONTAINER
        if not home.listens_on(port) or (problem == _IN_CONTAINER and not self._address.is_loopback):
            home.close()
            raise _Unreadable(problem)
        return watch(home, port, partial)

    def _is_working(self, reading: EngineReading, time_s: float) -> bool:
        """Whether the server has been at work since the last tick, by its own count or else by its CPU time."""
        if any(replica.counters.generated_tokens is not None for replica in reading.replicas):
            return any(replica.running or replica.waiting for replica in reading.replicas)
        try:
            used_s = (
                sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in reading.process.pids) if reading.process else 0
            )
        except psutil.Error:
            return False
        before, self._cpu = self._cpu, (time_s, used_s)
        return before is not None and used_s - before[1] > _WORKING_CORES * (time_s - before[0])


def _lacks_figures(reading: EngineReading) -> bool:
    """Its metrics lack a live rate, TTFT or the queue. A local server's TTFT is also worth more than a rough mean."""
    if reading.info is None or reading.status == "unauthorized":
        return False
    quirks = reading.quirks
    return (
        not reading.replicas
        or quirks.counts_at_request_end
        or any(
            replica.counters.generated_tokens is None
            or replica.waiting is None
            or (replica.latencies.ttft is None and not quirks.histograms_start_late)
            or (reading.process is not None and replica.latencies.ttft is not None and not replica.latencies.ttft.edges)
            for replica in reading.replicas
        )
    )


def _layout(reading: EngineReading, port: int, with_runners: bool) -> "Layout":
    from phasetop.collectors.sockets.tracker import Layout

    runners = reading.process.runners if reading.process and with_runners else ()
    return Layout(
        port,
        reading.info.model if reading.info else None,
        {runner.port: runner.model for runner in runners},
        has_model=reading.status != "sleeping" or bool(runners),
    )
