"""Which accelerators a target's model runs on."""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from phasetop.collectors.readings.hardware import DeviceProcess, DeviceReading, DeviceSpec, Partition

Basis = Literal["user", "process", "guess"]

_MODEL_BYTES = 1 << 30  # less may be no more than a CUDA context, the desktop or the driver's reserve
_OPENED_ONLY_BYTES = 64 << 20
_SIDE_CONTEXT_SHARE = 0.5


class Placement(Struct, frozen=True):
    """What is known about where a target runs."""

    pids: tuple[int, ...] = ()  # the server's processes
    local: bool = False  # this machine's hardware counts for it
    gpus: tuple[int, ...] = ()  # --gpu
    device: DeviceSpec | None = None  # --device
    bandwidth_bytes_per_s: float | None = None  # --bandwidth, for each device
    visible_gpus: tuple[str, ...] | None = None  # the server's CUDA_VISIBLE_DEVICES
    busy_keys: frozenset[str] = frozenset()  # the devices that have been at work in the window


def serving_devices(devices: Sequence[DeviceReading], placement: Placement) -> tuple[list[DeviceReading], Basis]:
    """The devices that hold the model, and how that is known. None of them means that it runs on the CPU."""
    if placement.gpus:
        return [device for device in devices if device.index in placement.gpus], "user"
    if holders := _holders(devices, placement.pids):
        return holders, "process"
    # In a container or under WSL the driver's pids are not ours, so look for memory that nobody else accounts for.
    possible = [device for device in devices if _may_hold_model(device, placement)]
    if placement.visible_gpus == ():
        possible = [device for device in possible if "NVIDIA" not in device.name]
    # CUDA may number unlike cards in another order, so its list only chooses among those that could hold a model.
    visible = [device for device in possible if any(_is_named(device, name) for name in placement.visible_gpus or ())]
    return _dedicated_first(visible or possible), "guess"


def is_display_chip(device: DeviceReading) -> bool:
    return device.memory_is_shared and device.ceiling_bytes_per_s is None and not device.built_for_models


def _is_named(device: DeviceReading, name: str) -> bool:
    return device.index == int(name) if name.isdecimal() else device.key.startswith(name)


def own_processes(device: DeviceReading, pids: Collection[int]) -> list[DeviceProcess]:
    return [process for process in device.processes or () if process.pid in pids]


def other_processes(device: DeviceReading, pids: Collection[int]) -> list[DeviceProcess]:
    """Those that are certainly not the server's."""
    # With no pids to compare, any process that computes might be the server.
    named = [process for process in device.processes or () if process.name is not None and process.pid not in pids]
    return [process for process in named if pids or not process.computes]


def held_bytes(device: DeviceReading, pids: Collection[int]) -> int | None:
    sizes = [process.memory_bytes for process in own_processes(device, pids) if process.memory_bytes is not None]
    return sum(sizes) if sizes else None


def serving_partitions(device: DeviceReading, pids: Collection[int]) -> list[Partition]:
    """The MIG instances that the server uses, or none where that cannot be told."""
    used = {process.partition for process in own_processes(device, pids)}
    if own := [partition for partition in device.partitions if partition.id in used]:
        return own
    filled = [partition for partition in device.partitions if (partition.memory_used_bytes or 0) >= _MODEL_BYTES]
    possible = filled or list(device.partitions)
    return possible if len(possible) == 1 else []


def _holders(devices: Sequence[DeviceReading], pids: Collection[int]) -> list[DeviceReading]:
    opened = [(device, held_bytes(device, pids)) for device in devices if own_processes(device, pids)]
    most = max((held or 0 for _, held in opened), default=0)
    # An engine opens every card that it can see, and leaves a context on those that it does not use.
    least = max(min(_MODEL_BYTES, most * _SIDE_CONTEXT_SHARE), _OPENED_ONLY_BYTES)
    holders = [device for device, held in opened if held is None or held >= least]
    if most:
        return holders
    # Windows and ROCm give no memory per process.
    filled = [device for device in holders if (device.memory_used_bytes or 0) >= _MODEL_BYTES]
    return _dedicated_first(filled or holders)


def _dedicated_first(devices: list[DeviceReading]) -> list[DeviceReading]:
    return [device for device in devices if not device.memory_is_shared] or devices


def _may_hold_model(device: DeviceReading, placement: Placement) -> bool:
    pids = placement.pids
    if device.asleep or (pids and device.absent_pids.issuperset(pids)):
        return False
    if device.memory_is_shared:  # the memory in use says nothing
        return not is_display_chip(device) or device.key in placement.busy_keys
    others = other_processes(device, pids)
    unknown = [process for process in device.processes or () if process not in others and process.pid not in pids]
    if device.memory_used_bytes is None or any(process.computes for process in unknown):
        return True
    return device.memory_used_bytes - sum(process.memory_bytes or 0 for process in others) >= _MODEL_BYTES
