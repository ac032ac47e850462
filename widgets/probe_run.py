"""The dashboard's probe: run on a daemon thread, so that the screen stays live and can cancel it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from phasetop.monitor.live.server_poller import Target
from phasetop.monitor.live.session import Session
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.probe.runner import TESTS, Probe, ProbeProgress, ProbeResult
from phasetop.monitor.snapshot.server import Snapshot


@dataclass(slots=True)
class ProbeRun:
    """Of one target."""

    session: Session
    name: str  # of the target
    on_change: Callable[[], None]
    test: str = "quick"  # the one chosen
    progress: ProbeProgress | None = None
    result: ProbeResult | None = None
    _probe: Probe | None = None
    _target: Target = field(init=False)
    _last: Snapshot = field(init=False)  # it stands in once the target has left

    def __post_init__(self) -> None:
        pairs = zip(self.session.targets, self.session.snapshots, strict=False)
        self._target, self._last = next(pair for pair in pairs if pair[1].name == self.name)

    @property
    def running(self) -> bool:
        return self._probe is not None

    def cost(self) -> str:
        return self._new_probe().cost()

    def choose(self, steps: int) -> None:
        if not self.running:
            names = list(TESTS)
            self.test = names[(names.index(self.test) + steps) % len(names)]

    def start(self) -> None:
        if not self.running:
            self._probe, self.progress, self.result = self._new_probe(), None, None
            threading.Thread(target=self._run, args=(self._probe,), daemon=True).start()

    def cancel(self) -> None:
        if probe := self._probe:
            probe.cancel()

    def _new_probe(self) -> Probe:
        return Probe(self._target.endpoint, self._look, self.test, on_progress=self._advance)

    def _look(self) -> Snapshot:
        self._last = next((each for each in self.session.snapshots if each.name == self.name), self._last)
        return self._last

    def _advance(self, progress: ProbeProgress) -> None:
        self.progress = progress
        self.on_change()

    def _run(self, probe: Probe) -> None:
        clock, index = self._target.endpoint.clock, self.session.index_of(self._target)
        self.session.post(index, ProbeEvent(clock(), running=True))
        try:
            self.result = probe.run()
        finally:
            speeds = self.result.speeds() if self.result else None
            self.session.post(index, ProbeEvent(clock(), running=False, speeds=speeds))
            self._probe = None
            self.on_change()
