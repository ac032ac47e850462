"""A folder of recordings: a new file for each start and each hour, and the old ones removed."""

import contextlib
import io
import os
import re
import sys
import time
import zlib
from collections import deque
from datetime import datetime, timezone
from pathlib import Path

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording.format import GZIP, NAME, RecordingError

FILE_SPAN_S = 3600
_FILE_NAME = re.compile(r"phasetop-(\d{8}T\d{6})Z(?:-(\d{1,4}))?\.ptr")
_LONGEST_BACKLOG_BYTES = 64 << 20  # days of one server


def files_in(folder: Path) -> list[tuple[float, Path]]:
    """Those that are named as phasetop names its own, each with the time of its start, oldest first."""
    found = []
    for path in folder.iterdir():
        with contextlib.suppress(ValueError):
            if (name := _FILE_NAME.fullmatch(path.name)) and path.is_file():
                began = datetime.strptime(name[1], "%Y%m%dT%H%M%S").replace(tzinfo=timezone.utc)
                found.append((began.timestamp(), int(name[2] or 0), path))
    return [(began_s, path) for began_s, _, path in sorted(found)]


class FolderWriter:
    """What a full disk does not take waits in memory, and is written when there is room again."""

    def __init__(self, folder: Path, keep_s: float | None) -> None:
        """Raises RecordingError."""
        self.path, self._keep_s = folder, keep_s
        self.problem: str | None = None
        self._hour: float | None = None
        self._file: io.FileIO | None = None
        self._backlog: deque[tuple[float, bytearray]] = deque()  # for each file that is not complete: when it began
        if not os.access(folder, os.W_OK | os.X_OK):
            raise RecordingError(f"{plain_text(folder)} cannot be written. Give a folder that you can write to.")
        self._lock = _lock(folder)

    def wants_new_file(self, unix_time_s: float) -> bool:
        return unix_time_s // FILE_SPAN_S != self._hour

    def begin_file(self, unix_time_s: float) -> None:
        self._hour = unix_time_s // FILE_SPAN_S
        self._backlog.append((unix_time_s, bytearray()))
        if self._keep_s is not None:
            self._remove_those_before(unix_time_s - self._keep_s)

    def write(self, data: bytes) -> None:
        self._backlog[-1][1].extend(data)
        try:
            self._write_backlog()
        except OSError as error:
            why = (error.strerror or "the disk failed").lower()
            self.problem = (
                f"Recording to {plain_text(self.path)} is held in memory: {why}. It is written once it can be."
            )
            while len(self._backlog) > 1 and sum(len(each) for _, each in self._backlog) > _LONGEST_BACKLOG_BYTES:
                self._end_oldest_file()
        else:
            self.problem = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        if self._lock is not None:
            os.close(self._lock)
        if self.problem:
            self.problem = f"The end of the recording in {plain_text(self.path)} could not be written, and is lost."

    def _write_backlog(self) -> None:
        while True:
            began_s, data = self._backlog[0]
            self._file = self._file or self._create(began_s)
            while data:
                del data[: self._file.write(data)]
            if len(self._backlog) == 1:
                return
            self._end_oldest_file()

    def _end_oldest_file(self) -> None:
        file, self._file = self._file, None
        self._backlog.popleft()
        if file is not None:
            file.close()

    def _create(self, began_s: float) -> io.FileIO:
        stem = time.strftime("phasetop-%Y%m%dT%H%M%SZ", time.gmtime(began_s))
        names = (f"{stem}{f'-{number}' * bool(number)}.ptr" for number in range(10_000))
        name = next((each for each in names if not os.path.lexists(self.path / each)), stem)
        return (self.path / name).open("xb", buffering=0)

    def _remove_those_before(self, oldest_s: float) -> None:
        """Only a file that has phasetop's name and its content, and whose whole hour is past keeping."""
        with contextlib.suppress(OSError):
            for began_s, path in files_in(self.path):
                with contextlib.suppress(OSError, zlib.error):
                    if began_s + FILE_SPAN_S < oldest_s and not path.is_symlink() and _is_recording(path):
                        path.unlink()


def _is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1024)
    return not head or zlib.decompressobj(GZIP).decompress(head, 64).startswith(f'{{"format":"{NAME}"'.encode())


def _lock(folder: Path) -> int | None:
    """The files of two recorders could not be read as one."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(descriptor)
        raise RecordingError(
            f"Another phasetop records into {plain_text(folder)}. Give this one its own folder."
        ) from error
    except OSError:
        pass  # a file system with no locks
    return descriptor
