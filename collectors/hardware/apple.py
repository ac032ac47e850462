"""The GPU of an Apple Silicon Mac, from commands that need no sudo."""

import math
import re
import subprocess
from collections.abc import Callable, Sequence
from functools import cached_property

from phasetop.collectors.hardware.kernel_files import to_int
from phasetop.collectors.hardware.table import TABLE_SOURCE, row_for_name
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading
from phasetop.collectors.readings.records import replace

_EVERY_S = 4.0  # starting a process costs far more than reading a file
_TIMEOUT_S = 2.0
_CHIP = ("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string", "hw.memsize")
_ACCELERATOR = ("/usr/sbin/ioreg", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
_THERMAL_LEVEL = ("/usr/bin/notifyutil", "-g", "com.apple.system.thermalpressurelevel")
_REASONS_BY_LEVEL = {
    0: (),
    1: ("thermal_pressure",),
    2: ("thermal",),
    3: ("hardware_thermal",),
    4: ("hardware_thermal",),
}


def run_command(command: Sequence[str]) -> str:
    """Its output, which is empty if it fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


class AppleSource:
    name = "Apple GPU driver"

    def __init__(self, run: Callable[[Sequence[str]], str] = run_command) -> None:
        self._run = run
        self._latest: tuple[DeviceReading, ...] = ()
        self._due_s = -math.inf

    def read(self, time_s: float) -> HardwareReading:
        name, memory_bytes = self._chip
        if name.startswith("Apple") and time_s >= self._due_s:
            self._due_s = time_s + _EVERY_S
            self._latest = (self._read_gpu(name, memory_bytes),)
        return HardwareReading(self.name, time_s, self._latest)

    @cached_property
    def _chip(self) -> tuple[str, int | None]:
        name, _, memory = self._run(_CHIP).partition("\n")
        return plain_text(name, 80), to_int(memory)

    def _read_gpu(self, name: str, memory_bytes: int | None) -> DeviceReading:
        registry = self._run(_ACCELERATOR)
        percent, cores = _number(registry, "Device Utilization %"), _number(registry, "gpu-core-count")
        level = to_int(self._run(_THERMAL_LEVEL).strip().rpartition(" ")[2])
        reasons = None if level is None else _REASONS_BY_LEVEL.get(level)
        reading = DeviceReading(
            key="apple-gpu",
            index=0,
            name=name,
            busy_share=percent / 100 if percent is not None and percent <= 100 else None,
            memory_used_bytes=_number(registry, "In use system memory"),
            memory_total_bytes=memory_bytes,
            memory_is_shared=True,
            built_for_models=True,
            hardware_class="Apple Max/Ultra" if name.endswith(("Max", "Ultra")) else "Apple base/Pro",
            slowdown_reasons=None if reasons is None else frozenset(reasons),
            slowdown_missing="macOS gave no thermal level" if reasons is None else None,
        )
        # On Max chips the number of cores decides the bandwidth.
        row = row_for_name(f"{name} {cores or ''}") or row_for_name(name)
        if row is None:
            return reading
        spec = row.spec
        return replace(
            reading,
            ceiling_bytes_per_s=spec.ceiling_bytes_per_s,
            ceiling_source=TABLE_SOURCE,
            peak_flops_per_s=spec.peak_flops_per_s,
        )


def _number(registry: str, key: str) -> int | None:
    found = re.search(rf'"{re.escape(key)}" ?= ?(\d+)', registry)
    return to_int(found[1]) if found else None
