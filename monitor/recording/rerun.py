"""Runs the analysis over a recording, just as the session ran it over the live readings."""

from collections.abc import Iterator
from dataclasses import dataclass

from phasetop.monitor.pipeline import TargetAnalysis, TargetSetup
from phasetop.monitor.recording.format import MAX_TARGETS, RecordingError, Tick
from phasetop.monitor.recording.reader import Bookmark, Recording
from phasetop.monitor.snapshot.server import Snapshot

# What values of the right types can still do to arithmetic that trusts the collectors.
_IMPOSSIBLE = (ArithmeticError, LookupError, ValueError, TypeError)


@dataclass(frozen=True, slots=True)
class Moment:
    time_s: float
    unix_time_s: float
    snapshots: tuple[Snapshot, ...]
    setups: tuple[TargetSetup, ...]


def moments(recording: Recording, start: Bookmark | None = None) -> Iterator[Moment]:
    """One for each tick. It raises RecordingError rather than give none."""
    analyses: list[TargetAnalysis] = []
    moment = None
    for tick in recording.ticks(start):
        try:
            _deliver(tick, analyses)
            snapshots = tuple(analysis.tick(tick.time_s) for analysis in analyses)
        except _IMPOSSIBLE as error:
            recording.note_damage(error)
            break
        moment = Moment(tick.time_s, tick.unix_time_s, snapshots, tuple(each.setup for each in analyses))
        yield moment
    if moment is None:
        raise RecordingError(f"{recording.label} is damaged, and no reading in this part of it can be used.")


def _deliver(tick: Tick, analyses: list[TargetAnalysis]) -> None:
    for index, value in tick.entries:
        if isinstance(value, TargetSetup):
            if index != len(analyses) or index >= MAX_TARGETS or min(value.interval_s, value.window_s) <= 0:
                raise ValueError("its list of targets is wrong")
            analyses.append(TargetAnalysis(value))
        else:
            for analysis in analyses if index is None else [analyses[index]]:
                analysis.add(value)
