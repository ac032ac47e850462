"""Watches the demo's simulated server on its virtual clock, through the ordinary collectors and analysis."""

import contextlib
import itertools
from collections.abc import Iterable

from bench.virtual import VirtualEndpoint
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.simulated import simulated_target
from phasetop.demo.request_source import SimulatedRequests
from phasetop.demo.scenarios import Scenario
from phasetop.monitor.live.server_poller import ServerFeed
from phasetop.monitor.live.session import Listener
from phasetop.monitor.pipeline import Event, TargetAnalysis
from phasetop.monitor.snapshot.server import Snapshot


class Simulated:
    def __init__(
        self, scenario: Scenario, settings: Settings | None = None, listeners: Iterable[Listener] = ()
    ) -> None:
        self.settings, self.listeners = settings or Settings(), list(listeners)
        self.endpoint = VirtualEndpoint(scenario)
        self.target = simulated_target(self.endpoint, self.endpoint.launch, self.settings)
        self.analysis = TargetAnalysis(self.target.setup)
        for listener in self.listeners:
            listener.target_added(0, self.target.setup)
        self._feed = ServerFeed(self.target, self._deliver, in_background=False)
        self._requests = SimulatedRequests(lambda: contextlib.nullcontext(self.endpoint.simulation), itertools.count(1))

    def _deliver(self, event: Event) -> None:
        for listener in self.listeners:
            listener.event(0, event)
        self.analysis.add(event)

    def tick(self) -> Snapshot:
        self.endpoint.sleep(self.settings.interval)
        self._feed.poll()
        self._deliver(self.endpoint.gpu.read(self.endpoint.clock()))
        self._deliver(self._requests.read(self.endpoint.clock()))
        snapshot = self.analysis.tick(self.endpoint.clock())
        for listener in self.listeners:
            listener.tick(snapshot.time_s, (snapshot,))
        return snapshot

    def watch(self, ticks: int) -> list[Snapshot]:
        return [self.tick() for _ in range(ticks)]
