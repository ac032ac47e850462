"""The processor's name, clock and heat."""

import platform
import re
from pathlib import Path

from phasetop.collectors.hardware.counters import Rates, scaled
from phasetop.collectors.hardware.hwmon import Hwmon
from phasetop.collectors.hardware.kernel_files import list_folder, read_int, read_pairs, read_text
from phasetop.collectors.plain_text import plain_text

_SENSOR_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")
_MOST_CPUS_READ = 8  # a spread of them, so that a 256-thread server costs what a laptop does


def cpu_name(root: Path) -> str:
    name = (
        read_pairs(root / "proc/cpuinfo", ":").get("model name")
        or read_text(root / "proc/device-tree/model")
        or f"{platform.machine()} CPU"
    )
    return plain_text(" ".join(re.sub(r"\((R|TM)\)", "", name).split()), 80)


class CpuSensors:
    def __init__(self, root: Path) -> None:
        folder = root / "sys/devices/system/cpu"
        numbers = sorted(int(name[3:]) for name in list_folder(folder) if re.fullmatch(r"cpu\d+", name))
        cpus = [folder / f"cpu{number}" for number in numbers[:: -(-len(numbers) // _MOST_CPUS_READ) or 1]]
        self._clocks = _existing([cpu / "cpufreq/scaling_cur_freq" for cpu in cpus])
        self._throttle_timers = _existing(
            [cpu / f"thermal_throttle/{part}_throttle_total_time_ms" for cpu in cpus for part in ("core", "package")]
        )
        self._throttle_rates = Rates()
        self.max_clock_hz = _highest_clock_hz([str(cpu / "cpufreq/cpuinfo_max_freq") for cpu in cpus])
        chips = [root / "sys/class/hwmon" / name for name in sorted(list_folder(root / "sys/class/hwmon"))]
        self._chips = [Hwmon(chip) for chip in chips if read_text(chip / "name") in _SENSOR_CHIPS]

    def clock_hz(self) -> float | None:
        """The fastest core's, as idle ones would drag a mean down."""
        return _highest_clock_hz(self._clocks)

    def temperature_and_margin(self) -> tuple[float | None, float | None]:
        """Of the hottest socket. The first sensor is the whole package, except that AMD's Tctl can carry an offset."""
        sockets = [chip.temperature_and_margin(chip.sensor("temp", "Tdie") or "temp1") for chip in self._chips]
        return max(sockets, key=lambda socket: socket[0] or 0, default=(None, None))

    def thermal_share(self, time_s: float) -> float | None:
        """Intel only. Each CPU repeats its package's timer, so this takes the largest and not the sum."""
        ms_per_s = self._throttle_rates.update(time_s, {path: read_int(path) for path in self._throttle_timers})
        return min(max(ms_per_s.values()) / 1000, 1.0) if ms_per_s else None


def _existing(paths: list[Path]) -> list[str]:
    return [str(path) for path in paths if read_int(path) is not None]


def _highest_clock_hz(paths: list[str]) -> float | None:
    return scaled(max(filter(None, map(read_int, paths)), default=None), 1e3)
