"""The sources of hardware readings on this machine."""

import time
from collections.abc import Callable
from typing import Protocol

from phasetop.collectors.hardware.host import HostSource
from phasetop.collectors.hardware.nvidia import NvidiaSource
from phasetop.collectors.readings.hardware import HardwareReading


class HardwareSource(Protocol):
    name: str

    def read(self, time_s: float) -> HardwareReading:
        """Look once. This may block, for ever on a sick GPU, so call it on a daemon thread of its own."""


def local_sources(
    server_pids: Callable[[], frozenset[int]], *, gpu_counters: bool = True
) -> tuple[HardwareSource, ...]:
    """Nothing is opened until a source's first `read`. `gpu_counters` off leaves NVIDIA's GPM counters alone."""
    return (NvidiaSource(gpu_counters=gpu_counters), HostSource(server_pids))


def read_once() -> tuple[HardwareReading, ...]:
    """One look at everything, for what needs no second one: names, sizes and ceilings."""
    return tuple(source.read(time.monotonic()) for source in local_sources(frozenset, gpu_counters=False))
