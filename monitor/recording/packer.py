"""Turns ticks into the bytes of a recording: segments that can each be read without those before."""

import time
import zlib
from collections.abc import Callable, Sequence

from msgspec import json

from phasetop.monitor.pipeline import Event, ProbeEvent, TargetLeft, TargetSetup
from phasetop.monitor.recording import codec
from phasetop.monitor.recording.format import (
    GZIP,
    MAX_LINE_BYTES,
    NAME,
    STANDING,
    VERSION,
    Entry,
    RecordingError,
    Tick,
    stream_of,
)
from phasetop.monitor.recording.privacy import shareable
from phasetop.monitor.snapshot.server import Snapshot

SEGMENT_TICKS = 120
_SEGMENT_BYTES = 4 << 20


class TickListener:
    """Gathers what a session announces into ticks."""

    def __init__(self, take: Callable[[Tick], None], wall_clock: Callable[[], float] = time.time) -> None:
        self._take, self._wall_clock = take, wall_clock
        self._entries: list[Entry] = []

    def target_added(self, index: int, setup: TargetSetup) -> None:
        self._entries.append((index, setup))

    def event(self, index: int | None, event: Event) -> None:
        self._entries.append((index, event))

    def tick(self, time_s: float, snapshots: Sequence[Snapshot]) -> None:
        entries, self._entries = tuple(self._entries), []
        self._take(Tick(time_s, round(self._wall_clock(), 3), entries))


class Packer:
    def __init__(self) -> None:
        self._standing: dict[object, Entry] = {}  # what is said once, and holds from then on
        self._last: dict[object, object] = {}
        self._deflater = zlib.compressobj(wbits=GZIP)
        self._ticks = self._bytes = 0

    @property
    def segment_is_full(self) -> bool:
        return self._ticks >= SEGMENT_TICKS or self._bytes >= _SEGMENT_BYTES

    def add(self, tick: Tick) -> bytes:
        """The bytes to append. With them, the tick can be read."""
        text = b"" if self._ticks else self._header()
        entries = [(at, each if isinstance(each, TargetSetup) else shareable(each)) for at, each in tick.entries]
        events = [self._difference(*entry) for entry in entries]
        text += _line({"time_s": tick.time_s, "unix_time_s": tick.unix_time_s, "events": events})
        self._ticks, self._bytes = self._ticks + 1, self._bytes + len(text)
        return self._deflater.compress(text) + self._deflater.flush(zlib.Z_SYNC_FLUSH)

    def end_segment(self) -> bytes:
        trailer = self._deflater.flush()
        self._deflater, self._last, self._ticks, self._bytes = zlib.compressobj(wbits=GZIP), {}, 0, 0
        return trailer

    def ending(self) -> bytes:
        """The bytes that would close the recording now. More ticks may be added in their place."""
        deflater = self._deflater.copy()
        return deflater.compress((b"" if self._ticks else self._header()) + _line({"end": True})) + deflater.flush()

    def _header(self) -> bytes:
        standing = [_entry(index, value, None) for index, value in self._standing.values()]
        return _line({"format": NAME, "version": VERSION, "standing": standing})

    def _difference(self, index: int | None, value: Event | TargetSetup) -> dict[str, object]:
        stream = stream_of(index, value)
        if isinstance(value, TargetLeft):
            self._standing = {key: entry for key, entry in self._standing.items() if entry[0] != index}
        elif isinstance(value, STANDING):
            key = (stream, isinstance(value, ProbeEvent) and value.speeds is not None)
            self._standing.pop(key, None)  # keeps them in the order of their arrival
            self._standing[key] = (index, value)
        before, self._last[stream] = self._last.get(stream), value
        return _entry(index, value, before)


def _entry(index: int | None, value: object, before: object) -> dict[str, object]:
    _, kind, source = stream_of(index, value)
    fields = codec.encode(value, before)
    return {"target": index, "type": kind, "fields": fields if source is None else {"source": source, **fields}}


def _line(value: object) -> bytes:
    line = json.encode(value) + b"\n"
    if len(line) > MAX_LINE_BYTES:
        raise RecordingError(f"one tick's readings take over {MAX_LINE_BYTES >> 20} MiB")
    return line
