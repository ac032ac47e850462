"""Turning counters that only rise into rates."""

from collections.abc import Mapping


class Rates:
    """Each counter's rise per second since the previous call. One that is new, missing or was reset has no rate."""

    def __init__(self) -> None:
        self._time_s = 0.0
        self._values: Mapping[str, float | None] = {}

    def update(self, time_s: float, values: Mapping[str, float | None]) -> dict[str, float]:
        elapsed_s, before = time_s - self._time_s, self._values
        self._time_s, self._values = time_s, values
        return {
            name: (value - earlier) / elapsed_s
            for name, value in values.items()
            if elapsed_s > 0 and value is not None and (earlier := before.get(name)) is not None and value >= earlier
        }


def time_shares(seconds_per_s: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    """Drivers add to their timers in lumps, so one interval can be handed more time than it lasted."""
    return tuple((name, min(rate, 1.0)) for name, rate in sorted(seconds_per_s.items()))


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def difference(larger: float | None, smaller: float | None) -> float | None:
    return None if larger is None or smaller is None else larger - smaller
