"""How many requests SGLang runs now.

Its reports are up to 15 decode steps old, and the one made at a prefill leaves out the requests just prefilled. The
counts of admitted and of finished requests are live, so their difference is used. Aborts and retractions make it drift,
so it is set right whenever a report can be trusted.
"""

from phasetop.collectors.engines.sglang import metrics
from phasetop.collectors.engines.sglang.loads import LoadReport
from phasetop.collectors.readings.engine import Replica
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Scrape

_LONGEST_UNCHECKED_S = 30.0


class RunningCount:
    """For one run of a server with one replica."""

    def __init__(self) -> None:
        self._counts: tuple[float, float] | None = None
        self._made_at: float | None = None
        self._running_offset = self._admitted_offset = 0.0
        self._checked_s: float | None = None

    def corrected(self, replica: Replica, scrape: Scrape, report: LoadReport) -> Replica:
        load = next(iter(report.loads.values()))
        if load.running is None or load.queued is None or load.made_at is None or load.received is None:
            return replica
        admitted = replica.latencies.queue.count if replica.latencies.queue else 0.0
        finished = scrape.total(metrics.FINISHED) or 0.0
        admitted_when_reported = load.received - load.queued
        is_steady = (admitted, finished) == self._counts and load.made_at != self._made_at
        is_empty = not (load.running or load.used_tokens or replica.waiting)
        self._counts, self._made_at = (admitted, finished), load.made_at
        # A report of no requests beside KV in use was made at a prefill.
        if is_empty or (is_steady and load.running):
            self._running_offset = admitted - finished - load.running
            self._admitted_offset = admitted - admitted_when_reported
            self._checked_s = report.time_s
        if self._checked_s is None or report.time_s - self._checked_s > _LONGEST_UNCHECKED_S:
            return replace(replica, running=max(load.running, 1.0)) if load.used_tokens else replica
        running = max(admitted - finished - self._running_offset, 0.0)
        # Those admitted since the report are in prefill, and no longer wait.
        in_prefill = max(admitted - admitted_when_reported - self._admitted_offset, 0.0)
        waiting = max((replica.waiting or 0.0) - in_prefill, 0.0)
        return replace(
            replica,
            running=min(running, replica.slot_limit or running),
            waiting=waiting,
            unreceived=None if replica.unreceived is None else min(replica.unreceived, waiting),
        )
