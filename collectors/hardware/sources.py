"""The sources of hardware readings on this machine."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from phasetop.collectors.readings.hardware import HardwareReading


class HardwareSource(Protocol):
    name: str

    def read(self, time_s: float) -> HardwareReading:
        """Look once. This may block, for ever on a sick GPU, so call it on a daemon thread of its own."""


def local_sources(
    server_pids: Callable[[], frozenset[int]], *, gpu_counters: bool = True
) -> tuple[HardwareSource, ...]:
    """Nothing is opened until a source's first `read`. `gpu_counters` off leaves NVIDIA's GPM counters alone."""
    # Imported here, since a remote server needs none of them.
    from phasetop.collectors.hardware.host import HostSource

    if sys.platform == "darwin":
        from phasetop.collectors.hardware.apple import AppleSource

        return (AppleSource(), HostSource(server_pids))
    from phasetop.collectors.hardware.drm import DrmSource
    from phasetop.collectors.hardware.inventory import WindowsAdapters
    from phasetop.collectors.hardware.nvidia import NvidiaSource

    others = WindowsAdapters() if sys.platform == "win32" else DrmSource(server_pids)
    return (NvidiaSource(gpu_counters=gpu_counters), others, HostSource(server_pids))


def read_once(sources: Sequence[HardwareSource] | None = None, timeout_s: float = 8.0) -> tuple[HardwareReading, ...]:
    """One look at everything, for what needs no second one: names, sizes and ceilings."""
    sources = local_sources(frozenset, gpu_counters=False) if sources is None else sources
    start_s = time.monotonic()
    readings: dict[str, HardwareReading] = {}

    def read(source: HardwareSource) -> None:
        readings[source.name] = source.read(start_s)

    threads = [threading.Thread(target=read, args=(source,), daemon=True) for source in sources]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(start_s + timeout_s - time.monotonic(), 0))
    return tuple(
        readings.get(source.name)
        or HardwareReading(source.name, start_s, problem=f"The {source.name} did not answer. Check dmesg.")
        for source in sources
    )
