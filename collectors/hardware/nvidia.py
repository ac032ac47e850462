"""NVIDIA GPUs through NVML: starting the library, finding the cards, and starting again after a fault."""

import ctypes
import importlib
import math
import re
import sys
from contextlib import suppress
from types import ModuleType

from phasetop.collectors.hardware.nvidia_card import NvidiaCard
from phasetop.collectors.hardware.nvml_calls import NO_PERMISSION, Calls, GpuGone
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading

_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND, _VERSION_MISMATCH = 9, 12, 18
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5.0, 120.0
_MOST_CARDS = 64
_START_PROBLEMS = {
    _DRIVER_NOT_LOADED: None,
    _LIBRARY_NOT_FOUND: None,
    _VERSION_MISMATCH: (
        "NVIDIA driver and library version mismatch: the driver was updated while the old one is still loaded. "
        "Reboot to read the GPUs."
    ),
    NO_PERMISSION: "This user may not read the NVIDIA GPUs. Check the permissions of /dev/nvidia*.",
}


class NvidiaSource:
    name = "NVIDIA driver"

    def __init__(self, *, gpu_counters: bool = True) -> None:
        self._gpu_counters = gpu_counters
        self._nvml: ModuleType | None = None  # set while the library is initialised
        self._cards: dict[int, NvidiaCard] = {}
        self._problems: list[str] = []
        self._start_due_s = -math.inf
        self._retry_s = _FIRST_RETRY_S

    def read(self, time_s: float) -> HardwareReading:
        if time_s >= self._start_due_s:
            self._start_due_s = math.inf
            self._stop()
            self._start(time_s)
        devices: list[DeviceReading] = []
        for index, card in list(self._cards.items()):
            try:
                devices.append(card.read(time_s))
            except GpuGone as gone:
                self._lose(index, gone, time_s)
        if devices and not self._problems:
            self._retry_s = _FIRST_RETRY_S
        return HardwareReading(self.name, time_s, tuple(devices), problem=" ".join(self._problems) or None)

    def _start(self, time_s: float) -> None:
        if not _library_may_exist():
            return
        nvml = importlib.import_module("pynvml")
        try:
            nvml.nvmlInit()
            self._nvml = nvml
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            other = f"The NVIDIA driver cannot be read ({_describe(error)}). See what nvidia-smi says."
            if problem := _START_PROBLEMS.get(error.value, other):
                self._problems.append(problem)
            self._retry_later(time_s)
            return
        for index in range(min(count, _MOST_CARDS)):
            try:
                self._open(nvml, index)
            except GpuGone as gone:
                self._lose(index, gone, time_s)

    def _open(self, nvml: ModuleType, index: int) -> None:
        system = Calls(nvml, None)
        handle = system.call("nvmlDeviceGetHandleByIndex", index, key=("handle",))
        if handle is not None:
            driver = tuple(int(part) for part in re.findall(r"\d+", system.call("nvmlSystemGetDriverVersion") or ""))
            self._cards[index] = NvidiaCard(Calls(nvml, handle), index, driver, self._gpu_counters)
        elif system.refusal("handle") != NO_PERMISSION:  # the count includes cards given to other jobs
            raise GpuGone("cannot be opened")

    def _lose(self, index: int, gone: GpuGone, time_s: float) -> None:
        if card := self._cards.pop(index, None):
            with suppress(GpuGone):
                card.close()
        self._problems.append(f"GPU {index} is lost: it {gone}. Look for Xid errors in dmesg, then reset or reboot.")
        self._retry_later(time_s)

    def _retry_later(self, time_s: float) -> None:
        if self._start_due_s == math.inf:
            self._start_due_s = time_s + self._retry_s
            self._retry_s = min(self._retry_s * 2, _LONGEST_RETRY_S)

    def _stop(self) -> None:
        for card in self._cards.values():
            with suppress(GpuGone):
                card.close()
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()
        self._nvml, self._cards, self._problems = None, {}, []


def _library_may_exist() -> bool:
    """Importing the bindings costs time and memory, which a machine without the driver need not pay."""
    if sys.platform == "win32" or "pynvml" in sys.modules:
        return True
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def _describe(error: Exception) -> str:
    # The bindings' own str() asks the library for the text, and that call can fail too.
    return plain_text(type(error).__name__.removeprefix("NVMLError_"))
