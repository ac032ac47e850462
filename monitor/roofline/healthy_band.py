"""The share of the bandwidth ceiling that healthy set-ups have been published to reach."""

from typing import NamedTuple

GB = 1e9


class HealthyBand(NamedTuple):
    hardware_class: str
    experts: bool
    from_weight_bytes: float  # read per step; the runs say nothing about models much smaller than theirs
    low: float
    high: float


# The lowest and highest of the published single-stream runs in each group. Larger models come first.
BANDS = (
    HealthyBand("DGX Spark", False, 2 * GB, 0.61, 0.87),
    HealthyBand("DGX Spark", True, 1 * GB, 0.72, 0.81),
    HealthyBand("AMD APU", False, 2 * GB, 0.69, 0.82),
    HealthyBand("AMD APU", True, 1 * GB, 0.81, 0.83),
    HealthyBand("Apple base/Pro", False, 2 * GB, 0.67, 0.84),
    HealthyBand("Apple Max/Ultra", False, 5 * GB, 0.64, 0.79),
    HealthyBand("Apple Max/Ultra", False, 2 * GB, 0.40, 0.63),
    HealthyBand("Apple Max/Ultra", True, 1 * GB, 0.32, 0.42),
    HealthyBand("NVIDIA GDDR", False, 2 * GB, 0.56, 0.85),
    HealthyBand("NVIDIA HBM", False, 8 * GB, 0.31, 0.73),
    HealthyBand("AMD discrete", False, 2 * GB, 0.40, 0.71),
    HealthyBand("AMD discrete", True, 1 * GB, 0.30, 0.56),
    HealthyBand("CPU", False, 2 * GB, 0.32, 0.54),
)

# On a discrete GPU a small step is mostly launch overhead, which published runs put at 0.7 to 7 ms a token.
DISCRETE_CLASSES = ("NVIDIA GDDR", "NVIDIA HBM", "AMD discrete")
SMALL_STEP_BYTES = 8 * GB
OVERHEAD_S = (0.0069, 0.00068)


def healthy_band(
    hardware_class: str | None, experts: bool, weight_bytes: float, floor_s: float
) -> tuple[float, float] | None:
    """The band for a step that reads `weight_bytes` of weights and cannot take less than `floor_s`."""
    for band in BANDS:
        if (band.hardware_class, band.experts) == (hardware_class, experts) and weight_bytes >= band.from_weight_bytes:
            return band.low, band.high
    if hardware_class not in DISCRETE_CLASSES or weight_bytes >= SMALL_STEP_BYTES:
        return None
    best = max(band.high for band in BANDS if band.hardware_class == hardware_class)
    low, high = (min(floor_s / (floor_s + overhead_s), best) for overhead_s in OVERHEAD_S)
    return low, high
