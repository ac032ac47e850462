"""Runs the analysis over a recording, just as the session ran it over the live readings."""

from collections.abc import Iterator

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.fleet import FleetAnalysis
from phasetop.monitor.pipeline import TargetSetup
from phasetop.monitor.recording.format import MAX_TARGETS, RecordingError, Tick
from phasetop.monitor.recording.reader import Bookmark
from phasetop.monitor.recording.series import Series
from phasetop.monitor.snapshot.server import Snapshot

# What values of the right types can still do to arithmetic that trusts the collectors.
_IMPOSSIBLE = (ArithmeticError, LookupError, ValueError, TypeError)


class Moment(Struct, frozen=True):
    time_s: float
    unix_time_s: float
    snapshots: tuple[Snapshot, ...]
    setups: tuple[TargetSetup, ...]


def moments(series: Series, start: Bookmark | None = None) -> Iterator[Moment]:
    """One for each tick. It raises RecordingError rather than give none."""
    fleet, moment = FleetAnalysis(), None
    for tick in series.ticks(start):
        try:
            _deliver(tick, fleet, series.stride)
            snapshots = fleet.tick(tick.time_s)
        except _IMPOSSIBLE as error:
            series.note_damage(error)
            break
        moment = Moment(tick.time_s, tick.unix_time_s, snapshots, tuple(each.setup for each in fleet.analyses.values()))
        yield moment
    if moment is None:
        raise RecordingError(series.notice or f"{series.label} holds nothing from that time.")


def _deliver(tick: Tick, fleet: FleetAnalysis, stride: int) -> None:
    for index, value in tick.entries:
        if not isinstance(value, TargetSetup):
            fleet.add(index, value)
        elif index is None or len(fleet.analyses) >= MAX_TARGETS or min(value.interval_s, value.window_s) <= 0:
            raise ValueError("its list of targets is wrong")
        elif index not in fleet.analyses:  # a new file, or the part after some damage, names it again
            fleet.add_target(index, _slowed(value, stride) if stride > 1 else value)


def _slowed(setup: TargetSetup, stride: int) -> TargetSetup:
    interval_s = setup.interval_s * stride
    return replace(setup, interval_s=interval_s, window_s=max(setup.window_s, 2 * interval_s))
