"""A GPU whose load heats it, and whose heat and power limit slow it."""

import math
from collections.abc import Callable

from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading, PcieLink
from phasetop.demo.cost import StepTime
from phasetop.demo.settings import Card

_IDLE_WATTS, _IDLE_CLOCK_HZ = 24.0, 210e6
# Above idle, at full clock, while doing nothing else.
_READING_WATTS, _COMPUTING_WATTS, _COPYING_WATTS = 285.0, 420.0, 70.0
_UNCLOCKED_POWER_SHARE = 0.25  # memory and leakage; the rest falls with the square of the clock
_CLOCK_LOST_PER_DEGREE = 0.25
_LEAST_CLOCK_SHARE = 0.15
_CLOCK_STEP_HZ = 15e6
_HEAT_LAG_S, _SENSOR_LAG_S = 15.0, 0.4
_IDLE_BUSY_SHARE = 0.02


class Gpu:
    def __init__(self, card: Card, memory_used_bytes: int) -> None:
        self._card = card
        self._memory_used_bytes = min(memory_used_bytes, card.memory_bytes)
        self._step: StepTime | None = None
        self._full_clock_watts = 0.0  # what the latest step would have drawn, above idle, with nothing holding it back
        self._reasons: frozenset[str] = frozenset()
        self._busy_share = self._memory_busy_share = 0.0
        self._power_watts = _IDLE_WATTS
        self.clock_share = 1.0
        self.temperature_c = card.ambient_c + card.degrees_per_watt * _IDLE_WATTS

    def choose_clock(self) -> float:
        """The share of its boost clock at which the next step runs."""
        limits = {
            "thermal": 1 - (self.temperature_c - self._card.slowdown_c) * _CLOCK_LOST_PER_DEGREE,
            "power_cap": self._clock_share_within_power_limit(),
        }
        self._reasons = frozenset(reason for reason, share in limits.items() if share < 1)
        self.clock_share = max(min(1.0, *limits.values()), _LEAST_CLOCK_SHARE)
        return self.clock_share

    def load(self, step: StepTime | None) -> None:
        self._step = step
        if step is not None:
            memory_s = min(step.memory_s, step.total_s - step.compute_s - step.link_s)
            joules = step.compute_s * _COMPUTING_WATTS + memory_s * _READING_WATTS + step.link_s * _COPYING_WATTS
            self._full_clock_watts = joules / step.total_s

    def run(self, seconds: float) -> None:
        """Let time pass under the present load."""
        watts, busy_share, memory_busy_share = _IDLE_WATTS, 0.0, 0.0
        if step := self._step:
            clocked = _UNCLOCKED_POWER_SHARE + (1 - _UNCLOCKED_POWER_SHARE) * self.clock_share**2
            watts = min(watts + self._full_clock_watts * clocked, self._card.power_limit_watts)
            busy_share = min((step.memory_s + step.compute_s + step.link_s) / step.total_s, 1.0)
            memory_busy_share = step.memory_s / step.total_s
        settled_c = self._card.ambient_c + self._card.degrees_per_watt * watts
        self.temperature_c += (settled_c - self.temperature_c) * -math.expm1(-seconds / _HEAT_LAG_S)
        sensed = -math.expm1(-seconds / _SENSOR_LAG_S)
        self._power_watts += (watts - self._power_watts) * sensed
        self._busy_share += (busy_share - self._busy_share) * sensed
        self._memory_busy_share += (memory_busy_share - self._memory_busy_share) * sensed

    def reading(self) -> DeviceReading:
        card = self._card
        idle = self._step is None and self._busy_share < _IDLE_BUSY_SHARE
        clock_hz = round(card.boost_clock_hz * self.clock_share / _CLOCK_STEP_HZ) * _CLOCK_STEP_HZ
        temperature_c = float(round(self.temperature_c))
        return DeviceReading(
            key="simulated:0",
            index=0,
            name=card.name,
            busy_share=round(self._busy_share, 2),
            memory_used_bytes=self._memory_used_bytes,
            memory_total_bytes=card.memory_bytes,
            clock_hz=_IDLE_CLOCK_HZ if idle else clock_hz,
            max_clock_hz=card.max_clock_hz,
            power_watts=round(self._power_watts, 1),
            power_limit_watts=card.power_limit_watts,
            default_power_limit_watts=card.default_power_limit_watts,
            temperature_c=temperature_c,
            temperature_margin_c=max(card.slowdown_c - temperature_c, 0.0),
            ceiling_bytes_per_s=card.bytes_per_s,
            ceiling_source="simulated",
            peak_flops_per_s=card.flops_per_s,
            slowdown_reasons=frozenset({"idle"}) if idle else self._reasons,
            hardware_class=card.hardware_class,
            memory_busy_share=round(self._memory_busy_share, 2),
            link=PcieLink(1 if idle else 4, 16, 4, 16),
        )

    def _clock_share_within_power_limit(self) -> float:
        allowed_watts = self._card.power_limit_watts - _IDLE_WATTS
        if self._full_clock_watts <= max(allowed_watts, 0.0):
            return 1.0
        clocked = allowed_watts / self._full_clock_watts - _UNCLOCKED_POWER_SHARE
        return math.sqrt(max(clocked, 0.0) / (1 - _UNCLOCKED_POWER_SHARE))


class SimulatedSource:
    """The simulated GPU as a `HardwareSource`."""

    def __init__(self, look: Callable[[], DeviceReading]) -> None:
        self.name = "simulated"
        self._look = look

    def read(self, time_s: float) -> HardwareReading:
        # It comes with its server, so it counts although no process of that server can be found on this machine.
        return HardwareReading(self.name, time_s, (self._look(),), remote=True)
