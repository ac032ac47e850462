"""A driver that has moved part of the model to system RAM."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import DRIVER_SPILL, Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    smaller_context,
)
from phasetop.monitor.formats.numbers import (
    GIB,
    gibibytes,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import DeviceView

_FULL_VRAM = 0.95
_BUSY, _IDLE_MEMORY = 0.9, 0.08
_LITTLE_PREFILL = 0.3  # prefill also leaves the memory controller nearly idle


def _check(context: RuleContext) -> Outcome:
    if context.on_cpu or (context.gpus and not _own_memory_gpus(context)):
        return DOES_NOT_APPLY
    if context.is_at_healthy_speed:
        return CLEAR
    for gpu in _own_memory_gpus(context):
        may_page = _is_full(gpu) and context.launch.unified_memory and context.is_slow
        if _has_spilled(gpu) or _is_starved(context, gpu) or may_page:
            return _fault(context, gpu)
    return CLEAR


def _sight_of_a_spill(context: RuleContext) -> Unseen | None:
    """A card says what it keeps in RAM, or else shows by its busy memory that it is not waiting for RAM."""
    gpus = _own_memory_gpus(context)
    if context.is_at_healthy_speed or all(gpu.spilled_bytes is not None or _memory_works(gpu) for gpu in gpus):
        return None
    return Unseen("the driver does not say what it keeps in RAM")


def _own_memory_gpus(context: RuleContext) -> list[DeviceView]:
    return [gpu for gpu in context.gpus if not gpu.memory_is_shared]


def _is_full(gpu: DeviceView) -> bool:
    return gpu.memory_total_bytes is not None and (gpu.memory_used_bytes or 0) >= _FULL_VRAM * gpu.memory_total_bytes


def _memory_works(gpu: DeviceView) -> bool:
    return (gpu.memory_busy_share or 0.0) > _IDLE_MEMORY


def _has_spilled(gpu: DeviceView) -> bool:
    return (gpu.spilled_bytes or 0) >= GIB


def _is_decoding(context: RuleContext) -> bool:
    return context.timed and (context.now.prefill_share or 0.0) < _LITTLE_PREFILL


def _is_starved(context: RuleContext, gpu: DeviceView) -> bool:
    waits_for_data = gpu.memory_busy_share is not None and gpu.memory_busy_share <= _IDLE_MEMORY
    return _is_full(gpu) and _is_decoding(context) and (gpu.mean_busy_share or 0.0) >= _BUSY and waits_for_data


def _fault(context: RuleContext, gpu: DeviceView) -> Fault:
    what = f"{gibibytes(gpu.spilled_bytes)} GiB" if _has_spilled(gpu) else "part of the model"
    busy = f"The GPU is {percent(gpu.mean_busy_share)} busy, and its own memory only {percent(gpu.memory_busy_share)}."
    return Fault(
        "warning" if context.is_slow else "info",
        f"VRAM spills: the driver moved {what} to system RAM",
        (
            f"{gibibytes(gpu.memory_used_bytes)} of {gibibytes(gpu.memory_total_bytes)} GiB of VRAM are in use.",
            busy if _is_starved(context, gpu) else None,
            "Unified memory is switched on, which lets it." if context.launch.unified_memory else None,
            context.speed_evidence(),
        ),
        cost="the spilled part crosses PCIe on every step",
        gain=context.gain_to_healthy("all in VRAM"),
        blanks={"context": smaller_context(context)},
    )


RULE = Rule(
    "vram_spill",
    "VRAM spill",
    _check,
    needs=(needs.gpu_memory, _sight_of_a_spill),
    advice={
        "": Advice("shrink the context", "Lower the context to {context}, or use a smaller quant. " + DRIVER_SPILL),
    },
    explanation=Explanation(
        title="VRAM spill",
        what="The driver has moved part of the model to system RAM, while the engine believes that it is all on the "
        "GPU.",
        how="A card with its own memory uses a GiB or more of system RAM, or is full and busy in decode with its "
        "memory nearly idle. A warning needs a measured loss of speed.",
        helps="A smaller context or quant, or a driver setting that forbids the fallback.",
    ),
)
