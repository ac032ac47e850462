"""The GPUs that are in the machine, whether or not anything can read them."""

import contextlib
import re
import sys
from pathlib import Path

from msgspec import Struct

from phasetop.collectors.hardware.kernel_files import list_folder, read_text
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import HardwareReading, UnreadGpu

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_WINDOWS_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_MOST_ADAPTERS = 16
_AMD_OR_INTEL = re.compile(r"Radeon|\bIntel\b")
_WITH_OWN_MEMORY = re.compile(r"\bRX\b|\bPRO W|\bArc\b.*\b[AB]\d{2,3}|80\d0S", re.IGNORECASE)
_NAME_IT = "Give --device NAME if the model runs on it, and its ceiling is then shown."
_RELOAD = "See what nvidia-smi says. After a kernel update, reinstall the driver for this kernel, and reboot."


class NvidiaSlot(Struct, frozen=True):
    """An NVIDIA card on the PCI bus, as Linux lists it. Reading these files does not wake it."""

    folder: Path

    @property
    def driver(self) -> str | None:
        return (self.folder / "driver").resolve().name if (self.folder / "driver").exists() else None

    @property
    def is_asleep(self) -> bool:
        return read_text(self.folder / "power/runtime_status") == "suspended"

    @property
    def may_sleep(self) -> bool:
        return read_text(self.folder / "power/control") == "auto"


def nvidia_slots(root: Path) -> list[NvidiaSlot]:
    """Without those that are handed to a virtual machine."""
    bus = root / "sys/bus/pci/devices"
    folders = (bus / name for name in sorted(list_folder(bus)))
    cards = (each for each in folders if read_text(each / "vendor") == _NVIDIA)
    slots = (NvidiaSlot(each) for each in cards if read_text(each / "class").startswith(_DISPLAY_CLASS))
    return [slot for slot in slots if slot.driver != "vfio-pci"]


def unread_nvidia(root: Path, driver_is_missing: bool) -> tuple[UnreadGpu, ...]:
    """Where NVML did not start. `driver_is_missing` is what its library said, if there is one."""
    slots = nvidia_slots(root)
    if (root / "etc/nv_tegra_release").exists():
        return (UnreadGpu("The Jetson's GPU", "no_reader", "This Jetson has no NVML.", _NAME_IT),)
    if slots and (driver_is_missing or all(slot.driver != "nvidia" for slot in slots)):
        why = "There is an NVIDIA card, and NVIDIA's driver is not loaded."
        return (UnreadGpu("The NVIDIA GPU", "driver_not_loaded", why, _RELOAD),)
    if slots:
        why = "There is an NVIDIA card, but phasetop cannot load libnvidia-ml.so.1."
        return (UnreadGpu("The NVIDIA GPU", "no_reader", why, "Install it, or give phasetop's container the GPU."),)
    if driver_is_missing:
        why = "NVIDIA's software is installed, and its driver is not loaded. No card of theirs is visible."
        return (UnreadGpu("An NVIDIA GPU", "driver_not_loaded", why, _RELOAD, seen=False),)
    return ()


class WindowsAdapters:
    """AMD's and Intel's GPUs, of which phasetop can read only the names on Windows."""

    name = "list of display adapters"

    def __init__(self, names: list[str] | None = None) -> None:
        self._unread = tuple(
            UnreadGpu(
                name, "no_reader", f"{name} cannot be read on Windows.", _NAME_IT, not _WITH_OWN_MEMORY.search(name)
            )
            for name in dict.fromkeys(_adapter_names() if names is None else names)
            if _AMD_OR_INTEL.search(name)
        )

    def read(self, time_s: float) -> HardwareReading:
        return HardwareReading(self.name, time_s, unread=self._unread)


def _adapter_names() -> list[str]:
    names: list[str] = []
    if sys.platform == "win32":
        import winreg

        for number in range(_MOST_ADAPTERS):
            path = rf"{_WINDOWS_ADAPTERS}\{number:04}"
            with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                names.append(plain_text(winreg.QueryValueEx(key, "DriverDesc")[0], 80))
    return names
