"""NVIDIA GPUs through NVML: starting the library, finding the cards, and starting again after a fault."""

import ctypes
import importlib
import math
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from phasetop.collectors.hardware.inventory import nvidia_slots, unread_nvidia
from phasetop.collectors.hardware.nvidia_card import NvidiaCard
from phasetop.collectors.hardware.nvml_calls import NO_PERMISSION, Calls, GpuGone
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading, UnreadGpu

_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND, _VERSION_MISMATCH = 9, 12, 18
_FIRST_RETRY_S, _LONGEST_RETRY_S = 5.0, 120.0
_MOST_CARDS = 64
_LOAD_BYTES = 256 << 20  # more than a desktop leaves on a card that it does not use
_REST_S = 30.0  # a laptop's GPU powers down some seconds after its last user has let go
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

    def __init__(self, *, gpu_counters: bool = True, root: Path = Path("/")) -> None:
        self._root, self._slots = root, nvidia_slots(root)
        self._unread: tuple[UnreadGpu, ...] = ()
        self._resting: tuple[DeviceReading, ...] = ()  # the cards as they are reported while they are left alone
        self._has_slept = False
        self._gpu_counters = gpu_counters
        self._nvml: ModuleType | None = None  # set while the library is initialised
        self._cards: dict[int, NvidiaCard] = {}
        self._problems: list[str] = []
        self._start_due_s = -math.inf
        self._retry_s = _FIRST_RETRY_S

    def read(self, time_s: float) -> HardwareReading:
        if self._should_leave_alone(time_s):
            return HardwareReading(self.name, time_s, self._resting)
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
        if devices and all(map(self._could_sleep, devices)):
            self._stop()
            self._resting, self._start_due_s = tuple(map(_at_rest, devices)), time_s + _REST_S
        problem = " ".join(self._problems) or None
        return HardwareReading(self.name, time_s, tuple(devices), problem=problem, unread=self._unread)

    def _should_leave_alone(self, time_s: float) -> bool:
        """Any call wakes a laptop's GPU and keeps it awake, which costs some 10 W."""
        if self._slots and all(slot.is_asleep and slot.driver == "nvidia" for slot in self._slots):
            self._resting = self._resting or (_at_rest(DeviceReading("nvidia-0", 0, "NVIDIA GPU")),)
            self._has_slept = True
            return True
        if self._has_slept:  # something else has woken it
            self._has_slept, self._start_due_s = False, time_s
        return bool(self._resting) and time_s < self._start_due_s

    def _could_sleep(self, device: DeviceReading) -> bool:
        is_unused = device.processes is not None and not device.busy_share and not _has_a_load(device)
        return device.is_laptop and is_unused and any(slot.may_sleep for slot in self._slots)

    def _start(self, time_s: float) -> None:
        self._resting = self._unread = ()
        if not _library_may_exist():
            self._unread = unread_nvidia(self._root, driver_is_missing=False)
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
            else:
                self._unread = unread_nvidia(self._root, error.value == _DRIVER_NOT_LOADED)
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


def _has_a_load(device: DeviceReading) -> bool:
    return any(each.computes or (each.memory_bytes or 0) >= _LOAD_BYTES for each in device.processes or ())


def _at_rest(device: DeviceReading) -> DeviceReading:
    """Only what never changes."""
    return DeviceReading(
        device.key,
        device.index,
        device.name,
        memory_total_bytes=device.memory_total_bytes,
        ceiling_bytes_per_s=device.ceiling_bytes_per_s,
        ceiling_source=device.ceiling_source,
        hardware_class=device.hardware_class,
        slowdown_missing="the GPU is left to sleep",
        asleep=True,
    )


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
