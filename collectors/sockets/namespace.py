"""Reaching the network namespace of a server that runs in a container."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from phasetop.collectors.sockets.kernel import Counters

_NETWORK = 0x40000000  # CLONE_NEWNET


def is_elsewhere(pid: int) -> bool:
    """Whether a process has another network namespace than ours. Each has its own files in /proc, seen by anyone."""
    try:
        return Path(f"/proc/{pid}/net/unix").stat().st_ino != Path("/proc/self/net/unix").stat().st_ino
    except OSError:  # it has ended, or is hidden from us
        return False


def counters_of(pid: int) -> Counters:
    """The counters of a process's namespace. Raises OSError without the right to enter it, which root has."""

    def enter() -> Counters:
        with Path(f"/proc/{pid}/ns/net").open("rb") as namespace:
            # `os.setns` came with Python 3.12.
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _NETWORK):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return Counters()

    # Only the thread that enters is moved, and the sockets that it opens stay there after it has ended.
    with ThreadPoolExecutor(1) as passing:
        return passing.submit(enter).result()
