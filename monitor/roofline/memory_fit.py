"""How much of a machine's memory a model can have, and the best split of one that needs more."""

from msgspec import Struct

from phasetop.collectors.readings.model import ModelShape
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.layout import ModelLayout, Offload
from phasetop.monitor.roofline.step_cost import Step
from phasetop.monitor.snapshot.hardware import DeviceView

GIB = 1 << 30
ROOMY_SHARE = 0.9  # of the memory: the rest goes to the driver, activations and the engine's buffers
_LEAST_RESERVED_BYTES = GIB // 2  # on each card, for the driver's context and the smallest buffers
_SMALL_MAC_BYTES = 32 * GIB
_EVERY_LAYER = 999


class Memory(Struct, frozen=True):
    total_bytes: int
    allowed_bytes: float  # what the system lets a GPU have
    usable_bytes: float  # the most that can hold weights and KV
    note: str | None = None

    @property
    def roomy_bytes(self) -> float:
        return min(ROOMY_SHARE * self.allowed_bytes, self.usable_bytes)


class RamSpeed(Struct, frozen=True):
    bytes_per_s: float
    source: str


class Split(Struct, frozen=True):
    offload: Offload
    ram_bytes: float
    flags: str | None  # llama.cpp's; None where the layers are not known


def memory_of(layout: ModelLayout) -> Memory | None:
    sizes = [device.memory_total_bytes or 0 for device in layout.devices]
    if not all(sizes):
        return None
    # Tensor parallelism gives each card an equal part, so the smallest is full first.
    total = min(sizes) * len(sizes) if layout.ranks > 1 else sum(sizes)
    share, note = _allowed_share(layout.devices[0])
    return Memory(total, total * share, max(total * share - _LEAST_RESERVED_BYTES * len(sizes), 1.0), note)


def _allowed_share(device: DeviceView) -> tuple[float, str | None]:
    """Newer systems allow somewhat more. These are the lowest defaults, so that "fits" holds on all."""
    if not device.memory_is_shared:
        return 1.0, None
    if (device.hardware_class or "").startswith("Apple"):
        share = 2 / 3 if (device.memory_total_bytes or 0) <= _SMALL_MAC_BYTES else 3 / 4
        return share, f"macOS lets the GPU have about {share:.0%}; sysctl iogpu.wired_limit_mb raises that"
    if device.hardware_class == "AMD APU" and device.key.startswith("given"):  # a driver reports the GPU's own part
        return 3 / 4, "taken as 75% of the RAM for the GPU, which must be set up; Linux can give more"
    return 0.9, None  # the system lives in it too


def best_split(shape: ModelShape, step: Step, room_bytes: float, ram: RamSpeed) -> Split:
    """Experts leave the GPU first, since a step reads only a few of them. Then whole layers do, with their KV."""
    excess = roofline.stored_weight_bytes(shape) + roofline.stored_cache_bytes(shape, step) - room_bytes
    if not shape.kv_known:
        return _rough_split(shape, excess, ram)
    moved, expert_layers, layers = shape.lookup_bytes, 0, 0  # llama.cpp keeps the embedding in RAM in any case
    for layer in shape.layers if shape.experts else ():
        if moved < excess:
            moved, expert_layers = moved + layer.expert_bytes, expert_layers + 1
    for layer in shape.layers:
        if moved < excess:
            held = roofline.layer_stored_cache_bytes(shape, layer, step.context_tokens) * step.batch
            moved, layers = moved + layer.dense_bytes + held, layers + 1
    head = moved < excess
    # For -ngl the head counts as a layer, and is the last to leave.
    flags = f"-ngl {len(shape.layers) + 1 - layers - head if layers else _EVERY_LAYER}"
    flags += f" --n-cpu-moe {expert_layers}" if expert_layers else ""
    return Split(Offload(ram.bytes_per_s, layers, head, expert_layers), moved + head * shape.head_bytes, flags)


def _rough_split(shape: ModelShape, excess_bytes: float, ram: RamSpeed) -> Split:
    expert_bytes = sum(layer.expert_bytes for layer in shape.layers)
    read_from_ram = min(excess_bytes, expert_bytes) * roofline.expert_share(shape, 1) + max(
        excess_bytes - expert_bytes, 0
    )
    return Split(
        Offload(ram.bytes_per_s, share=min(read_from_ram / roofline.weight_bytes(shape), 1.0)), excess_bytes, None
    )
