"""One Intel GPU, from the xe or i915 driver's files in sysfs. Neither gives utilisation or memory in use there."""

from functools import cached_property

from phasetop.collectors.hardware.counters import Rates, scaled
from phasetop.collectors.hardware.hwmon import Hwmon
from phasetop.collectors.hardware.kernel_files import read_int
from phasetop.collectors.hardware.pci_card import PciCard
from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.collectors.readings.records import replace

_INTEGRATED_SLOT = "0000:00:02.0"
_XE = ("device/tile0/gt0/freq0/{}_freq", "device/tile0/gt0/freq0/throttle/reason_{}", "rp0")
_I915 = ("gt/gt0/rps_{}_freq_mhz", "gt/gt0/throttle_reason_{}", "RP0")
_REASONS = {
    "pl1": "power_cap",
    "pl2": "power_cap",
    "pl4": "current_limit",
    "vr_tdc": "current_limit",
    "thermal": "thermal",
    "ratl": "thermal",
    "prochot": "thermal",
    "vr_thermalert": "thermal",
}


class IntelCard:
    def __init__(self, card: PciCard, index: int) -> None:
        self.card, self._index = card, index
        self._clock_file, self._reason_file, self._top_clock = _XE if (card.device / "tile0").is_dir() else _I915
        self._energy = Rates()

    def asleep(self) -> DeviceReading:
        return replace(self.card.describe(self._index, "Intel"), memory_is_shared=self.card.slot == _INTEGRATED_SLOT)

    def read(self, time_s: float) -> DeviceReading:
        hwmon = self._hwmon
        # The B580 has a counter for the whole card that stays at 0.
        joules = hwmon.value(hwmon.sensor("energy", "card") or "energy1") or hwmon.value(hwmon.sensor("energy", "pkg"))
        temperature_c, margin_c = hwmon.temperature_and_margin(hwmon.sensor("temp", "pkg") or "temp1")
        clock_hz = self._clock_hz("act")
        reasons = self._reasons(clock_hz)
        return replace(
            self._fixed,
            clock_hz=clock_hz,
            power_watts=self._energy.update(time_s, {"joules": joules or None}).get("joules"),
            power_limit_watts=hwmon.value("power1", "max", "cap") or None,
            temperature_c=temperature_c,
            temperature_margin_c=margin_c,
            memory_temperature_c=hwmon.value(hwmon.sensor("temp", "vram")),
            slowdown_reasons=reasons,
            slowdown_missing="this driver does not report it" if reasons is None else None,
        )

    @cached_property
    def _hwmon(self) -> Hwmon:
        return Hwmon.of_device(self.card.device)

    @cached_property
    def _fixed(self) -> DeviceReading:
        return replace(self.asleep(), max_clock_hz=self._clock_hz(self._top_clock) or None)

    def _clock_hz(self, which: str) -> float | None:
        return scaled(read_int(f"{self.card.folder}/{self._clock_file.format(which)}"), 1e6)

    def _reasons(self, clock_hz: float | None) -> frozenset[str] | None:
        flags = {name: read_int(f"{self.card.folder}/{self._reason_file.format(name)}") for name in _REASONS}
        if all(flag is None for flag in flags.values()):
            return None
        # A throttled card still asks for a high clock; an idle one asks for the lowest, or has stopped its clock.
        asked_hz, lowest_hz = self._clock_hz("cur"), self._clock_hz("min")
        idle = clock_hz == 0 or (asked_hz is not None and lowest_hz is not None and asked_hz <= lowest_hz)
        return frozenset([_REASONS[name] for name, flag in flags.items() if flag] + ["idle"] * idle)
