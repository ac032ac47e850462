"""Follows the snapshots, and says which limits they break."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.limits.parse import STATES, UNCHECKED, WORSE, Limit, Value
from phasetop.monitor.snapshot.figures import Unit
from phasetop.monitor.snapshot.server import Bucket, Figures, Snapshot

Result = Literal["passed", "broken", "undecided", "unchecked"]

_STYLES: Mapping[Unit, Callable[[float], str]] = {
    "time": numbers.duration,
    "share": lambda share: f"{share:.1%}",
    "bytes_per_s": lambda rate: f"{numbers.gigabytes(rate)} GB/s",
    "number": lambda value: f"{value:,.0f}" if value == round(value) else f"{value:,.1f}",
}
_JITTER_S = 0.05  # ticks a second apart may span 29.99 s
_LONGEST_STEP = 3  # usual steps: a longer gap between ticks is a suspend, in which nothing was seen
_LONGEST_BLIND_S = 5.0  # while the server is lost or hung
_NO_SUCH_FIGURE = "it gave no such figure."


class Breach(Struct, frozen=True):
    text: str  # one line
    target: str  # its name
    decided: bool  # False where the limit falls inside a histogram bucket, and so may or may not be broken
    limit: str = ""  # as the user wrote it; unlike `text`, it stays the same from tick to tick


class LimitResult(Struct, frozen=True):
    """How one limit fared on one target."""

    limit: str
    target: str
    result: Result
    message: str
    worst: Value = None
    worst_text: str = numbers.DASH
    worst_unix_s: float | None = None


class _Track(Struct):
    """One limit on one target."""

    surely_s: float | None = None  # how long it has been broken
    maybe_s: float | None = None  # how long it has been broken or undecidable
    time_s: float | None = None
    step_s: float | None = None
    measured_s: float | None = None  # how long it has had a value
    blind_s: float = 0.0
    missing: str | None = None
    distrust: str | None = None  # why its values, however many, show nothing about the whole
    is_broken: bool = False
    first_breach: Breach | None = None  # the first that was decided, else the first
    worst: tuple[float | Bucket, bool, float] | None = None  # the value, whether it is an estimate, and when


class LimitWatch(Struct):
    limits: Sequence[Limit] = ()
    on_change: Callable[[LimitResult], None] | None = None  # when one breaks, and when it passes again
    _tracks: dict[tuple[Limit, str], _Track] = field(default_factory=dict)
    _settled: list[LimitResult] = field(default_factory=list)
    _distrusted: dict[str, str] = field(default_factory=dict)  # the targets that proved to be several servers, and why

    @property
    def broken(self) -> bool:
        """Whether any limit has been broken for certain, at any time."""
        return any(each.result == "broken" for each in self.results())

    def check(self, snapshots: Sequence[Snapshot], unix_time_s: float = 0.0) -> tuple[Breach, ...]:
        """Call once for each tick. Gives what is broken now, the certain ones first."""
        self._distrusted |= {each.name: each.message or "" for each in snapshots if each.is_several_servers}
        live = [limit for limit in self.limits if not limit.is_overall and limit.measure not in (UNCHECKED, WORSE)]
        breaches = [self._follow(limit, snapshot, unix_time_s) for limit in live for snapshot in snapshots]
        return tuple(sorted(filter(None, breaches), key=lambda breach: not breach.decided))

    def check_overall(self, target: str, figures: Figures, estimated: frozenset[str]) -> None:
        """Call once for each target, at the end."""
        for limit in (limit for limit in self.limits if limit.is_overall and limit.measure.over):
            value = limit.measure.over(figures) if limit.measure.over else None
            if value is None or target in self._distrusted:
                self.note_unchecked(limit.text, target, self._distrusted.get(target, _NO_SUCH_FIGURE))
                continue
            holds, text = limit.holds(value), value_text(limit, value, limit.measure.name in estimated)
            result: Result = "undecided" if holds is None else "broken" if holds else "passed"
            self.note(LimitResult(limit.text, target, result, _describe(limit, target, result, text), value, text))

    def note_no_server(self, why: str) -> None:
        """None was found from the start to the end, which is as down as a server can be."""
        for limit in self.limits:
            if limit.measure is STATES["down"]:
                self.note(LimitResult(limit.text, "", "broken", f"Limit '{limit.text}' is broken: {why}"))
            elif limit.measure is not UNCHECKED:
                self.note_unchecked(limit.text, "", why)

    def note_unchecked(self, limit: str, target: str, why: str) -> None:
        self.note(LimitResult(limit, target, "unchecked", f"Limit '{limit}' was never checked{_on(target)}: {why}"))

    def note_lost_part(self) -> None:
        """Part of the recording cannot be read, so no limit has passed over all of it."""
        for track in self._tracks.values():
            track.distrust = "part of the recording is damaged."

    def note(self, result: LimitResult) -> None:
        self._settled.append(result)

    def results(self) -> list[LimitResult]:
        """So far. `unchecked` comes last, since it rests on the others."""
        results = [_result(limit, name, track) for (limit, name), track in self._tracks.items()] + self._settled
        for limit in (limit for limit in self.limits if limit.measure is UNCHECKED):
            unsure = dict.fromkeys(f"'{each.limit}'" for each in results if each.result in ("undecided", "unchecked"))
            message = f"Limit '{limit.text}' is broken: nothing shows that {' and '.join(unsure)} held."
            broken = LimitResult(limit.text, "", "broken", message)
            results.append(broken if unsure else LimitResult(limit.text, "", "passed", f"Limit '{limit.text}' passed"))
        return results

    def _follow(self, limit: Limit, snapshot: Snapshot, unix_time_s: float) -> Breach | None:
        track = self._tracks.setdefault((limit, snapshot.name), _Track())
        step_s = 0.0 if track.time_s is None else snapshot.time_s - track.time_s
        step_s = min(step_s, _LONGEST_STEP * track.step_s) if track.step_s else step_s
        track.time_s, track.step_s = snapshot.time_s, max(step_s, (track.step_s or 0.0) / 2)
        track.distrust = self._distrusted.get(snapshot.name, track.distrust)
        value, breach = limit.measure.read(snapshot), None
        if value is None:
            _note_no_value(track, limit, snapshot, step_s)
        else:
            breach = _note_value(track, limit, snapshot, value, (step_s, unix_time_s))
        # A server that has gone silent has not recovered.
        is_broken = breach is not None and breach.decided
        if is_broken != track.is_broken and (is_broken or track.maybe_s is None):
            track.is_broken = is_broken
            result: Result = "broken" if is_broken else "passed"
            text = value_text(limit, value, limit.measure.name in snapshot.estimated)
            message = breach.text if breach else f"Limit '{limit.text}' has cleared{_on(snapshot.name)}"
            if self.on_change:
                self.on_change(LimitResult(limit.text, snapshot.name, result, message, value, text, unix_time_s))
        return breach


def _note_no_value(track: _Track, limit: Limit, snapshot: Snapshot, step_s: float) -> None:
    track.missing = snapshot.missing.get(limit.measure.name) or snapshot.message
    if snapshot.is_lost or any(finding.id == "hung" for finding in snapshot.findings):
        track.blind_s += step_s * (not snapshot.connecting)
        track.missing = snapshot.message or "the server was hung."
    # A server too busy to give anyone a first token has not recovered, so only idleness stops the clock.
    if snapshot.idle:
        track.surely_s = track.maybe_s = None


def _note_value(
    track: _Track, limit: Limit, snapshot: Snapshot, value: float | Bucket, times_s: tuple[float, float]
) -> Breach | None:
    (step_s, unix_time_s), holds = times_s, limit.holds(value)
    is_rough = limit.measure.name in snapshot.estimated
    track.measured_s = _lengthened(track.measured_s, step_s)
    if track.worst is None or _badness(limit, value) > _badness(limit, track.worst[0]):
        track.worst = (value, is_rough, unix_time_s)
    track.surely_s = _lengthened(track.surely_s, step_s) if holds else None
    track.maybe_s = None if holds is False else _lengthened(track.maybe_s, step_s)
    decided = _has_lasted(track.surely_s, limit)
    if not decided and not _has_lasted(track.maybe_s, limit):
        return None
    text = _describe(limit, snapshot.name, "broken" if decided else "undecided", value_text(limit, value, is_rough))
    breach = Breach(text, snapshot.name, decided, limit.text)
    if track.first_breach is None or (decided and not track.first_breach.decided):
        track.first_breach = breach
    return breach


def _result(limit: Limit, name: str, track: _Track) -> LimitResult:
    result = LimitResult(limit.text, name, "passed", f"Limit '{limit.text}' passed{_on(name)}")
    if track.worst is not None and (limit.comparison or track.worst[0]):
        value, is_rough, unix_s = track.worst
        result = replace(result, worst=value, worst_text=value_text(limit, value, is_rough), worst_unix_s=unix_s)
    if breach := track.first_breach:
        return replace(result, result="broken" if breach.decided else "undecided", message=breach.text)
    if track.distrust:
        why = f"was not checked throughout{_on(name)}: {track.distrust}"
    elif track.measured_s is None:
        why = f"was never checked{_on(name)}: {track.missing or _NO_SUCH_FIGURE}"
    elif not _has_lasted(track.measured_s, limit):
        why = f"needs longer than the {numbers.duration(track.measured_s)} in which it could be checked{_on(name)}."
    elif track.blind_s > _LONGEST_BLIND_S:
        why = f"was not checked throughout{_on(name)}: {track.missing or 'the server was lost or hung.'}"
    else:
        return result
    return replace(result, result="unchecked", message=f"Limit '{limit.text}' {why}")


def value_text(limit: Limit, value: Value, is_rough: bool = False) -> str:
    if value is None:
        return numbers.DASH
    if limit.comparison is None:
        return "yes" if value else "no"
    text = numbers.duration_range(*value) if isinstance(value, tuple) else _STYLES[limit.measure.unit](value)
    return numbers.marked(text, is_rough)


def _badness(limit: Limit, value: float | Bucket) -> float:
    level = value[0] if isinstance(value, tuple) else value
    return -level if (limit.comparison or "").startswith("<") else level


def _on(name: str) -> str:
    return f" on {name}" if name else ""


def _lengthened(so_far_s: float | None, step_s: float) -> float:
    return 0.0 if so_far_s is None else so_far_s + step_s


def _has_lasted(so_far_s: float | None, limit: Limit) -> bool:
    return so_far_s is not None and so_far_s >= limit.lasting_s - _JITTER_S


def _describe(limit: Limit, target: str, result: Result, value: str) -> str:
    if result == "undecided":
        why = f"it falls inside the server's bucket {value}, or did before. Put it on an edge."
        return f"Limit '{limit.text}' cannot be decided{_on(target)}: {why}"
    opening = f"Limit '{limit.text}' {'is broken' if result == 'broken' else 'passed'}{_on(target)}"
    return f"{opening}: {value}" if limit.comparison else opening
