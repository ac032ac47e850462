"""Reads a recording's ticks, up to wherever it was cut off or damaged."""

import contextlib
import io
import json
import math
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording import codec
from phasetop.monitor.recording.format import (
    GZIP,
    LATEST_UNIX_TIME_S,
    MAX_LINE_BYTES,
    NAME,
    TYPE_NAMES,
    TYPES,
    VERSION,
    Entry,
    RecordingError,
    Tick,
    stream_of,
)
from phasetop.monitor.recording.segments import Segment, segments
from phasetop.monitor.recording.thinning import Thinner

_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)
_END = b'{"end":true}\n'


class NotARecording(RecordingError):
    """The file is of some other kind."""


class Bookmark(Struct, frozen=True):
    """A place from which reading can start."""

    offset: int
    time_s: float
    ticks_before: int
    unix_time_s: float = 0.0


class Recording:
    """Opening one unpacks it all to find its extent, but parses only a few lines of each segment."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.label = plain_text(path)
        self.bookmarks: list[Bookmark] = []
        self.tick_count = 0
        self.end_s = self.end_unix_s = -math.inf
        self.is_damaged = self._has_end = False
        self.notice: str | None = f"{self.label} was cut off, or is still being written. It is read up to that point."
        try:
            for segment in self._segments(0):
                self._survey(segment)
        except _MALFORMED as error:
            self.note_damage(error)
        if not self.bookmarks:
            raise self._why_empty()
        self.start_s = self.bookmarks[0].time_s

    def ticks(self, start: Bookmark | None = None, thinner: Thinner | None = None) -> Iterator[Tick]:
        """The first also brings what was said before `start` and still holds, such as the targets."""
        start = start or self.bookmarks[0]
        left, last_s = self.tick_count - start.ticks_before, -math.inf
        try:
            for segment in self._segments(start.offset):
                # The file may have grown since it was opened.
                lines = [line for line in islice(io.BytesIO(segment.text), left + 1) if line != _END]
                with_standing = segment.offset == start.offset or segment.follows_damage
                for tick in _ticks_of(lines, with_standing, thinner):
                    if tick.time_s < last_s:
                        raise ValueError("its time runs backwards")
                    yield tick
                    last_s = tick.time_s
                left -= len(lines[1:])
                if left <= 0:
                    return
        except _MALFORMED as error:
            self.note_damage(error)

    def note_damage(self, error: Exception) -> None:
        why = f" ({plain_text(error)})" if type(error) is ValueError else ""
        self.is_damaged, self.notice = True, f"{self.label} is damaged{why}. It is read up to that point."

    def _segments(self, offset: int) -> Iterator[Segment]:
        try:
            if self.path.exists() and not self.path.is_file():  # a pipe would block, and cannot be read twice
                raise NotARecording(f"{self.label} is not a file. Name one that --record wrote.")
            with self.path.open("rb") as file:
                yield from segments(file, offset)
        except OSError as error:
            raise RecordingError(f"{self.label} cannot be read: {error.strerror}. Check the path.") from error

    def _survey(self, segment: Segment) -> None:
        lines = io.BytesIO(segment.text)
        if not segment.text:
            return
        self._check_header(_parsed(lines.readline()))
        if self._has_end:
            raise ValueError("more follows its end")
        if segment.follows_damage:
            self.is_damaged = True
            self.notice = f"{self.label} is damaged. The damaged part is left out, and the rest is read."
        closed = segment.text.endswith(b"\n" + _END)
        body = segment.text[lines.tell() : -len(_END) if closed else None]
        if body:
            first_s, first_unix_s = _times(_parsed(lines.readline()))
            last_s, last_unix_s = _times(_parsed(body[body.rfind(b"\n", 0, -1) + 1 :]))
            if not self.end_s <= first_s <= last_s:
                raise ValueError("its time runs backwards")
            self.bookmarks.append(Bookmark(segment.offset, first_s, self.tick_count, first_unix_s))
            self.end_unix_s = last_unix_s
            self.tick_count, self.end_s = self.tick_count + body.count(b"\n"), last_s
        if closed and segment.complete:
            self._has_end, self.notice = True, self.notice if self.is_damaged else None

    def _check_header(self, header: Any) -> None:
        if header["format"] != NAME or type(header["version"]) is not int or header["version"] < 1:
            raise ValueError("a segment has no header")
        if header["version"] > VERSION and self.bookmarks:
            raise ValueError("it changes its version")
        if header["version"] > VERSION:
            raise RecordingError(
                f"{self.label} is in version {plain_text(header['version'], 12)} of the recording format, and this "
                f"phasetop reads up to version {VERSION}. Upgrade phasetop."
            )

    def _why_empty(self) -> RecordingError:
        with self.path.open("rb") as file:
            head = file.read(1024)
        opening = b"?"
        with contextlib.suppress(zlib.error):
            opening = zlib.decompressobj(GZIP).decompress(head, 30)
        expected = f'{{"format":"{NAME}"'.encode()
        if not head:
            return NotARecording(f"{self.label} is empty. Make a recording with --record.")
        if not (head.startswith(b"\x1f") and expected.startswith(opening[: len(expected)])):
            return NotARecording(f"{self.label} is not a phasetop recording. Make one with --record.")
        return RecordingError(f"{self.label} is cut off or damaged before its first reading. Record it again.")


def _ticks_of(lines: list[bytes], with_standing: bool, thinner: Thinner | None) -> Iterator[Tick]:
    """The first line is the segment's header."""
    standing = _entries(_parsed(lines[0]).get("standing", []), None) if with_standing and lines else ()
    last: dict[object, object] = {}
    parsed = map(_parsed, lines[1:])
    for raw in thinner.thinned(parsed) if thinner else parsed:
        yield Tick(*_times(raw), standing + _entries(raw["events"], last))
        standing = ()


def _parsed(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"a line takes over {MAX_LINE_BYTES >> 20} MiB")
    value = json.loads(line)
    if not isinstance(value, dict):
        raise ValueError("a line is no JSON object")
    return value


def _times(raw: dict[str, Any]) -> tuple[float, float]:
    time_s, unix_time_s = codec.decode(float, raw["time_s"]), codec.decode(float, raw["unix_time_s"])
    if not (abs(time_s) < LATEST_UNIX_TIME_S and 0 <= unix_time_s < LATEST_UNIX_TIME_S):
        raise ValueError("a time is out of range")
    return time_s, unix_time_s


def _entries(events: Any, last: dict[object, object] | None) -> tuple[Entry, ...]:
    """`last` has the latest of each stream. Without it, each event stands alone."""
    entries = []
    for event in events:
        index, kind = event["target"], TYPES.get(event["type"])
        if kind is None:  # from a later phasetop
            continue
        fields = dict(event["fields"])
        before = None if last is None else last.get((index, TYPE_NAMES[kind], fields.get("source")))
        value = codec.decode(kind, fields, before)
        if last is not None:
            last[stream_of(index, value)] = value
        entries.append((index, value))
    return tuple(entries)
