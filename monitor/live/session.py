"""Watches targets live. Pollers put events on one queue, and `ticks` feeds them to the analysis."""

import functools
import itertools
import math
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from phasetop.collectors.clock import now_s
from phasetop.collectors.hardware.sources import HardwareSource
from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.readings.hardware import HardwareReading
from phasetop.collectors.readings.request import ProxyControl, RequestSource
from phasetop.collectors.transport.http import TIMEOUT_S
from phasetop.monitor.fleet import FleetAnalysis
from phasetop.monitor.live.polling import Poller
from phasetop.monitor.live.server_poller import ServerFeed, Target
from phasetop.monitor.live.socket_feed import SocketFeed
from phasetop.monitor.pipeline import Event, SourceStarted, TargetLeft, TargetSetup
from phasetop.monitor.snapshot.server import Snapshot

NONE_FOUND = "No LLM server is running on this machine. Name one, as in `phasetop host:8000`, or try `phasetop demo`."
_GRACE = 0.4  # of an interval: how long a tick waits for slow sources
_LONGEST_GRACE_S = 1.0
_LONGEST_HEAD_START_S = 0.01
_DISCOVER_EVERY_S = 3.0

LocalHardware = Callable[[Callable[[], frozenset[int]]], Sequence[HardwareSource]]


def unix_time_of(snapshots: Sequence[Snapshot]) -> float:
    """Of a tick that has just been taken. The analysis took a while, and requests are dated from this."""
    return time.time() - (now_s() - snapshots[0].time_s if snapshots else 0.0)


class Listener(Protocol):
    """Sees all that the analysis sees, in the same order. It is called on the thread that iterates `ticks`."""

    def target_added(self, index: int, setup: TargetSetup) -> None: ...

    def event(self, index: int | None, event: Event) -> None:
        """An event with no index is for every target."""

    def tick(self, time_s: float, snapshots: Sequence[Snapshot]) -> None: ...


class _Watched(Struct, frozen=True):
    target: Target
    feed: ServerFeed
    pollers: list[Poller]
    sockets: SocketFeed | None


class Session:
    def __init__(
        self,
        targets: Sequence[Target],
        interval_s: float,
        local_hardware: LocalHardware,
        discover: Callable[[], Sequence[Target]] | None = None,
        why_empty: Callable[[], str] = lambda: NONE_FOUND,
        requests: str | None = None,
    ) -> None:
        """`discover` is asked every few seconds for targets that have appeared.

        `requests` is the setting of that name. Without it, sockets are never read.
        """
        self._requests_setting = requests
        self.why_empty = why_empty  # what to tell the user while there is no target
        self.notice: Callable[[], str | None] = lambda: None  # what to tell the user of servers that are left out
        self.interval_s = interval_s
        self.snapshots: tuple[Snapshot, ...] = ()
        self.listeners: list[Listener] = []
        self.proxy: ProxyControl | None = None
        self._local_hardware: LocalHardware | None = local_hardware
        self._fleet = FleetAnalysis()
        self._watched: dict[int, _Watched] = {}  # by index, which is never used again
        self._indices = itertools.count()
        self._pollers: list[Poller] = []
        self._request_sources: list[tuple[int, RequestSource]] = []
        self._request_ids: defaultdict[int, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._requests_wanted = False
        self._started_sources: list[SourceStarted] = []
        self._events: queue.SimpleQueue[tuple[int | None, Event]] = queue.SimpleQueue()
        self._arrivals: queue.SimpleQueue[Sequence[Target]] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._woken = threading.Event()
        self._arrivals.put(targets)
        if discover is not None:
            threading.Thread(target=self._keep_discovering, args=(discover,), daemon=True).start()

    @property
    def targets(self) -> list[Target]:
        """Those that are watched now, in the order of `snapshots`."""
        return [each.target for each in list(self._watched.values())]

    def index_of(self, target: Target) -> int:
        """For `post`. An event for a target that has left is dropped."""
        return next((index for index, each in list(self._watched.items()) if each.target is target), -1)

    def post(self, index: int | None, event: Event) -> None:
        """From any thread."""
        self._events.put((index, event))

    def add_request_source(self, index: int, source: RequestSource) -> None:
        """It is read at each tick, and closed when the session stops."""
        self._request_sources.append((index, source))

    def request_ids(self, index: int) -> Iterator[int]:
        """The numbers for a target's requests, which all its sources share."""
        return self._request_ids[index]

    def want_requests(self, wanted: bool) -> None:
        """From any thread: whether single requests are asked for even of a server whose metrics lack nothing."""
        self._requests_wanted = wanted

    def finish(self) -> None:
        """From any thread: `ticks` gives one last tick at once, from readings that are newer than this call."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        for poller in list(self._pollers):
            poller.stop()
        for _, source in self._request_sources:
            source.close()
        for each in list(self._watched.values()):
            if each.sockets:
                each.sockets.close()

    def ticks(self, duration_s: float | None = None) -> Iterator[tuple[Snapshot, ...]]:
        """Every target's snapshot, at once and then each interval, with a last one when `duration_s` is up."""
        start_s = now_s()
        end_s = math.inf if duration_s is None else start_s + duration_s
        due_s, grace_s = start_s, max(min(self.interval_s, _LONGEST_GRACE_S), 0.5)
        while True:
            finishing = self._woken.wait(max(due_s - now_s(), 0.0))
            if finishing:
                self._wait_for(list(self._pollers), TIMEOUT_S)  # one that is busy would not be asked again
            if self._stopped.is_set():
                return
            is_last = finishing or due_s >= end_s
            yield self._tick(TIMEOUT_S if finishing else _LONGEST_GRACE_S if is_last else grace_s, is_last)
            if is_last:
                return
            grace_s = min(_GRACE * self.interval_s, _LONGEST_GRACE_S)
            # Ticks that were missed, as in a suspend, are skipped and not made up for.
            due_s = start_s + self.interval_s * math.floor((now_s() - start_s) / self.interval_s + 1.1)
            due_s = end_s if due_s > end_s - self.interval_s / 10 else due_s

    def _tick(self, grace_s: float, is_last: bool) -> tuple[Snapshot, ...]:
        while not self._arrivals.empty():
            for target in self._arrivals.get():
                self._add(target)
        self._poll(list(self._pollers), grace_s)
        for index in [index for index, each in self._watched.items() if each.target.endpoint.has_left]:
            self._remove(index)
        # This machine's hardware is left alone until a target turns out to run on it.
        if self._local_hardware and (self._server_pids() or any(each.setup.placement.local for each in self.targets)):
            sources, self._local_hardware = self._local_hardware(self._server_pids), None
            self._poll([self._add_hardware(source, None) for source in sources], min(grace_s, 0.2))
        while not self._events.empty():
            self._deliver(*self._events.get())
        self._read_requests(is_last)
        time_s = now_s()
        self.snapshots = self._fleet.tick(time_s)
        for listener in self.listeners:
            listener.tick(time_s, self.snapshots)
        return self.snapshots

    def _read_requests(self, is_last: bool) -> None:
        """After the engines' readings, which say whose sockets are needed."""
        for index, source in self._request_sources:
            self._deliver(index, source.read(now_s()))
        for index, each in self._watched.items():
            if each.sockets and (reading := each.sockets.read(now_s(), self._requests_wanted, is_last)):
                self._deliver(index, reading)

    def _proxy_pids(self) -> tuple[int, ...]:
        return (self.proxy.pid,) if self.proxy else ()

    def _poll(self, pollers: list[Poller], grace_s: float) -> None:
        """Each gets a short head start: threads that all run at once spend a fifth of their time on taking turns."""
        head_start_s = min(_LONGEST_HEAD_START_S, grace_s / max(len(pollers), 1))
        asked = []
        for poller in pollers:
            if poller.ask():
                asked.append(poller)
                poller.wait(head_start_s)
        self._wait_for(asked, grace_s)

    def _wait_for(self, pollers: list[Poller], grace_s: float) -> None:
        end_s = now_s() + grace_s
        for poller in reversed(pollers):  # by the time the last has finished, most have
            if not self._stopped.is_set():
                poller.wait(max(end_s - now_s(), 0.0))

    def _deliver(self, index: int | None, event: Event) -> None:
        if index is not None and index not in self._watched:
            return  # a late reading of a target that has left
        for listener in self.listeners:
            listener.event(index, event)
        self._fleet.add(index, event)
        if index is not None and isinstance(event, EngineReading) and (sockets := self._watched[index].sockets):
            sockets.note(event)

    def _add(self, target: Target) -> None:
        index = next(self._indices)
        feed = ServerFeed(target, functools.partial(self.post, index))
        setting, address = self._requests_setting, target.endpoint.address
        sockets = SocketFeed(address, setting, self.request_ids(index), self._proxy_pids) if setting else None
        watched = self._watched[index] = _Watched(target, feed, [Poller(feed.poll, feed.report_fault)], sockets)
        self._pollers += watched.pollers
        self._fleet.add_target(index, target.setup)
        for listener in self.listeners:
            listener.target_added(index, target.setup)
        for started in self._started_sources:
            self.post(index, SourceStarted(now_s(), started.source))
        if target.remote_hardware is not None:
            watched.pollers.append(self._add_hardware(target.remote_hardware, index))

    def _remove(self, index: int) -> None:
        self._deliver(index, TargetLeft(now_s()))
        left = self._watched.pop(index)
        if left.sockets:
            left.sockets.close()
        for poller in left.pollers:
            poller.stop()
            self._pollers.remove(poller)

    def _add_hardware(self, source: HardwareSource, index: int | None) -> Poller:
        def report_fault(fault: str) -> None:
            self.post(index, HardwareReading(source.name, now_s(), problem=f"The {source.name} failed with {fault}"))

        started = SourceStarted(now_s(), source.name, remote=index is not None)
        self.post(index, started)
        if index is None:
            self._started_sources.append(started)
        self._pollers.append(Poller(lambda: self.post(index, source.read(now_s())), report_fault))
        return self._pollers[-1]

    def _server_pids(self) -> frozenset[int]:
        return frozenset(pid for each in list(self._watched.values()) for pid in each.feed.pids)

    def _keep_discovering(self, discover: Callable[[], Sequence[Target]]) -> None:
        while not self._stopped.wait(_DISCOVER_EVERY_S):
            self._arrivals.put(discover())
