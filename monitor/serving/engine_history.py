"""The readings of one server, reduced to a window and a total across its restarts."""

from collections import deque
from dataclasses import dataclass, replace

from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica
from phasetop.monitor.serving.deltas import EngineDelta, has_fallen, total_of, work_between
from phasetop.monitor.serving.rates import figures, ratio
from phasetop.monitor.serving.replica_history import Interval, ReplicaHistory
from phasetop.monitor.serving.restarts import Dip, Jumps, could_be_new, is_impossible
from phasetop.monitor.snapshot.server import Figures, ReplicaView

_JITTER = 0.25  # of a poll interval
_LEAST_PATIENCE_S = 6.0
_PARTIAL = "The server's reply lacks counters that it had a moment ago. Look at its log, or its proxy's."
_SEVERAL = "Its counters jump about, so several servers seem to share this URL. Name each one, or use --prometheus."


@dataclass(frozen=True, slots=True)
class Poll:
    """The time between two readings, over all replicas."""

    start_s: float
    end_s: float
    works: tuple[EngineDelta, ...]
    from_idle: bool

    def rate(self, amount: str) -> float | None:
        amounts = [value for work in self.works if (value := getattr(work, amount)) is not None]
        return ratio(sum(amounts), self.end_s - self.start_s) if amounts else None


class EngineHistory:
    def __init__(self, window_s: float, interval_s: float) -> None:
        self._window_s, self._interval_s = window_s, interval_s
        self._replicas: dict[str, ReplicaHistory] = {}
        self._polls: deque[Poll] = deque()
        self._total, self._total_s = EngineDelta(), 0.0
        self._run_id: str | None = None
        self._heard_s: float | None = None
        self._time_s = 0.0
        self._patience_s = max(_LEAST_PATIENCE_S, 1.5 * interval_s)
        self._peak_tokens_per_s = 0.0
        self._dips: dict[str, Dip] = {}
        self._jumps = Jumps()
        self.quirks = Quirks()
        self.replicas: tuple[Replica, ...] = ()
        self.restarts = 0
        self.restarted_s: float | None = None
        self.revised_from_s = 0.0
        self.idle = False

    @property
    def latest_poll(self) -> Poll | None:
        return self._polls[-1] if self._polls else None

    @property
    def prefilling(self) -> bool:
        return any(history.prefilling for history in self._replicas.values())

    @property
    def phases_estimated(self) -> bool:
        return any(history.phases_estimated for history in self._replicas.values())

    @property
    def has_unreported_prefill(self) -> bool:
        return any(work.unreported_prefill_s for poll in self._polls for work in poll.works)

    def add(self, reading: EngineReading) -> EngineReading:
        """Returns the reading, with another status if its counters cannot be believed."""
        if reading.replicas and self._is_partial(reading):
            reading = replace(reading, status="no_metrics", message=_PARTIAL, replicas=())
        self._take(reading)
        if reading.status == "ok" and self._jumps.show_several_servers(reading.time_s):
            return replace(reading, status="no_metrics", message=_SEVERAL)
        return reading

    def _take(self, reading: EngineReading) -> None:
        heard_s, self._heard_s = self._heard_s, reading.time_s if reading.replicas or reading.in_long_batch else None
        if reading.in_long_batch:
            return
        if reading.status in ("ok", "no_metrics"):
            self.quirks = reading.quirks
        if not reading.replicas or (self._replicas and reading.time_s <= self._time_s):
            self.replicas = self.replicas if reading.replicas else ()
            if reading.status == "ok" and self._is_new_run(reading):
                self._count_restart(reading.time_s)
            return
        was_idle = not any(replica.running for replica in self.replicas)
        silent = heard_s is None or reading.time_s - heard_s > max(self._window_s, 5 * self._interval_s)
        intervals = self._advance(reading, after_outage=silent)
        start_s, self._time_s, self.replicas = self._time_s, reading.time_s, reading.replicas
        # What happened during an outage counts towards the total, but says nothing about now.
        if silent:
            intervals = []
        if intervals:
            self._polls.append(Poll(start_s, reading.time_s, tuple(each.work for each in intervals), was_idle))
        oldest_s = (
            reading.time_s - max(self._window_s - _JITTER * self._interval_s, 1e-9) if intervals else self._time_s
        )
        while self._polls and self._polls[0].end_s <= oldest_s:
            self._polls.popleft()
        for history in self._replicas.values():
            history.forget_before(oldest_s)
        self.revised_from_s = min(history.revised_from_s for history in self._replicas.values())
        self.idle = self._is_idle(was_idle)

    def total(self) -> Figures:
        work = total_of((self._total, *(dip.since for dip in self._dips.values()))) if self._dips else self._total
        return figures(work, self._total_s, max(len(self._replicas), 1))

    def window(self) -> tuple[Figures, tuple[ReplicaView, ...]]:
        if not self.replicas:
            return Figures(), ()
        span_s = sum(poll.end_s - poll.start_s for poll in self._polls)
        works = [total_of(each.work for each in history.intervals) for history in self._replicas.values()]
        whole = works[0] if len(works) == 1 else total_of(works)
        now = self._with_live_rates(figures(whole, span_s, len(works)))
        if len(works) == 1:
            return now, (ReplicaView(self.replicas[0], now),)
        pairs = zip(self._replicas.values(), works, strict=True)
        return now, tuple(ReplicaView(history.latest, figures(work, span_s)) for history, work in pairs)

    def _is_partial(self, reading: EngineReading) -> bool:
        """A token count that was there a moment ago is gone. If it stays so, that is how the server now is."""
        counted = {each.name for each in reading.replicas if each.counters.generated_tokens is not None}
        had = (name for name, each in self._replicas.items() if each.latest.counters.generated_tokens is not None)
        same_run = reading.run_id in (None, self._run_id)
        return same_run and reading.time_s - self._time_s <= self._patience_s and not counted.issuperset(had)

    def _is_new_run(self, reading: EngineReading) -> bool:
        changed = None not in (reading.run_id, self._run_id) and reading.run_id != self._run_id
        self._run_id = reading.run_id or self._run_id
        return changed

    def _count_restart(self, time_s: float) -> None:
        self.restarts += 1
        self.restarted_s = time_s

    def _advance(self, reading: EngineReading, after_outage: bool) -> list[Interval]:
        time_s, new_run = reading.time_s, self._is_new_run(reading)
        if self._replicas:
            self._total_s += time_s - self._time_s
        for name in [name for name, dip in self._dips.items() if new_run or dip.has_lapsed(time_s)]:
            self._total.add(self._dips.pop(name).since)
        known = [(each, self._replicas[each.name].latest) for each in reading.replicas if each.name in self._replicas]
        if new_run or any(self._is_break(after, before, time_s) for after, before in known):
            self._bridge(reading, known, new_run, after_outage)
            self._replicas = {}
        intervals, histories = [], {}
        for replica in reading.replicas:
            if history := self._replicas.get(replica.name):
                intervals.append(history.add(time_s, replica, reading.quirks))
                work = replace(intervals[-1].work, prefill_tokens=None, unreported_prefill_s=None)
                self._total_of(replica).add(work)
                rate = (work.generated_tokens or 0.0) / (time_s - self._time_s)
                self._peak_tokens_per_s = max(self._peak_tokens_per_s, rate)
            histories[replica.name] = history or ReplicaHistory(time_s, replica)
        self._replicas = histories
        return intervals

    def _total_of(self, replica: Replica) -> EngineDelta:
        return self._dips[replica.name].since if replica.name in self._dips else self._total

    def _is_break(self, after: Replica, before: Replica, time_s: float) -> bool:
        leapt = is_impossible(after, before, time_s - self._time_s) or self._undoes_dip(after, before, time_s)
        return leapt or has_fallen(after, before)

    def _undoes_dip(self, after: Replica, before: Replica, time_s: float) -> bool:
        dip = self._dips.get(after.name)
        return dip is not None and dip.is_undone(after, before, self._peak_tokens_per_s * (time_s - self._time_s))

    def _bridge(
        self, reading: EngineReading, known: list[tuple[Replica, Replica]], new_run: bool, after_outage: bool
    ) -> None:
        """Add to the total what can be told of the work across a break, and count it if it was a restart."""
        time_s, elapsed_s = reading.time_s, reading.time_s - self._time_s
        fresh, dips, undone = False, [], []
        for after, before in known:
            fell = has_fallen(after, before)
            if not new_run and self._undoes_dip(after, before, time_s):
                undone.append(dip := self._dips.pop(after.name))
                self._total.add(work_between(after, dip.before, reading.quirks))
                continue
            if fell and not (new_run or after_outage) and after.name not in self._dips:
                dips.append(self._dips.setdefault(after.name, Dip(self._time_s, before)))
            if fell or new_run:
                is_new = could_be_new(after, elapsed_s, self._peak_tokens_per_s)
                fresh |= is_new
                if is_new and (fell or after_outage):
                    self._total_of(after).add(work_between(after, None, reading.quirks))
            elif not is_impossible(after, before, elapsed_s):
                self._total_of(after).add(work_between(after, before, reading.quirks))
        if any(dip.taken_for_restart for dip in undone):
            self.restarts, self.restarted_s = self.restarts - 1, None
        if fresh or (new_run and not self._jumps.any(time_s)):
            self._count_restart(time_s)
            for dip in dips[:1]:
                dip.taken_for_restart = True
        if known and not (fresh or after_outage or undone):
            self._jumps.add(time_s)

    def _is_idle(self, was_idle: bool) -> bool:
        """Nothing runs, and it is not that short requests come and go between the polls."""
        if any(replica.running is None or replica.running or replica.waiting for replica in self.replicas):
            return False
        poll = self.latest_poll
        if poll is None or all(work.is_empty for work in poll.works):
            return True
        newcomers = any(work.first_tokens or work.prompt_tokens_computed for work in poll.works)
        return not (was_idle or newcomers or "running" in self.quirks.estimated)

    def _with_live_rates(self, now: Figures) -> Figures:
        """The rates of the current spell of work: 0 once it is over, and not diluted by the idle time before it."""
        if self.quirks.counts_at_request_end:
            return now
        if self.idle:
            counts_steps = now.steps is not None or any(each.counters.steps is not None for each in self.replicas)
            return replace(now, decode_tokens_per_s=0.0, steps_per_s=0.0 if counts_steps else None)
        polls = list(self._polls)
        quiet = [index for index, poll in enumerate(polls) if poll.from_idle and all(w.is_empty for w in poll.works)]
        # The poll after a quiet one was idle for an unknown part, so it counts only while there is no other.
        spell = (polls[quiet[-1] + 2 :] or polls[-1:]) if quiet else polls
        if len(spell) > 1 and spell[0].from_idle and not spell[1].from_idle:
            spell = spell[1:]
        if len(spell) == len(polls):
            return now
        whole = Poll(spell[0].start_s, spell[-1].end_s, tuple(work for poll in spell for work in poll.works), False)
        return replace(
            now,
            decode_tokens_per_s=whole.rate("generated_tokens"),
            steps_per_s=whole.rate("steps"),
            engine_bytes_per_s=whole.rate("read_bytes") or None,
        )
