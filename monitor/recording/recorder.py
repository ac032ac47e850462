"""Writes a recording as the session runs, on a thread of its own, so that no disk can hold up the monitor."""

import contextlib
import io
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording.format import RecordingError, Tick
from phasetop.monitor.recording.packer import Packer, TickListener

_BACKLOG_TICKS = 120
_BLOCKED_S = 1.5  # one write; a busy disk can take most of a second


def create(path: Path, overwrite: bool = False) -> io.FileIO:
    try:
        return path.open("wb" if overwrite or path.is_char_device() else "xb", buffering=0)
    except FileExistsError as error:
        what = "is a folder" if path.is_dir() else "exists"
        raise RecordingError(f"{plain_text(path)} {what}. Choose another name.") from error
    except OSError as error:
        raise RecordingError(f"{plain_text(path)} cannot be written: {error.strerror}. Check the path.") from error


def write_all(file: io.FileIO, data: bytes) -> None:
    while data:  # a disk that is filling up takes a part
        data = data[file.write(data) :]


class Recorder(TickListener):
    """A `Listener` for a session that has not ticked yet. Raises RecordingError if the file cannot be made."""

    def __init__(
        self,
        path: Path | str,
        overwrite: bool = False,
        on_problem: Callable[[str], None] | None = None,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(self._enqueue, wall_clock)
        self._on_problem = on_problem
        self.path = Path(path)
        self.problem: str | None = None
        self._is_new = not self.path.exists()
        self._file = create(self.path, overwrite)
        self._backlog: queue.Queue[Tick | None] = queue.Queue(_BACKLOG_TICKS)
        self._writing_since_s: float | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Waits for the last ticks to be written, but not for a disk that hangs."""
        self._enqueue(None)
        self._closed = True
        while self._thread.is_alive() and not self._gives_up():
            self._thread.join(0.02)

    def _enqueue(self, tick: Tick | None) -> None:
        while self.problem is None and not self._closed:
            try:
                return self._backlog.put(tick, timeout=0.05)
            except queue.Full:
                self._gives_up()
        return None

    def _gives_up(self) -> bool:
        since_s = self._writing_since_s
        if blocked := since_s is not None and time.monotonic() - since_s > _BLOCKED_S:
            self._stop("the disk does not respond")
        return blocked

    def _stop(self, why: str) -> None:
        if self.problem is None:
            self.problem = f"Recording to {plain_text(self.path)} has stopped: {why}. What it holds can still be read."
            if self._on_problem:
                self._on_problem(self.problem)

    def _keep_writing(self) -> None:
        try:
            with self._file:
                self._write_ticks()
        except OSError as error:
            self._stop((error.strerror or "the disk failed").lower())
        except Exception as error:  # noqa: BLE001  a recording must not end unnoticed, nor take the monitor with it
            self._stop(plain_text(error))

    def _write_ticks(self) -> None:
        packer, written = Packer(), False
        while self.problem is None and (tick := self._backlog.get()) is not None:
            self._write((packer.end_segment() if packer.segment_is_full else b"") + packer.add(tick))
            written = True
        if written and self.problem is None:
            self._write(packer.ending())
        elif not written and self._is_new:  # an empty file would only be in the way of the next try
            with contextlib.suppress(OSError):
                self.path.unlink()

    def _write(self, data: bytes) -> None:
        self._writing_since_s = time.monotonic()
        try:
            write_all(self._file, data)
        finally:
            self._writing_since_s = None
