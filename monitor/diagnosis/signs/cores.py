"""The cores that a server may use."""

import math

from phasetop.monitor.snapshot.hardware import HostLoad


def usable_cores(load: HostLoad) -> float:
    return min(load.cores, load.allowed_cpus or load.cores, load.quota_cores or load.cores)


def best_threads(load: HostLoad) -> int:
    return max(math.floor(min(usable_cores(load), load.physical_cores or load.cores)), 1)
