"""The rated bandwidth of this machine's RAM, from the firmware's list of modules as udev keeps it for any user."""

import re
from collections import defaultdict
from pathlib import Path

from phasetop.collectors.hardware.kernel_files import read_pairs, to_int

_PROPERTY = re.compile(r"E:MEMORY_DEVICE_(\d+)_(\w+)")
_CHANNEL = re.compile(r"channel", re.IGNORECASE)
_SLOT = re.compile(r"dimm[ _-]?\d+|bank[ _-]?\d+", re.IGNORECASE)


def rated_bandwidth(root: Path) -> tuple[float, str] | None:
    """Bytes per second and a few words on their origin. None unless the firmware names each module's channel."""
    slots: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, value in read_pairs(root / "run/udev/data/+dmi:id", "=").items():
        if found := _PROPERTY.fullmatch(key):
            slots[found[1]][found[2]] = value
    channel_bits, speeds = {}, []
    for module in slots.values():
        if module.get("PRESENT") == "0" or not to_int(module.get("SIZE", "")):
            continue
        place = f"{module.get('BANK_LOCATOR', '')} {module.get('LOCATOR', '')}"
        speed, bits = (to_int(module.get(key, "")) for key in ("CONFIGURED_SPEED_MTS", "DATA_WIDTH"))
        # Firmware is often wrong about the width of soldered memory.
        if not (speed and bits and _CHANNEL.search(place)) or module.get("TYPE", "").startswith("LP"):
            return None
        channel_bits[_SLOT.sub("", place)] = bits  # two modules on one channel share it
        speeds.append(speed)
    if not speeds:
        return None
    bits = sum(channel_bits.values())
    return min(speeds) * 1e6 * bits / 8, f"rated: {bits} bit × {min(speeds):,} MT/s"
