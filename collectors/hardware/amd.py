"""One AMD card or APU, from amdgpu's files in sysfs."""

import re
from functools import cached_property

from phasetop.collectors.hardware.amd_metrics import RESIDENCY_REASONS, GpuMetrics, parse_gpu_metrics
from phasetop.collectors.hardware.counters import Rates, scaled
from phasetop.collectors.hardware.hwmon import Hwmon
from phasetop.collectors.hardware.kernel_files import read_bytes, read_int, read_text
from phasetop.collectors.hardware.pci_card import PciCard
from phasetop.collectors.readings.hardware import DeviceReading, PcieLink
from phasetop.collectors.readings.records import replace

_CLOCK_LEVEL = re.compile(r"(\d{1,6})mhz", re.IGNORECASE)
_LINK_LEVEL = re.compile(r"([\d.]+)GT/s, x(\d{1,2})(.*)")
_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}


class AmdCard:
    def __init__(self, card: PciCard, index: int) -> None:
        self.card, self._index = card, index
        self._device = str(card.device)
        self._residency = Rates()

    def asleep(self) -> DeviceReading:
        return self.card.describe(self._index, "AMD", self._number("mem_info_vram_total"))

    def read(self, time_s: float) -> DeviceReading:
        hwmon, fixed = self._hwmon, self._fixed
        metrics = self._metrics()
        vram_bytes, gtt_bytes = self._number("mem_info_vram_used"), self._number("mem_info_gtt_used")
        shared = fixed.memory_is_shared
        edge, junction, memory = (
            hwmon.temperature_and_margin(sensor)
            for sensor in (
                hwmon.sensor("temp", "edge") or "temp1",
                hwmon.sensor("temp", "junction"),
                hwmon.sensor("temp", "mem"),
            )
        )
        reasons = self._reasons(time_s, metrics)
        why_not = "needs a second reading" if metrics.residency else "this chip's driver does not report it"
        return replace(
            fixed,
            busy_share=self._share("gpu_busy_percent"),
            memory_busy_share=self._share("mem_busy_percent"),
            memory_used_bytes=_sum(vram_bytes, gtt_bytes) if shared else vram_bytes,
            spilled_bytes=None if shared else gtt_bytes,
            clock_hz=hwmon.value("freq1"),
            memory_clock_hz=hwmon.value("freq2"),
            power_watts=hwmon.value("power1", "average", "input"),
            power_limit_watts=hwmon.value("power1", "cap") or None,
            temperature_c=junction[0] if edge[0] is None else edge[0],  # Instinct cards have no edge sensor
            temperature_margin_c=min((c for _, c in (edge, junction, memory) if c is not None), default=None),
            hotspot_margin_c=junction[1],
            memory_temperature_c=memory[0] or None,
            slowdown_reasons=reasons,
            slowdown_missing=why_not if reasons is None else None,
            link=None if shared else self._link(),
        )

    @cached_property
    def _hwmon(self) -> Hwmon:
        return Hwmon.of_device(self.card.device)

    @cached_property
    def _fixed(self) -> DeviceReading:
        described = self.asleep()
        shared = described.memory_is_shared or self._metrics().is_apu
        # An APU's "VRAM" is only a carve-out; models go into system RAM beside it.
        total_bytes = _sum(described.memory_total_bytes, self._number("mem_info_gtt_total") if shared else None)
        unlisted = described.ceiling_bytes_per_s is None
        return replace(
            described,
            memory_total_bytes=total_bytes,
            memory_is_shared=shared,
            hardware_class=("AMD APU" if shared else "AMD discrete") if unlisted else described.hardware_class,
            max_clock_hz=self._top_clock_hz("pp_dpm_sclk"),
            max_memory_clock_hz=self._top_clock_hz("pp_dpm_mclk"),
            default_power_limit_watts=self._hwmon.value("power1", "cap_default") or None,
        )

    def _metrics(self) -> GpuMetrics:
        return parse_gpu_metrics(read_bytes(f"{self._device}/gpu_metrics") or b"")

    def _reasons(self, time_s: float, metrics: GpuMetrics) -> frozenset[str] | None:
        # The counters' unit is not documented, so a rise counts as a flag and not as a share of time.
        if rises := self._residency.update(time_s, metrics.residency):
            return frozenset(RESIDENCY_REASONS[name] for name, rise in rises.items() if rise)
        return metrics.reasons

    def _number(self, name: str) -> int | None:
        return read_int(f"{self._device}/{name}")

    def _share(self, name: str) -> float | None:
        percent = self._number(name)
        return percent / 100 if percent is not None and 0 <= percent <= 100 else None

    def _top_clock_hz(self, name: str) -> float | None:
        levels = _CLOCK_LEVEL.findall(read_text(f"{self._device}/{name}"))
        return scaled(max(map(int, levels), default=0) or None, 1e6)

    def _link(self) -> PcieLink | None:
        """`current_link_speed` describes a bridge inside the card, so the link to the slot is read from here."""
        levels = [
            (_GENERATIONS[speed], int(width), "*" in rest)
            for speed, width, rest in _LINK_LEVEL.findall(read_text(f"{self._device}/pp_dpm_pcie"))
            if speed in _GENERATIONS
        ]
        now = next((level for level in levels if level[2]), None)
        return PcieLink(*now[:2], *max(levels)[:2]) if now else None


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None else first + (second or 0)
