"""The share of the bandwidth ceiling that healthy set-ups reach, from published runs."""

from typing import NamedTuple

GB = 1e9


class Published(NamedTuple):
    """The lowest and highest of the single-stream runs in one group, as shares of the ceiling."""

    hardware_class: str
    experts: bool
    from_weight_bytes: float  # read per step; the runs say nothing about models much smaller than theirs
    low: float
    high: float
    setups: int  # pairs of a device and a model

    @property
    def band(self) -> tuple[float, float]:
        """The fewer the set-ups, the likelier it is that the next healthy one lies outside them."""
        margin = _LEAST_MARGIN + 1 / (self.setups + 1)
        return round(self.low * (1 - margin), 2), round(min(self.high * (1 + margin / 2), _MOST_REACHED), 2)


_LEAST_MARGIN, _MOST_REACHED = 0.05, 0.9

# `python -m bench.bands` prints these from bench/published_runs.csv. Larger models come first.
GROUPS = (
    Published("DGX Spark", False, 2 * GB, 0.6, 0.87, 5),
    Published("DGX Spark", True, 1 * GB, 0.71, 0.81, 3),
    Published("AMD APU", False, 2 * GB, 0.74, 0.88, 7),
    Published("AMD APU", True, 1 * GB, 0.43, 0.81, 12),
    Published("Apple base/Pro", False, 2 * GB, 0.66, 0.85, 5),
    Published("Apple Max/Ultra", False, 5 * GB, 0.42, 0.85, 8),
    Published("Apple Max/Ultra", False, 2 * GB, 0.4, 0.63, 5),
    Published("Apple Max/Ultra", True, 1 * GB, 0.32, 0.43, 3),
    Published("NVIDIA GDDR", False, 2 * GB, 0.54, 0.88, 30),
    Published("NVIDIA HBM", False, 8 * GB, 0.31, 0.74, 10),
    Published("AMD discrete", False, 8 * GB, 0.65, 0.89, 3),
    Published("AMD discrete", False, 2 * GB, 0.4, 0.72, 4),
    Published("AMD discrete", True, 1 * GB, 0.29, 0.54, 3),
    Published("CPU", False, 2 * GB, 0.32, 0.54, 2),
)

# On a discrete GPU a small step is mostly launch overhead, which published runs put at 0.7 to 7 ms a token.
DISCRETE_CLASSES = ("NVIDIA GDDR", "NVIDIA HBM", "AMD discrete")
SMALL_STEP_BYTES = 8 * GB
OVERHEAD_S = (0.007, 0.00068)


def published_for(hardware_class: str | None, experts: bool, weight_bytes: float) -> Published | None:
    alike = (group for group in GROUPS if (group.hardware_class, group.experts) == (hardware_class, experts))
    return next((group for group in alike if weight_bytes >= group.from_weight_bytes), None)


def healthy_band(
    hardware_class: str | None, experts: bool, weight_bytes: float, floor_s: float
) -> tuple[float, float] | None:
    """The band for a step that reads `weight_bytes` of weights and cannot take less than `floor_s`."""
    if group := published_for(hardware_class, experts, weight_bytes):
        return group.band
    if hardware_class not in DISCRETE_CLASSES or weight_bytes >= SMALL_STEP_BYTES:
        return None
    best = max(group.high for group in GROUPS if group.hardware_class == hardware_class)
    low, high = (min(floor_s / (floor_s + overhead_s), best) for overhead_s in OVERHEAD_S)
    return low, high
