"""The one clock that stamps readings."""

import sys
import time


def now_s() -> float:
    """Never set back, and still counting while the machine is suspended, so that waking up causes no spike."""
    if sys.platform == "win32":
        return time.perf_counter()  # before Python 3.13, `monotonic` moves in steps of 15.6 ms there
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
