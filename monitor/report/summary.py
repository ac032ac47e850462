"""A whole run, summed up from its snapshots in memory that does not grow with its length."""

from collections.abc import Sequence

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.limits.parse import Limit, hottest_c
from phasetop.monitor.limits.watch import Breach, LimitResult, LimitWatch
from phasetop.monitor.report.events import RunEvents
from phasetop.monitor.report.levels import Levels
from phasetop.monitor.report.tally import Columns, Tally, best_latency, first_token_waits, work_since
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import Figures, Snapshot

_LONGEST_STEP = 5  # usual steps: a longer gap between ticks is a suspend, in which nothing was seen
_MOST_SEEN = 200_000  # requests that are kept one by one
_MOST_STEPS = 100
_LONG_STEP_S, _NEARLY = 3.5, 0.85
_JOULES_PER_KWH = 3.6e6


class Terms(Struct, frozen=True):
    """What the user wants the run to be judged and priced by."""

    targets: tuple[Limit, ...] = ()
    price_per_hour: float | None = None
    price_per_kwh: float | None = None


class TargetReport:
    def __init__(self, first: Snapshot, unix_time_s: float, terms: Terms | None = None) -> None:
        self.terms = terms or Terms()
        self.limits: Sequence[LimitResult] = ()  # set when the run is over
        self.steps: list[tuple[str, Tally]] = []  # from each marker to the next
        self.caveats: dict[str, None] = {}  # in order
        self._seen = Tally(seen_ttfts_s=[], seen_durations_s=[])
        self._unbooked = Tally()  # requests seen since the last reading
        self._timed_ids: set[int] = set()  # those in flight whose TTFT has been taken
        self.last = self.described = first  # the second is the last that gave figures
        self.started_unix_s = self.ended_unix_s = unix_time_s
        self.busy = Tally()  # the time in which there was any work
        self.levels, self.columns, self.events = Levels(), Columns(), RunEvents()
        self.peaks: dict[str, float] = {}  # by JSON name
        self.estimated: set[str] = set()  # at any time
        self.throttled_s: float | None = None  # None if that could never be read
        self.throttled_by_s: dict[str, float] = {}
        self.energy_j: float | None = None
        self._start_s = first.time_s
        self._usual_step_s: float | None = None
        self._counted: Snapshot | None = None  # the one up to which work has been tallied
        self._unbroken = False  # every snapshot since that one had figures
        self._pending_j: float | None = None
        self._busy_j = self._metered_tokens = 0.0
        self.add(first, unix_time_s)

    @property
    def duration_s(self) -> float:
        return self.last.time_s - self._start_s

    @property
    def energy_per_token_j(self) -> float | None:
        """What the serving devices drew while there was work, over the tokens generated in that time."""
        return ratio(self._busy_j, self._metered_tokens)

    @property
    def cost_per_million_tokens(self) -> float | None:
        """The cost of the whole span, idle time too, over the tokens generated."""
        hourly, per_kwh = self.terms.price_per_hour, self.terms.price_per_kwh
        if (hourly is None and per_kwh is None) or (per_kwh is not None and self.energy_j is None):
            return None
        cost = (hourly or 0.0) * self.duration_s / 3600 + (per_kwh or 0.0) * (self.energy_j or 0.0) / _JOULES_PER_KWH
        return ratio(1e6 * cost, self.last.total.generated_tokens)

    @property
    def requests_per_s(self) -> float | None:
        """Those that got a first token, while the server was busy."""
        return ratio(self.busy.first_tokens, self.busy.span_s) if self.last.total.requests is not None else None

    def figures(self) -> Figures:
        """Of the whole run: rates over its busy time, and exact percentiles if every request was seen."""
        total, seen = self.last.total, self._seen
        ttft = best_latency(first_token_waits(total), seen.seen_ttfts_s)
        whole = best_latency(total.end_to_end.histogram, seen.seen_durations_s)
        return replace(
            total,
            decode_tokens_per_s=self.busy.decode_tokens_per_s,
            prefill_tokens_per_s=self.busy.prefill_tokens_per_s,
            ttft=ttft if ttft.ordered_s else total.ttft,
            end_to_end=whole if whole.ordered_s else total.end_to_end,
        )

    def add(self, snapshot: Snapshot, unix_time_s: float) -> None:
        step_s = snapshot.time_s - self.last.time_s
        read_s = snapshot.total.span_s - self.last.total.span_s  # this leaves a suspend out by itself
        step_s = min(step_s, max(_LONGEST_STEP * self._usual_step_s, read_s)) if self._usual_step_s else step_s
        self._usual_step_s = max(step_s, (self._usual_step_s or 0.0) / 2)
        self.last, self.ended_unix_s = snapshot, unix_time_s
        if _has_figures(snapshot) or not _has_figures(self.described):
            self.described = snapshot
        self.estimated |= snapshot.estimated
        self.events.add(snapshot, self.duration_s, step_s)
        self._note_peaks(snapshot)
        self._follow_devices(snapshot, step_s)
        self._note_requests(snapshot)
        self._tally(snapshot)
        if snapshot.status == "no_metrics" and snapshot.replicas and snapshot.message:
            self.caveats[snapshot.message] = None
        if snapshot.history and (marker := snapshot.history[-1].marker):
            self.levels.end_stage()
            self.steps += [(marker, Tally())] * (len(self.steps) < _MOST_STEPS)

    def _note_requests(self, snapshot: Snapshot) -> None:
        view = snapshot.requests
        if not (view.in_flight or view.finished) or len(self._seen.seen_ttfts_s or ()) > _MOST_SEEN:
            return
        timed = {each.id: each.ttft_s for each in (*view.in_flight, *view.finished) if each.ttft_s is not None}
        served = (each for each in view.finished if each.outcome not in ("error", "abandoned"))
        new = Tally(
            seen_ttfts_s=[ttft_s for number, ttft_s in timed.items() if number not in self._timed_ids],
            seen_durations_s=[each.duration_s or 0.0 for each in served],
        )
        self._timed_ids = set(timed)
        self._seen.add(new)
        self._unbooked.add(new)
        if any(each.source == "sockets" for each in view.finished):
            self.estimated.add("single_requests")

    def _note_peaks(self, snapshot: Snapshot) -> None:
        for name, value in (
            ("running", snapshot.running),
            ("waiting", snapshot.waiting),
            ("kv_occupancy", snapshot.kv_occupancy),
            ("temperature_c", hottest_c(snapshot)),
        ):
            if value is not None:
                self.peaks[name] = max(value, self.peaks.get(name, value))

    def _follow_devices(self, snapshot: Snapshot, step_s: float) -> None:
        devices = snapshot.hardware.serving
        if any(device.throttling is not None for device in devices):
            # A throttle stays listed for a whole window, with its share of that. Those shares add up to its time.
            shares: dict[str, float] = {}
            for throttle in (each for device in devices for each in device.throttling or ()):
                if throttle.severity != "info":
                    share = 1.0 if throttle.time_share is None else throttle.time_share
                    shares[throttle.reason] = max(share, shares.get(throttle.reason, 0.0))
            self.throttled_s = (self.throttled_s or 0.0) + step_s * max(shares.values(), default=0.0)
            for reason, share in shares.items():
                self.throttled_by_s[reason] = self.throttled_by_s.get(reason, 0.0) + step_s * share
        if len(devices) > 1 and devices[0].serving_basis == "guess":
            self.caveats[
                f"Energy counts {len(devices)} GPUs, which may serve others too. --gpu names this server's."
            ] = None
        watts = [device.power_watts for device in devices if device.power_watts is not None and device.age_s is None]
        if watts and len(watts) == len(devices):
            self.energy_j = (self.energy_j or 0.0) + sum(watts) * step_s
            self._pending_j = None if self._pending_j is None else self._pending_j + sum(watts) * step_s
        else:
            self._pending_j = None

    def _tally(self, snapshot: Snapshot) -> None:
        before = self._counted
        if not _has_figures(snapshot):
            self._unbroken = False
            return
        if before is not None and snapshot.total.span_s <= before.total.span_s:
            return  # no new reading came
        # What was done during an outage is in the totals, but nobody knows when, or under what load.
        if before is not None and self._unbroken and snapshot.restarts == before.restarts:
            self._book(work_since(snapshot.total, before.total), snapshot, before)
        self._counted, self._unbroken, self._pending_j = snapshot, True, 0.0

    def _book(self, work: Tally, after: Snapshot, before: Snapshot) -> None:
        work.running_s = ((before.running or 0.0) + (after.running or 0.0)) / 2 * work.span_s
        if after.waiting is not None:
            work.waiting_s = ((before.waiting or 0.0) + after.waiting) / 2 * work.span_s
        work.peak_kv_occupancy, work.peak_temperature_c = after.kv_occupancy, hottest_c(after)
        if self._pending_j is not None:
            work.energy_j, work.metered_s = self._pending_j, after.time_s - before.time_s
        work.time_moment = max(self.duration_s - work.span_s / 2, 0.0) * work.span_s
        self.columns.add(work)
        is_busy = work.generated_tokens or work.prompt_tokens or after.running
        if is_busy or work.first_tokens:
            self.busy.add(work)
            if self._pending_j is not None:
                self._busy_j += self._pending_j
                self._metered_tokens += work.generated_tokens or 0.0
        seen, self._unbooked = self._unbooked, Tally()
        work = replace(work, seen_ttfts_s=seen.seen_ttfts_s, seen_durations_s=seen.seen_durations_s)
        arrivals = work.first_tokens + (after.waiting or 0.0) - (before.waiting or 0.0)
        if in_flight := _in_flight_during(work, _in_flight(before), _in_flight(after)):
            self.levels.add(work, in_flight, arrivals)
        if self.steps and (is_busy or work.ended):
            self.steps[-1][1].add(work)


def _in_flight(snapshot: Snapshot) -> float:
    return (snapshot.running or 0.0) + (snapshot.waiting or 0.0)


def _in_flight_during(work: Tally, before: float, after: float) -> tuple[float, float] | None:
    """When many requests come and go between two readings, the gauges at its ends say little of the time between."""
    if work.span_s < _LONG_STEP_S or max(work.first_tokens, work.ended or 0.0) <= max(before, after):
        return before, after
    served = work.end_to_end
    if served.mean_s and served.samples:
        mean = served.mean_s * served.samples / work.span_s  # Little's law
        is_steady = before == after and _NEARLY * after <= mean <= after / _NEARLY
        return (before, after) if is_steady else (mean, mean)
    return (before, after) if before == after else None


def _has_figures(snapshot: Snapshot) -> bool:
    return bool(snapshot.replicas) or ("running" in snapshot.from_requests and snapshot.running is not None)


class RunReport:
    def __init__(self, terms: Terms | None = None, limits: LimitWatch | None = None) -> None:
        self._terms, self.limits = terms, limits or LimitWatch()
        self._targets: dict[tuple[str, str], TargetReport] = {}

    @property
    def targets(self) -> list[TargetReport]:
        """In the order of their arrival, with those that have left."""
        return list(self._targets.values())

    def add(self, snapshots: Sequence[Snapshot], unix_time_s: float) -> tuple[Breach, ...]:
        """Call once for each tick. Gives the limits that are broken now."""
        for snapshot in snapshots:
            if report := self._targets.get((snapshot.name, snapshot.target)):
                report.add(snapshot, unix_time_s)
            else:
                self._targets[snapshot.name, snapshot.target] = TargetReport(snapshot, unix_time_s, self._terms)
        return self.limits.check(snapshots, unix_time_s)

    def finish(self, why_empty: str) -> None:
        """Call once, at the end. It judges the limits that are on the whole run."""
        if not self._targets:
            self.limits.note_no_server(why_empty)
        for report in self.targets:
            self.limits.check_overall(report.last.name, report.figures(), frozenset(report.estimated))
        results = self.limits.results()
        for report in self.targets:
            report.limits = [each for each in results if each.target in ("", report.last.name)]
