"""NVIDIA's clock event bits, which NVML and DCGM share. The Python bindings name them differently in each release."""

_BITS = {
    0x1: "idle",
    0x2: "clock_setting",
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
    0x200: "board_limit",
    0x400: "reliability",
}


def reasons_in(mask: int | None) -> frozenset[str] | None:
    return None if mask is None else frozenset(reason for bit, reason in _BITS.items() if mask & bit)
