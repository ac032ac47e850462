"""The readings of one server, reduced to a window and a total across its restarts."""

import math

from msgspec import Struct, field

from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica
from phasetop.collectors.readings.records import replace
from phasetop.monitor.serving.deltas import EngineDelta, has_fallen, total_of, work_between
from phasetop.monitor.serving.polls import Poll, PollWindow
from phasetop.monitor.serving.rates import figures
from phasetop.monitor.serving.replica_history import ReplicaHistory
from phasetop.monitor.serving.restarts import Dip, Jumps, could_be_new, is_impossible
from phasetop.monitor.snapshot.server import Figures, ReplicaView

_JITTER = 0.25  # of a poll interval
_LEAST_PATIENCE_S = 6.0
# Readings further apart than both of these have an outage or a suspend between them.
_LONGEST_GAP_S, _LONGEST_GAP_INTERVALS = 10.0, 5
_PARTIAL = "The server's reply lacks counters that it had a moment ago. Look at its log, or its proxy's."
_SEVERAL = "Its counters jump about, so several servers seem to share this URL. Name each one, or use --prometheus."


class _Break(Struct):
    """A break in the counters, and what its replicas have shown of it so far."""

    is_new_run: bool
    after_gap: bool
    is_fresh: bool = False  # some replica's counts are low enough for a restart
    new_dips: list[Dip] = field(default_factory=list)
    undone_dips: list[Dip] = field(default_factory=list)
    work: EngineDelta = field(default_factory=EngineDelta)


class EngineHistory:
    def __init__(self, window_s: float, interval_s: float) -> None:
        self._window_s, self._interval_s = window_s, interval_s
        self._replicas: dict[str, ReplicaHistory] = {}
        self._polls = PollWindow()
        self._total, self._total_s = EngineDelta(), 0.0
        self._run_id: str | None = None
        self._title: str | None = None
        self._heard_s: float | None = None
        self._time_s = 0.0
        self._patience_s = max(_LEAST_PATIENCE_S, 1.5 * interval_s)
        self._peak_tokens_per_s = 0.0
        self._latest_tokens_per_s = 0.0  # in the last poll that made any
        self._dips: dict[str, Dip] = {}
        self._jumps = Jumps()
        self.quirks = Quirks()
        self.replicas: tuple[Replica, ...] = ()
        self.restarts = 0
        self.restarted_s: float | None = None
        self.revised_from_s = 0.0
        self.idle = False
        self.is_several_servers = False

    @property
    def latest_poll(self) -> Poll | None:
        return self._polls.latest

    @property
    def prefilling(self) -> bool:
        return any(history.prefilling for history in self._replicas.values())

    @property
    def phases_estimated(self) -> bool:
        return any(history.phases_estimated for history in self._replicas.values())

    @property
    def has_unreported_prefill(self) -> bool:
        return any(history.has_unreported_prefill for history in self._replicas.values())

    def add(self, reading: EngineReading) -> EngineReading:
        """Returns the reading, with another status if its counters cannot be believed."""
        if reading.replicas and reading.info:
            self._notice_another_engine(reading.info.title, reading.time_s)
        if reading.replicas and self._is_partial(reading):
            reading = replace(reading, status="no_metrics", message=_PARTIAL, replicas=())
        self._take(reading)
        self.is_several_servers = reading.status == "ok" and self._jumps.show_several_servers(reading.time_s)
        if self.is_several_servers:
            return replace(reading, status="no_metrics", message=_SEVERAL)
        return reading

    def _notice_another_engine(self, title: str, time_s: float) -> None:
        """Its counters have nothing to do with those before, so they only give a new baseline."""
        if self._title not in (None, title):
            self._replicas, self._run_id = {}, None
            self._count_restart(time_s)
        self._title = title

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
        longest_gap_s = max(_LONGEST_GAP_S, _LONGEST_GAP_INTERVALS * self._interval_s)
        self._take_figures(reading, after_gap=heard_s is None or reading.time_s - heard_s > longest_gap_s)

    def _take_figures(self, reading: EngineReading, after_gap: bool) -> None:
        was_idle = not any(replica.running for replica in self.replicas)
        works = self._advance(reading, after_gap)
        start_s, self._time_s, self.replicas = self._time_s, reading.time_s, reading.replicas
        oldest_s = reading.time_s
        # What happened during a gap counts towards the total, but says nothing about now.
        if works and not after_gap:
            self._polls.append(Poll(start_s, reading.time_s, works, was_idle))
            oldest_s -= max(self._window_s - _JITTER * self._interval_s, 1e-9)
        self._polls.forget_before(oldest_s)
        for history in self._replicas.values():
            history.window.forget_before(oldest_s)
        self.revised_from_s = min(history.revised_from_s for history in self._replicas.values())
        self.idle = self._is_idle(was_idle)

    def total(self) -> Figures:
        work = total_of((self._total, *(dip.since for dip in self._dips.values()))) if self._dips else self._total
        work.prefill_tokens = work.unreported_prefill_s = None  # they only move tokens in time
        return figures(work, self._total_s, max(len(self._replicas), 1))

    def window(self) -> tuple[Figures, tuple[ReplicaView, ...]]:
        if not self.replicas:
            return Figures(), ()
        span_s = self._polls.span_s
        works = [history.window.total() for history in self._replicas.values()]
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

    def _advance(self, reading: EngineReading, after_gap: bool) -> tuple[EngineDelta, ...]:
        """Add the work since the last reading to the total. Returns that of each replica which ran on unbroken."""
        time_s, new_run, is_first = reading.time_s, self._is_new_run(reading), not self._replicas
        for name in [name for name, dip in self._dips.items() if new_run or dip.has_lapsed(time_s)]:
            self._total.add(self._dips.pop(name).since)
        known = [(each, self._replicas[each.name].latest) for each in reading.replicas if each.name in self._replicas]
        bridged = EngineDelta()
        if new_run or any(self._is_break(after, before, time_s) for after, before in known):
            bridged = self._bridge(reading, known, new_run, after_gap)
            self._replicas = {}
        unbroken = [(each, history) for each in reading.replicas if (history := self._replicas.get(each.name))]
        works = tuple(history.work_until(time_s, each, reading.quirks) for each, history in unbroken)
        elapsed_s = 0.0 if is_first else time_s - self._time_s
        if after_gap:
            elapsed_s = min(elapsed_s, self._time_needed_s(total_of((bridged, *works))))
        elif works:
            self._learn_pace(works, elapsed_s)
        self._total_s += elapsed_s
        for (replica, history), work in zip(unbroken, works, strict=True):
            history.book(time_s, replica, reading.quirks, work, elapsed_s)
            self._total_of(replica).add(work)
            if overdue := history.overdue_work:
                self._total_of(replica).add(overdue)
        self._replicas = {
            each.name: self._replicas.get(each.name) or ReplicaHistory(time_s, each) for each in reading.replicas
        }
        return works

    def _learn_pace(self, works: tuple[EngineDelta, ...], elapsed_s: float) -> None:
        rates = [(work.generated_tokens or 0.0) / elapsed_s for work in works]
        self._peak_tokens_per_s = max(self._peak_tokens_per_s, *rates)
        if any(rates):
            self._latest_tokens_per_s = max(sum(rates), self._polls.tokens_per_s)

    def _time_needed_s(self, work: EngineDelta) -> float:
        """How much of a gap the server spent on `work`. The rest was not seen, and may have been a suspend."""
        if not work.generated_tokens:
            return self._interval_s
        if self._latest_tokens_per_s:
            return max(work.generated_tokens / self._latest_tokens_per_s, self._interval_s)
        return max(sum(each.sum for each in (work.ttft, work.itl) if each) or math.inf, self._interval_s)

    def _total_of(self, replica: Replica) -> EngineDelta:
        return self._dips[replica.name].since if replica.name in self._dips else self._total

    def _is_break(self, after: Replica, before: Replica, time_s: float) -> bool:
        leapt = is_impossible(after, before, time_s - self._time_s) or self._undoes_dip(after, before, time_s)
        return leapt or has_fallen(after, before)

    def _undoes_dip(self, after: Replica, before: Replica, time_s: float) -> bool:
        dip = self._dips.get(after.name)
        return dip is not None and dip.is_undone(after, before, self._peak_tokens_per_s * (time_s - self._time_s))

    def _bridge(
        self, reading: EngineReading, known: list[tuple[Replica, Replica]], new_run: bool, after_gap: bool
    ) -> EngineDelta:
        """Add to the total what can be told of the work across a break, and count it if it was a restart."""
        time_s, found = reading.time_s, _Break(new_run, after_gap)
        for after, before in known:
            if (work := self._work_across(found, reading, after, before)) is not None:
                self._total_of(after).add(work)
                found.work.add(work)
        if any(dip.taken_for_restart for dip in found.undone_dips):
            self.restarts, self.restarted_s = self.restarts - 1, None
        if found.is_fresh or (new_run and not self._jumps.any(time_s)):
            self._count_restart(time_s)
            for dip in found.new_dips[:1]:
                dip.taken_for_restart = True
        if known and not (found.is_fresh or after_gap or found.undone_dips):
            self._jumps.add(time_s)
        return found.work

    def _work_across(
        self, found: _Break, reading: EngineReading, after: Replica, before: Replica
    ) -> EngineDelta | None:
        elapsed_s, fell = reading.time_s - self._time_s, has_fallen(after, before)
        if not found.is_new_run and self._undoes_dip(after, before, reading.time_s):
            found.undone_dips.append(self._dips.pop(after.name))
            return work_between(after, found.undone_dips[-1].before, reading.quirks)
        if not (fell or found.is_new_run):
            return None if is_impossible(after, before, elapsed_s) else work_between(after, before, reading.quirks)
        if not (found.is_new_run or found.after_gap) and after.name not in self._dips:
            found.new_dips.append(self._dips.setdefault(after.name, Dip(self._time_s, before)))
        is_fresh = could_be_new(after, elapsed_s, self._peak_tokens_per_s)
        found.is_fresh |= is_fresh
        return work_between(after, None, reading.quirks) if is_fresh and (fell or found.after_gap) else None

    def _is_idle(self, was_idle: bool) -> bool:
        """Nothing runs, and it is not that short requests come and go between the polls."""
        if any(replica.running is None or replica.running or replica.waiting for replica in self.replicas):
            return False
        poll = self.latest_poll
        if poll is None or poll.is_empty:
            return True
        newcomers = any(work.first_tokens or work.prompt_tokens_computed for work in poll.works)
        return not (was_idle or newcomers)

    def _with_live_rates(self, now: Figures) -> Figures:
        """The rates of the current spell of work: 0 once it is over, and not diluted by the idle time before it."""
        if self.quirks.counts_at_request_end:
            return now
        if self.idle:
            counts_steps = now.steps is not None or any(each.counters.steps is not None for each in self.replicas)
            return replace(now, decode_tokens_per_s=0.0, steps_per_s=0.0 if counts_steps else None)
        return self._polls.with_rates_of_spell(now)
