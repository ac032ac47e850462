"""Probes the demo's simulated server on its virtual clock, watched through the ordinary collectors."""

import threading

from msgspec.structs import replace

from bench.virtual import VirtualEndpoint
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.simulated import simulated_target
from phasetop.collectors.readings.process import Launch
from phasetop.demo.cost import CostModel
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.live.server_poller import ServerFeed
from phasetop.monitor.pipeline import TargetAnalysis
from phasetop.monitor.probe.runner import Probe


class Simulated:
    def __init__(self, scenario="idle", plain=False, card=None, shows_slots=True, **engine):
        chosen = SCENARIOS[scenario]
        settings = replace(chosen.engine, **engine)
        self.scenario = replace(chosen, engine=settings, card=card or chosen.card)
        self.endpoint = VirtualEndpoint(self.scenario, plain)
        self.truth = CostModel(self.scenario.model, self.scenario.card, settings).coefficients
        target = simulated_target(self.endpoint, self.endpoint.launch if shows_slots else Launch(), Settings())
        self._analysis = TargetAnalysis(target.setup)
        self._feed = ServerFeed(target, self._analysis.add, in_background=False)
        self._lock = threading.Lock()
        self._snapshot = None

    def look(self):
        """Polls once a virtual second, as the monitor would."""
        with self._lock:
            if self._snapshot is None or self.endpoint.clock() >= self._snapshot.time_s + 1:
                self._feed.poll()
                self._analysis.add(self.endpoint.gpu.read(self.endpoint.clock()))
                self._snapshot = self._analysis.tick(self.endpoint.clock())
            return self._snapshot

    def probe(self, test="quick", budget_s=None, **options):
        return Probe(self.endpoint, self.look, test, budget_s, **options).run()
