"""Writes a recording as the session runs, on a thread of its own, so that no disk can hold up the monitor."""

import contextlib
import io
import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording.folder import FolderWriter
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


class FileWriter:
    """One file. If it replaces another, that one stays until the first tick is on the disk."""

    problem = None

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._has_begun = path, False
        self._replaced = path.resolve() if overwrite and path.is_file() else None
        draft = self._replaced and self._replaced.with_name(f".{self._replaced.name}.{os.getpid()}.new")
        self._unless_written = draft or (None if path.exists() else path)  # it would only be in the way
        self._file = create(draft or path, overwrite)

    def wants_new_file(self, unix_time_s: float) -> bool:
        return not self._has_begun

    def begin_file(self, unix_time_s: float) -> None:
        self._has_begun = True

    def write(self, data: bytes) -> None:
        write_all(self._file, data)
        if self._replaced and self._unless_written:
            self._file.close()  # Windows renames no open file
            self._unless_written.replace(self._replaced)
            self._file = self._replaced.open("ab", buffering=0)
        self._unless_written = None

    def close(self) -> None:
        self._file.close()
        if self._unless_written:
            with contextlib.suppress(OSError):
                self._unless_written.unlink()


class Recorder(TickListener):
    """A `Listener` for a session that has not ticked yet. Raises RecordingError if the file cannot be made."""

    def __init__(
        self,
        path: Path | str,
        overwrite: bool = False,
        on_problem: Callable[[str], None] | None = None,
        wall_clock: Callable[[], float] = time.time,
        keep_s: float | None = None,
    ) -> None:
        """`path` is a file, or a folder that exists."""
        super().__init__(self._enqueue, wall_clock)
        self._on_problem = on_problem
        self.path = Path(path)
        self._stopped_by: str | None = None
        self._writer = FolderWriter(self.path, keep_s) if self.path.is_dir() else FileWriter(self.path, overwrite)
        self._backlog: queue.Queue[Tick | None] = queue.Queue(_BACKLOG_TICKS)
        self._writing_since_s: float | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        return self._stopped_by or self._writer.problem

    def close(self) -> None:
        """Waits for the last ticks to be written, but not for a disk that hangs."""
        self._enqueue(None)
        self._closed = True
        while self._thread.is_alive() and not self._gives_up():
            self._thread.join(0.02)

    def _enqueue(self, tick: Tick | None) -> None:
        while self._stopped_by is None and not self._closed:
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
        if self._stopped_by is None:
            self._stopped_by = (
                f"Recording to {plain_text(self.path)} has stopped: {why}. What it holds can still be read."
            )
            if self._on_problem:
                self._on_problem(self._stopped_by)

    def _keep_writing(self) -> None:
        try:
            with contextlib.closing(self._writer):
                self._write_ticks()
        except OSError as error:
            self._stop((error.strerror or "the disk failed").lower())
        except Exception as error:  # noqa: BLE001  a recording must not end unnoticed, nor take the monitor with it
            self._stop(plain_text(error))

    def _write_ticks(self) -> None:
        packer, has_begun = Packer(), False
        while self._stopped_by is None and (tick := self._backlog.get()) is not None:
            if self._writer.wants_new_file(tick.unix_time_s):
                if has_begun:
                    self._write(packer.ending())
                    packer.end_segment()
                self._writer.begin_file(tick.unix_time_s)
            self._write((packer.end_segment() if packer.segment_is_full else b"") + packer.add(tick))
            has_begun = True
        if has_begun and self._stopped_by is None:
            self._write(packer.ending())

    def _write(self, data: bytes) -> None:
        had_problem, self._writing_since_s = self._writer.problem is not None, time.monotonic()
        try:
            self._writer.write(data)
        finally:
            self._writing_since_s = None
        if self._on_problem and had_problem != (self._writer.problem is not None):
            self._on_problem(self._writer.problem or f"Recording to {plain_text(self.path)} has caught up.")
