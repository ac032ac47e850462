"""The recent history of a run that is not being recorded, kept packed in memory in case it is wanted."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording.format import RecordingError, Tick
from phasetop.monitor.recording.packer import Packer, TickListener
from phasetop.monitor.recording.recorder import create, write_all

MAX_SEGMENTS = 30  # an hour at one tick a second
MAX_BYTES = 4 << 20


class RecentHistory(TickListener):
    """A `Listener` for a session that has not ticked yet."""

    def __init__(self, wall_clock: Callable[[], float] = time.time) -> None:
        super().__init__(self._keep, wall_clock)
        self._packer = Packer()
        self._segments: deque[bytes] = deque(maxlen=MAX_SEGMENTS)
        self._open_segment = bytearray()
        self._problem: str | None = None
        self._lock = threading.Lock()

    def save(self, path: Path | str) -> None:
        """From any thread. Raises RecordingError, and never overwrites."""
        with self._lock:
            if self._problem or not self._open_segment:
                raise RecordingError(f"There is nothing to save: {self._problem or 'nothing has been read yet'}.")
            data = b"".join((*self._segments, self._open_segment, self._packer.ending()))
        file = create(Path(path))
        try:
            with file:
                write_all(file, data)
        except OSError as error:
            with contextlib.suppress(OSError):
                if Path(path).is_file():
                    Path(path).unlink()
            raise RecordingError(f"{plain_text(path)} cannot be written: {error.strerror}.") from error

    def _keep(self, tick: Tick) -> None:
        with self._lock:
            if self._problem:
                return
            if self._packer.segment_is_full:
                self._segments.append(bytes(self._open_segment) + self._packer.end_segment())
                self._open_segment.clear()
                while sum(map(len, self._segments)) > MAX_BYTES:
                    self._segments.popleft()
            try:
                self._open_segment += self._packer.add(tick)
            except RecordingError as error:
                self._problem = str(error)
