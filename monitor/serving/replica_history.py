"""The recent work of one replica."""

from collections import deque
from dataclasses import dataclass

from phasetop.collectors.readings.engine import Quirks, Replica
from phasetop.monitor.serving.deltas import EngineDelta, work_between
from phasetop.monitor.serving.phases import PhaseSplit, split_by_request_times

_LONGEST_PREFILL_POLLS = 3600


@dataclass(frozen=True, slots=True)
class Interval:
    start_s: float
    end_s: float
    work: EngineDelta


class ReplicaHistory:
    """For one run of the server."""

    def __init__(self, time_s: float, replica: Replica) -> None:
        self.time_s = time_s
        self.latest = replica
        self.intervals: deque[Interval] = deque()
        self.revised_from_s = time_s  # the last `add` changed nothing earlier than this
        self.phases_estimated = False
        self._phases = PhaseSplit()
        self._unreported: deque[Interval] = deque(maxlen=_LONGEST_PREFILL_POLLS)
        self._prefill_speed: float | None = None

    @property
    def prefilling(self) -> bool:
        return self._phases.prefilling or any(slot.phase == "prefill" for slot in self.latest.slots)

    def add(self, time_s: float, replica: Replica, quirks: Quirks) -> Interval:
        work = work_between(replica, self.latest, quirks)
        self.phases_estimated = work.prefill_busy_s is None
        if not self.phases_estimated:
            if work.decode_steps is not None:
                work.plain_steps, work.plain_steps_s = work.decode_steps, work.decode_busy_s
            elif not work.prefill_busy_s and replica.running and self.latest.running:
                work.plain_steps, work.plain_steps_s = work.steps, work.decode_busy_s
        elif quirks.itl_is_per_step:
            self._phases.split(work, replica, self.latest, time_s - self.time_s)
        else:
            split_by_request_times(work, self.latest.running or 0.0)
        interval = Interval(self.time_s, time_s, work)
        self.time_s, self.latest, self.revised_from_s = time_s, replica, interval.start_s
        self._date_prompt_tokens(interval)
        self.intervals.append(interval)
        return interval

    def forget_before(self, time_s: float) -> None:
        while self.intervals and self.intervals[0].end_s <= time_s:
            self.intervals.popleft()

    def _date_prompt_tokens(self, interval: Interval) -> None:
        """Engines report a prompt whole, at its first token. Spread it back over the time that it took."""
        work = interval.work
        computed = work.prefill_tokens = work.prompt_tokens_computed
        if computed is None:
            return
        if not computed:
            if work.prefill_busy_s and self.prefilling:
                self._unreported.append(interval)
                work.unreported_prefill_s = work.prefill_busy_s
                work.prefill_tokens = work.prefill_busy_s * (self._prefill_speed or 0.0)
            elif not self.prefilling:
                self._settle(0.0)  # the request was cancelled
            return
        busy_s = sum(each.work.prefill_busy_s or 0.0 for each in (*self._unreported, interval))
        if busy_s > 0:
            self._prefill_speed = computed / busy_s
            work.prefill_tokens = (work.prefill_busy_s or 0.0) * self._prefill_speed
            self._settle(self._prefill_speed)

    def _settle(self, tokens_per_s: float) -> None:
        while self._unreported:
            earlier = self._unreported.pop()
            earlier.work.prefill_tokens = (earlier.work.prefill_busy_s or 0.0) * tokens_per_s
            earlier.work.unreported_prefill_s = None
            self.revised_from_s = earlier.start_s
