"""Measures how fast this machine reads its RAM, and remembers the answer.

The C library's `memchr`, looking for a byte that is not there, is a vectorised read loop that every machine has.
ctypes releases the GIL around it, so plain threads keep all cores reading.
"""

import ctypes
import json
import math
import mmap
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from phasetop.collectors.hardware.cgroup import cpu_quota, memory_room_bytes
from phasetop.collectors.hardware.kernel_files import read_bytes

_FILE_VERSION = 1
_LEAST_BYTES = 1 << 30  # anything smaller partly fits in the last-level cache
_BYTES_PER_THREAD = 64 << 20  # caches grow with the core count
_CHUNK_BYTES = 8 << 20
_ROUNDS, _ROUND_S = 8, 0.25
_LEAST_OWN_SHARE, _LEAST_AGREEMENT = 0.88, 0.9


class Round(NamedTuple):
    bytes_per_s: float
    busy_cores: float  # that the measurement itself got


class MeasureError(Exception):
    """The measurement could not be made or kept. The message is for the user."""


def measure_and_remember() -> float:
    """This machine's RAM read bandwidth in bytes per second. Takes a few seconds on all usable cores."""
    cores = _usable_cores()
    threads = math.ceil(cores)
    speed = undisturbed_speed(measure(threads, buffer_bytes(threads, _free_bytes())), cores)
    remember(speed)
    return speed


def undisturbed_speed(rounds: list[Round], cores: float) -> float:
    """Other work can only slow a round down, so the best counts, if it had the cores and others came close to it."""
    ranked = sorted(rounds, reverse=True)
    best, typical = ranked[0], ranked[len(ranked) // 2]
    if typical.busy_cores < _LEAST_OWN_SHARE * cores:
        why = f"other programs took {1 - typical.busy_cores / cores:.0%} of the CPU"
    elif typical.bytes_per_s < _LEAST_AGREEMENT * best.bytes_per_s:
        why = f"its rounds differed by {1 - typical.bytes_per_s / best.bytes_per_s:.0%}"
    else:
        return best.bytes_per_s
    raise MeasureError(
        f"RAM read at {best.bytes_per_s / 1e9:.1f} GB/s or more, but {why}, so that is no ceiling and was not saved. "
        "Measure again when the machine is idle."
    )


def buffer_bytes(threads: int, free_bytes: int) -> int:
    size = min(max(_LEAST_BYTES, threads * _BYTES_PER_THREAD), int(free_bytes * 0.75))
    if size < _LEAST_BYTES:
        raise MeasureError(
            f"Measuring needs 1.4 GiB of free RAM, and {max(free_bytes, 0) / (1 << 30):.1f} GiB is free. "
            "Close something, or give --bandwidth in GB/s."
        )
    return size


def measure(threads: int, total_bytes: int, round_s: float = _ROUND_S) -> list[Round]:
    if os.name != "posix":
        raise MeasureError("RAM can be measured only on Linux and macOS. Give --bandwidth in GB/s instead.")
    memchr = ctypes.CDLL(None).memchr
    memchr.argtypes, memchr.restype = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t), ctypes.c_void_p
    size = max(total_bytes // threads // _CHUNK_BYTES, 1) * _CHUNK_BYTES
    with ExitStack() as stack:
        try:
            buffers = [stack.enter_context(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)) for _ in range(threads)]
        except OSError as error:
            raise MeasureError(f"No memory to measure with: {error.strerror}. Give --bandwidth in GB/s.") from error
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        readers = list(pool.map(lambda buffer: _Reader(buffer, memchr), buffers))
        return [_one_round(pool, readers, round_s) for _ in range(_ROUNDS)]


def remember(bytes_per_s: float) -> None:
    path = _state_file()
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    machines = {**_remembered(), _machine(): bytes_per_s}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({"version": _FILE_VERSION, "read_bytes_per_s": machines}) + "\n")
        draft.replace(path)
    except OSError as error:
        raise MeasureError(
            f"RAM reads at {bytes_per_s / 1e9:.0f} GB/s, but {path} cannot be written ({error.strerror}). "
            f"Set XDG_STATE_HOME to a folder of your own, or give --bandwidth {bytes_per_s / 1e9:.0f}."
        ) from error


def remembered_speed() -> float | None:
    speed = _remembered().get(_machine())
    return speed if isinstance(speed, float) and 0 < speed < math.inf else None


class _Reader:
    """Goes round one buffer, carrying on where it stopped so that it never meets what it has just cached."""

    def __init__(self, buffer: mmap.mmap, memchr: Callable[[int, int, int], object]) -> None:
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        self._size, self._memchr, self._offset = len(buffer), memchr, 0
        ctypes.memset(self._address, 1, self._size)  # untouched pages are all the one cached page of zeros

    def read_until(self, deadline_s: float) -> int:
        read = 0
        while not read or time.perf_counter() < deadline_s:
            self._memchr(self._address + self._offset, 0, _CHUNK_BYTES)
            self._offset = (self._offset + _CHUNK_BYTES) % self._size
            read += _CHUNK_BYTES
        return read


def _one_round(pool: ThreadPoolExecutor, readers: list[_Reader], round_s: float) -> Round:
    # A deadline, not a fixed amount each: otherwise fast cores would sit waiting for efficiency cores.
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    read = sum(pool.map(lambda reader: reader.read_until(start_s + round_s), readers))
    span_s = time.perf_counter() - start_s
    return Round(read / span_s, (time.process_time() - start_cpu_s) / span_s)


def _usable_cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = cpu_quota(Path("/"), os.getpid())
    return min(allowed, quota.cores) if quota else allowed


def _free_bytes() -> int:
    available, room = psutil.virtual_memory().available, memory_room_bytes(Path("/"), os.getpid())
    return available if room is None else min(available, room)


def _state_file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "phasetop/ram-speed.json"


def _machine() -> str:
    """A home folder may be shared by a cluster, and a cloud machine may come back in another size."""
    return f"{platform.node()}, {os.cpu_count()} CPUs, {round(psutil.virtual_memory().total / (1 << 30))} GiB"


def _remembered() -> dict[str, object]:
    try:
        stored = json.loads(read_bytes(_state_file()) or b"")
    except (ValueError, RecursionError):
        return {}
    machines = stored.get("read_bytes_per_s") if isinstance(stored, dict) else None
    return machines if isinstance(machines, dict) and stored.get("version") == _FILE_VERSION else {}
