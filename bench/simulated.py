"""Watches the demo's simulated server on its virtual clock, through the ordinary collectors and analysis."""

from phasetop.cli.demo import simulated_target
from phasetop.cli.settings import Settings
from phasetop.demo.scenarios import Scenario
from phasetop.demo.virtual import VirtualEndpoint
from phasetop.monitor.analysis.snapshot import Snapshot
from phasetop.monitor.analysis.target import TargetAnalysis
from phasetop.monitor.server_feed import ServerFeed


class Simulated:
    def __init__(self, scenario: Scenario, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.endpoint = VirtualEndpoint(scenario)
        self.target = simulated_target(self.endpoint, self.endpoint.launch, self.settings)
        self.analysis = TargetAnalysis(self.target.setup)
        self._feed = ServerFeed(self.target, self.analysis.add, in_background=False)

    def tick(self) -> Snapshot:
        self.endpoint.sleep(self.settings.interval)
        self._feed.poll()
        self.analysis.add(self.endpoint.gpu.read(self.endpoint.clock()))
        return self.analysis.tick(self.endpoint.clock())

    def watch(self, ticks: int) -> list[Snapshot]:
        return [self.tick() for _ in range(ticks)]
