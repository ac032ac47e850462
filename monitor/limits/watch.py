"""Follows the snapshots, and says which limits they break."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from phasetop.monitor.formats import numbers
from phasetop.monitor.limits.parse import Limit, Value
from phasetop.monitor.snapshot.figures import Unit
from phasetop.monitor.snapshot.server import Bucket, Snapshot

_COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_STYLES: Mapping[Unit, Callable[[float], str]] = {
    "time": numbers.duration,
    "share": lambda share: f"{share:.1%}",
    "bytes_per_s": lambda rate: f"{numbers.gigabytes(rate)} GB/s",
    "number": lambda value: f"{value:,.0f}" if value == round(value) else f"{value:,.1f}",
}
_JITTER_S = 0.05  # ticks a second apart may span 29.99 s
_LONGEST_STEP = 3  # usual steps: a longer gap between ticks is a suspend, in which nothing was seen


@dataclass(frozen=True, slots=True)
class Breach:
    text: str  # one line
    target: str  # its name
    decided: bool  # False where the limit falls inside a histogram bucket, and so may or may not be broken
    limit: str = ""  # as the user wrote it; unlike `text`, it stays the same from tick to tick


@dataclass(slots=True)
class _Track:
    """One limit on one target."""

    surely_s: float | None = None  # how long it has been broken
    maybe_s: float | None = None  # how long it has been broken or undecidable
    time_s: float | None = None
    step_s: float | None = None
    measured: bool = False
    missing: str | None = None
    worst: Breach | None = None  # the first that was decided, else the first


@dataclass(slots=True)
class LimitWatch:
    limits: Sequence[Limit] = ()
    _tracks: dict[tuple[Limit, str], _Track] = field(default_factory=dict)

    @property
    def broken(self) -> bool:
        """Whether any limit has been broken for certain, at any time."""
        return any(track.worst and track.worst.decided for track in self._tracks.values())

    def check(self, snapshots: Sequence[Snapshot]) -> tuple[Breach, ...]:
        """Call once for each tick. Gives what is broken now, the certain ones first."""
        breaches = [self._follow(limit, snapshot) for limit in self.limits for snapshot in snapshots]
        return tuple(sorted(filter(None, breaches), key=lambda breach: not breach.decided))

    def outcome(self) -> Iterator[str]:
        """A line for each limit that was ever broken or undecidable, or that could never be checked."""
        for (limit, name), track in self._tracks.items():
            if track.worst:
                yield track.worst.text
            elif not track.measured:
                yield f"Limit '{limit.text}' was never checked{_on(name)}: {track.missing or 'it gave no such figure.'}"

    def _follow(self, limit: Limit, snapshot: Snapshot) -> Breach | None:
        track = self._tracks.setdefault((limit, snapshot.name), _Track())
        step_s = 0.0 if track.time_s is None else snapshot.time_s - track.time_s
        step_s = min(step_s, _LONGEST_STEP * track.step_s) if track.step_s else step_s
        track.time_s, track.step_s = snapshot.time_s, max(step_s, (track.step_s or 0.0) / 2)
        value = limit.measure.read(snapshot)
        if value is None:
            track.missing = snapshot.missing.get(limit.measure.name) or snapshot.message
            # A server too busy to give anyone a first token has not recovered, so only idleness stops the clock.
            if snapshot.idle:
                track.surely_s = track.maybe_s = None
            return None
        holds = _holds(limit, value)
        track.measured = True
        track.surely_s = _lengthened(track.surely_s, step_s) if holds else None
        track.maybe_s = None if holds is False else _lengthened(track.maybe_s, step_s)
        decided = _has_lasted(track.surely_s, limit)
        if not decided and not _has_lasted(track.maybe_s, limit):
            return None
        breach = Breach(_describe(limit, snapshot, value, holds, decided), snapshot.name, decided, limit.text)
        if track.worst is None or (decided and not track.worst.decided):
            track.worst = breach
        return breach


def _on(name: str) -> str:
    return f" on {name}" if name else ""


def _lengthened(so_far_s: float | None, step_s: float) -> float:
    return 0.0 if so_far_s is None else so_far_s + step_s


def _has_lasted(so_far_s: float | None, limit: Limit) -> bool:
    return so_far_s is not None and so_far_s >= limit.lasting_s - _JITTER_S


def _holds(limit: Limit, value: float | Bucket) -> bool | None:
    """None where the threshold lies inside the value's bucket."""
    if limit.comparison is None:
        return bool(value)
    if not isinstance(value, tuple):
        return bool(_COMPARE[limit.comparison](value, limit.threshold))
    low, high = value
    if low < limit.threshold and (high is None or limit.threshold < high):
        return None
    return (low >= limit.threshold) == limit.comparison.startswith(">")


def _describe(limit: Limit, snapshot: Snapshot, value: Value, holds: bool | None, decided: bool) -> str:
    opening = f"Limit '{limit.text}' {'is broken' if decided else 'cannot be decided'}{_on(snapshot.name)}"
    if isinstance(value, tuple):
        bucket = numbers.duration_range(*value)
        if holds is None:
            return f"{opening}: it falls inside the server's bucket {bucket}. Put it on an edge."
        return f"{opening}: {bucket}" + ("" if decided else " now, but before that it fell inside a bucket.")
    if limit.comparison is None or value is None:
        return opening
    return f"{opening}: {'~' if limit.measure.name in snapshot.estimated else ''}{_STYLES[limit.measure.unit](value)}"
