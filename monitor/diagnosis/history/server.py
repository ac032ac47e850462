"""All that the rules need to remember of a server. Its size is bounded, however long the server is watched."""

import math
from collections import deque

from phasetop.monitor.diagnosis.history.baseline import Baseline
from phasetop.monitor.diagnosis.history.graphs import GraphUse
from phasetop.monitor.diagnosis.history.loads import LoadLog
from phasetop.monitor.diagnosis.history.outcomes import OutcomeLog
from phasetop.monitor.diagnosis.history.prompts import PromptLog
from phasetop.monitor.diagnosis.history.queue import QueueTracker
from phasetop.monitor.diagnosis.history.stalls import StallTracker
from phasetop.monitor.diagnosis.history.tick import TickDelta, delta_between
from phasetop.monitor.snapshot.server import Figures, Snapshot

_RECENT_S, _RECENT_TICKS = 15.0, 150
_UTILISATION_LAG_S = 3.0
_LONGEST_SILENCE_S = 60.0  # between two ticks: beyond it the machine was suspended


class ServerHistory:
    def __init__(self) -> None:
        self.loads = LoadLog()
        self.outcomes = OutcomeLog()
        self.prompts = PromptLog()
        self.baseline = Baseline()
        self.worked_s = self.probed_s = -math.inf  # when each was last seen
        self.gpu_busy_while_idle: float | None = None
        self._model: str | None = None
        self._restarts = 0
        self._tick_s = 1.0
        self._ticked_s: float | None = None
        self._start_run()

    def _start_run(self) -> None:
        self.recent: deque[TickDelta] = deque(maxlen=_RECENT_TICKS)
        self.queue = QueueTracker()
        self.stalls = StallTracker()
        self.graphs = GraphUse()
        self.most_running = 0.0
        self.frozen_s = 0.0  # requests have run or waited for so long with no token and no change in the KV pool
        self.lopsided: tuple[int, float] | None = None  # the replica that queues while another has room, and since when
        self._total: Figures | None = None

    def add(self, snapshot: Snapshot) -> None:
        time_s = snapshot.time_s
        self.loads.add(snapshot)
        self.outcomes.add(time_s, snapshot.total)
        was_suspended = self._follow_clock(time_s)
        self._follow_model(snapshot)
        if snapshot.probing:
            self.worked_s = self.probed_s = time_s
        from_requests = "running" in snapshot.from_requests and snapshot.status in ("ok", "no_metrics")
        if was_suspended or not (snapshot.replicas or from_requests):
            if self._total is not None:
                self._start_run()
        elif snapshot.in_long_batch:
            self.worked_s = time_s
        elif self._total is None or snapshot.total.span_s > self._total.span_s:
            self._add_delta(delta_between(self._total or snapshot.total, snapshot), snapshot)
            self._total = snapshot.total
        elif self.recent and (self.recent[-1].has_requests or self.recent[-1].has_output):
            self.worked_s = time_s  # no new reading, as between two scrapes of Prometheus, so the last one stands

    def _follow_clock(self, time_s: float) -> bool:
        """Learns the time between ticks, and says whether the machine was suspended since the last."""
        gap_s = 0.0 if self._ticked_s is None else time_s - self._ticked_s
        self._ticked_s = time_s
        if gap_s > 0:
            self._tick_s = gap_s if self._total is None else 0.8 * self._tick_s + 0.2 * gap_s
        return gap_s > max(_LONGEST_SILENCE_S, 4 * self._tick_s)

    def _follow_model(self, snapshot: Snapshot) -> None:
        if snapshot.info and snapshot.info.model and snapshot.info.model != self._model:
            self._model, self.baseline, self.prompts = snapshot.info.model, Baseline(), PromptLog()
        if snapshot.restarts != self._restarts:
            self._restarts, self.prompts = snapshot.restarts, PromptLog()
            self._start_run()

    def _add_delta(self, tick: TickDelta, snapshot: Snapshot) -> None:
        before = self.recent[-1] if self.recent else None
        self.recent.append(tick)
        while len(self.recent) > 3 and self.recent[0].time_s < tick.time_s - _RECENT_S:
            self.recent.popleft()
        self.queue.add(tick)
        self.graphs.add(snapshot.replicas)
        self.frozen_s = self.frozen_s + tick.elapsed_s if before and _stands_still(tick, before) else 0.0
        self._note_lopsidedness(snapshot)
        if tick.has_requests or tick.has_output:
            self.worked_s = tick.time_s
        if tick.running or tick.has_output or (before and (before.running or before.computed)):
            self._add_work(tick, before, snapshot)
        elif tick.time_s - self.worked_s > _UTILISATION_LAG_S:
            shares = [each.busy_share for each in snapshot.hardware.serving if each.kind == "gpu"]
            self.gpu_busy_while_idle = max(filter(None, shares), default=0.0) if snapshot.idle else None

    def _add_work(self, tick: TickDelta, before: TickDelta | None, snapshot: Snapshot) -> None:
        total = snapshot.total
        self.most_running = max(self.most_running, tick.running)
        self.prompts.add(tick, total.requests is not None, total.prompt_tokens_cached is not None)
        if tick.elapsed_s:
            self.stalls.add(tick, before, snapshot.now, self._tick_s)
            self.baseline.add(tick.time_s, tick.elapsed_s, snapshot.now)

    def _note_lopsidedness(self, snapshot: Snapshot) -> None:
        if len(snapshot.replicas) < 2:
            return
        replicas = [view.latest for view in snapshot.replicas]
        index = max(range(len(replicas)), key=lambda each: replicas[each].waiting or 0.0)
        room = (replicas[index].running or 0.0) / 2
        spare = any(each.running is not None and each.running <= room and not each.waiting for each in replicas)
        if not (replicas[index].waiting and spare) or snapshot.probing:
            self.lopsided = None
        elif self.lopsided is None or self.lopsided[0] != index:
            self.lopsided = (index, snapshot.time_s)


def _stands_still(tick: TickDelta, before: TickDelta) -> bool:
    has_moved = tick.has_output or tick.first_tokens or tick.kv_occupancy != before.kv_occupancy
    return tick.has_requests and before.has_requests and not has_moved
