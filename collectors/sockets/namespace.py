"""Reaching the network namespace of a server that runs in a container."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from phasetop.collectors.sockets.kernel import Counters

_NETWORK = 0x40000000  # CLONE_NEWNET


def namespace_of(pid: int) -> int | None:
    """A number that names a process's network namespace. None if the process has ended, or is hidden from us."""
    try:
        return Path(f"/proc/{pid}/net/unix").stat().st_ino  # `ns/net` is private, but anyone may look at this
    except OSError:
        return None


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
