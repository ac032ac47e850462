"""A whole run, summed up from its snapshots in memory that does not grow with its length."""

from collections.abc import Sequence

from phasetop.monitor.limits.parse import hottest_c
from phasetop.monitor.report.events import RunEvents
from phasetop.monitor.report.levels import Levels
from phasetop.monitor.report.tally import Columns, Tally, work_since
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import Snapshot

_LONGEST_STEP = 5  # usual steps: a longer gap between ticks is a suspend, in which nothing was seen


class TargetReport:
    def __init__(self, first: Snapshot, unix_time_s: float) -> None:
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

    def add(self, snapshot: Snapshot, unix_time_s: float) -> None:
        step_s = snapshot.time_s - self.last.time_s
        step_s = min(step_s, _LONGEST_STEP * self._usual_step_s) if self._usual_step_s else step_s
        self._usual_step_s = max(step_s, (self._usual_step_s or 0.0) / 2)
        self.last, self.ended_unix_s = snapshot, unix_time_s
        if snapshot.replicas or not self.described.replicas:
            self.described = snapshot
        self.estimated |= snapshot.estimated
        self.events.add(snapshot, self.duration_s, step_s)
        self._note_peaks(snapshot)
        self._follow_devices(snapshot, step_s)
        self._tally(snapshot)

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
        watts = [device.power_watts for device in devices if device.power_watts is not None and device.age_s is None]
        if watts and len(watts) == len(devices):
            self.energy_j = (self.energy_j or 0.0) + sum(watts) * step_s
            self._pending_j = None if self._pending_j is None else self._pending_j + sum(watts) * step_s
        else:
            self._pending_j = None

    def _tally(self, snapshot: Snapshot) -> None:
        before = self._counted
        if not snapshot.replicas:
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
        self.levels.add(work, _in_flight(before), _in_flight(after))
        if work.generated_tokens or work.prompt_tokens or after.running:
            self.busy.add(work)
            if self._pending_j is not None:
                self._busy_j += self._pending_j
                self._metered_tokens += work.generated_tokens or 0.0


def _in_flight(snapshot: Snapshot) -> float:
    return (snapshot.running or 0.0) + (snapshot.waiting or 0.0)


class RunReport:
    def __init__(self) -> None:
        self.targets: list[TargetReport] = []

    def add(self, snapshots: Sequence[Snapshot], unix_time_s: float) -> None:
        """Call once for each tick. Targets may join at the end of the list."""
        for target, snapshot in zip(self.targets, snapshots, strict=False):
            target.add(snapshot, unix_time_s)
        self.targets += [TargetReport(snapshot, unix_time_s) for snapshot in snapshots[len(self.targets) :]]
