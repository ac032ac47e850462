"""The recent work of one replica."""

from collections import deque
from typing import Any

from phasetop.collectors.readings.engine import Quirks, Replica
from phasetop.monitor.serving.deltas import EngineDelta, work_between
from phasetop.monitor.serving.departures import Departures
from phasetop.monitor.serving.phases import PhaseSplit, split_by_request_times
from phasetop.monitor.serving.shortfalls import Shortfalls
from phasetop.monitor.serving.sliding_total import Interval, SlidingTotal

_LONGEST_PREFILL_POLLS = 3600


class ReplicaHistory:
    """For one run of the server."""

    def __init__(self, time_s: float, replica: Replica) -> None:
        self.time_s = time_s
        self.latest = replica
        self.window = SlidingTotal()
        self.revised_from_s = time_s  # the last `book` changed nothing earlier than this
        self.phases_estimated = False
        self._phases = PhaseSplit(replica)
        self._shortfalls, self._departures = Shortfalls(), Departures(replica)
        self._unreported: deque[Interval] = deque()
        self._prefill_speed: float | None = None
        # While a prompt that was under way at the first reading may be unreported: the time of that reading.
        self._joined_s = time_s if replica.running and not replica.waiting else None

    @property
    def prefilling(self) -> bool:
        return self._phases.prefilling or any(slot.phase == "prefill" for slot in self.latest.slots)

    @property
    def has_unreported_prefill(self) -> bool:
        return bool(self._unreported)

    @property
    def overdue_work(self) -> EngineDelta | None:
        """What the last reading revealed of an earlier time. It belongs in the total only."""
        overdue: dict[str, Any] = self._shortfalls.overdue
        return EngineDelta(**overdue) if overdue else None

    def work_until(self, time_s: float, replica: Replica, quirks: Quirks) -> EngineDelta:
        """What was counted since the last reading. `book` must follow."""
        work = work_between(replica, self._shortfalls.baseline(time_s, replica, self.latest), quirks)
        if (departed := self._departures.since_last(replica)) is not None:
            work.abandoned_requests = departed
        return work

    def book(self, time_s: float, replica: Replica, quirks: Quirks, work: EngineDelta, elapsed_s: float) -> None:
        """Split `work`, which took `elapsed_s`, into its phases, and add it to the window."""
        self.phases_estimated = work.prefill_busy_s is None
        if not self.phases_estimated:
            if work.decode_steps is not None:
                work.plain_steps, work.plain_steps_s = work.decode_steps, work.decode_busy_s
            elif not work.prefill_busy_s and replica.running and self.latest.running:
                work.plain_steps, work.plain_steps_s = work.steps, work.decode_busy_s
        elif quirks.itl_is_per_step:
            self._phases.split(work, replica, self.latest, elapsed_s)
        else:
            split_by_request_times(work, self.latest.running or 0.0)
        interval = Interval(self.time_s, time_s, work)
        self.time_s, self.latest, self.revised_from_s = time_s, replica, interval.start_s
        self._date_prompt_tokens(interval)
        self.window.append(interval)
        if work.prompt_tokens_computed or not self.prefilling:
            self._joined_s = None

    def _date_prompt_tokens(self, interval: Interval) -> None:
        """Engines report a prompt whole, at its first token. Spread it back over the time that it took."""
        work = interval.work
        computed = work.prefill_tokens = work.prompt_tokens_computed
        if computed is None:
            return
        if not computed:
            if work.prefill_busy_s and self.prefilling:
                if len(self._unreported) == _LONGEST_PREFILL_POLLS:
                    self._settle(0.0)  # no prompt takes so long
                self._unreported.append(interval)
                work.unreported_prefill_s = work.prefill_busy_s
                work.prefill_tokens = work.prefill_busy_s * (self._prefill_speed or 0.0)
            elif not self.prefilling:
                self._settle(0.0)  # the request was cancelled
            return
        busy_s = sum(each.work.prefill_busy_s or 0.0 for each in (*self._unreported, interval))
        if busy_s > 0:
            self._prefill_speed = computed / (busy_s + self._before_joining_s(interval))
            work.prefill_tokens = (work.prefill_busy_s or 0.0) * self._prefill_speed
            self._settle(self._prefill_speed)
        else:
            self._settle(0.0)

    def _before_joining_s(self, interval: Interval) -> float:
        """How long a prompt that has just ended was read before the first reading."""
        work = interval.work
        if self._joined_s is None or work.ttft is None or work.first_tokens != 1:
            return 0.0
        return max(work.ttft.sum - (interval.end_s - self._joined_s), 0.0)

    def _settle(self, tokens_per_s: float) -> None:
        while self._unreported:
            earlier = self._unreported.pop()
            earlier.work.prefill_tokens = (earlier.work.prefill_busy_s or 0.0) * tokens_per_s
            earlier.work.unreported_prefill_s = None
            self.revised_from_s = earlier.start_s
