"""A file, or the files of a folder, read as one recording on one clock, from one time to another."""

import bisect
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Request, RequestReading
from phasetop.monitor.pipeline import ModelReading, TargetLeft, TargetSetup
from phasetop.monitor.recording.folder import FILE_SPAN_S, files_in
from phasetop.monitor.recording.format import STANDING, Entry, RecordingError, Tick
from phasetop.monitor.recording.reader import Bookmark, NotARecording, Recording
from phasetop.monitor.recording.thinning import Thinner

_SAME_CLOCK_S = 2.0  # the clock of the readings starts again only when the machine does
_MOMENTS = ("began_s", "started_s", "first_token_s", "last_token_s", "ended_s")


class _Part(Struct, frozen=True):
    recording: Recording
    shift_s: float
    ticks_before: int


class Series:
    def __init__(self, path: Path | str, from_unix_s: float = -math.inf, to_unix_s: float = math.inf) -> None:
        """Raises RecordingError. Only the files that reach into the span are opened."""
        self.label, self._span = plain_text(path), (from_unix_s, to_unix_s)
        self._unreadable: list[str] = []
        self._parts: list[_Part] = []
        self.bookmarks: list[Bookmark] = []
        self.tick_count, self.end_s = 0, -math.inf
        for recording in self._open(Path(path)):
            self._append(recording)
        self._cut_to_span()
        self.stride = 1  # above 1, up to so many uneventful ticks are read as one

    @property
    def end_unix_s(self) -> float:
        """Of its last file."""
        return self._parts[-1].recording.end_unix_s

    @property
    def is_damaged(self) -> bool:
        return bool(self._unreadable) or any(part.recording.is_damaged for part in self._parts)

    @property
    def notice(self) -> str | None:
        """In a folder, a file that a kill cut off has lost nothing, and is not worth a word."""
        told = [part.recording for part in self._parts if part.recording.is_damaged or not self._is_folder]
        return next(filter(None, (*self._unreadable, *(each.notice for each in told))), None)

    def note_damage(self, error: Exception) -> None:
        self._reading.note_damage(error)

    def ticks(self, start: Bookmark | None = None) -> Iterator[Tick]:
        """The first also brings what was said before it and still holds, such as the targets."""
        held: tuple[Entry, ...] = ()
        for tick in self._all_ticks(start or self.bookmarks[0]):
            if tick.time_s > self.end_s:
                return
            if tick.time_s < self.start_s:
                held += tuple(entry for entry in tick.entries if isinstance(entry[1], (*STANDING, TargetLeft)))
            else:
                yield replace(tick, entries=held + tick.entries) if held else tick
                held = ()

    def _open(self, path: Path) -> Iterator[Recording]:
        self._is_folder = path.is_dir()
        if not self._is_folder:
            yield Recording(path)
            return
        files = files_in(path)
        if not files:
            raise NotARecording(f"{self.label} holds no recordings. Make some with --record FOLDER.")
        for began_s, file in files:
            if began_s <= self._span[1] and began_s + FILE_SPAN_S >= self._span[0] and file.stat().st_size:
                try:
                    yield Recording(file)
                except RecordingError as error:
                    self._unreadable.append(str(error))

    def _append(self, recording: Recording) -> None:
        first, shift_s = recording.bookmarks[0], 0.0
        if self._parts:
            last = self._parts[-1]
            shift_s = self.end_s + max(first.unix_time_s - last.recording.end_unix_s, 0.001) - first.time_s
            if abs(shift_s - last.shift_s) < _SAME_CLOCK_S and first.time_s + last.shift_s > self.end_s:
                shift_s = last.shift_s
        self._parts.append(_Part(recording, shift_s, self.tick_count))
        self.bookmarks += [
            replace(each, time_s=each.time_s + shift_s, ticks_before=each.ticks_before + self.tick_count)
            for each in recording.bookmarks
        ]
        self.tick_count, self.end_s = self.tick_count + recording.tick_count, recording.end_s + shift_s

    def time_at(self, unix_time_s: float) -> float:
        """On the clock of the readings."""
        index = bisect.bisect_right(self.bookmarks, unix_time_s, key=lambda each: each.unix_time_s)
        bookmark = self.bookmarks[max(index - 1, 0)]
        return bookmark.time_s + unix_time_s - bookmark.unix_time_s

    def _cut_to_span(self) -> None:
        if self.bookmarks:
            self.start_s = max(self.bookmarks[0].time_s, self.time_at(self._span[0]))
            self.end_s = min(self.end_s, self.time_at(self._span[1]))
        if not self.bookmarks or self.start_s > self.end_s:
            raise RecordingError(self.notice or f"{self.label} holds nothing from that time.")
        first = max(bisect.bisect_right(self.bookmarks, self.start_s, key=lambda each: each.time_s) - 1, 0)
        later = [each for each in self.bookmarks if each.time_s > self.end_s]
        self.tick_count = later[0].ticks_before if later else self.tick_count
        self.bookmarks = self.bookmarks[first : len(self.bookmarks) - len(later)]

    def _all_ticks(self, start: Bookmark) -> Iterator[Tick]:
        """Each start of phasetop numbers its targets anew, so here they are numbered by their names."""
        first = bisect.bisect_right(self._parts, start.ticks_before, key=lambda part: part.ticks_before) - 1
        numbers: dict[tuple[str, str], int] = {}
        own: dict[int | None, int | None] = {}
        thinner = Thinner(self.stride) if self.stride > 1 else None
        for part in self._parts[first:]:
            self._reading, before, own = part.recording, set(own.values()), {None: None}
            mark = replace(start, ticks_before=start.ticks_before - part.ticks_before)
            for count, tick in enumerate(part.recording.ticks(mark if part is self._parts[first] else None, thinner)):
                if not self._is_folder:
                    yield tick
                    continue
                time_s, entries = tick.time_s + part.shift_s, []
                for index, value in tick.entries:
                    if isinstance(value, TargetSetup):
                        own[index] = numbers.setdefault((value.name, value.url), len(numbers))
                    entries += [(own[index], _shifted(value, part.shift_s))] if index in own else []
                gone = () if count else before - set(own.values())
                yield Tick(time_s, tick.unix_time_s, (*entries, *((index, TargetLeft(time_s)) for index in gone)))


def _shifted(value: Any, shift_s: float) -> Any:
    if not shift_s or isinstance(value, TargetSetup | ModelReading):
        return value
    if isinstance(value, Request):
        return replace(value, **{name: at + shift_s for name in _MOMENTS if (at := getattr(value, name)) is not None})
    if isinstance(value, RequestReading):
        in_flight, finished = (
            tuple(_shifted(each, shift_s) for each in part) for part in (value.in_flight, value.finished)
        )
        value = replace(value, in_flight=in_flight, finished=finished)
    return replace(value, time_s=value.time_s + shift_s)


def end_of(path: Path) -> float:
    """The Unix time of the last reading in a file or a folder. Raises RecordingError."""
    files = files_in(path) if path.is_dir() else []
    return Series(path, files[-1][0] - FILE_SPAN_S if files else -math.inf).end_unix_s
