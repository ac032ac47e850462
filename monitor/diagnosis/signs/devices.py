"""Where a model's bytes are, and how its devices run."""

from collections.abc import Sequence

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.formats.numbers import number
from phasetop.monitor.roofline import step_cost
from phasetop.monitor.snapshot.hardware import DeviceView, Throttle

_USUAL_CONTEXT_TOKENS, _LEAST_CONTEXT_TOKENS = 8192, 2048


def model_bytes(context: RuleContext) -> float | None:
    """What must be in the GPU's memory. The input embedding may stay in RAM at no cost."""
    shape, info = context.snapshot.shape, context.snapshot.info
    if shape and not shape.rough and not shape.precision_assumed:
        return step_cost.stored_weight_bytes(shape) - shape.lookup_bytes
    return info.weight_bytes or info.memory_bytes if info else None


def held_bytes(gpus: Sequence[DeviceView]) -> float | None:
    """By the server, or at most so much where the driver tells only the total."""
    sizes = [gpu.memory_used_bytes if gpu.server_memory_bytes is None else gpu.server_memory_bytes for gpu in gpus]
    return None if None in sizes or any(gpu.memory_is_shared for gpu in gpus) else sum(filter(None, sizes))


def smaller_context(context: RuleContext) -> int:
    """To advise, where the model does not fit."""
    info = context.snapshot.info
    limit = (info and info.context_limit) or _USUAL_CONTEXT_TOKENS
    return min(max(limit // 2, _LEAST_CONTEXT_TOKENS), limit)


def throttle_of(device: DeviceView | None, reason: str) -> Throttle | None:
    return next((each for each in device.throttling or () if each.reason == reason), None) if device else None


def name_of(context: RuleContext, device: DeviceView) -> str:
    if device.kind == "cpu":
        return "CPU"
    return f"GPU {device.index}" if len(context.gpus) > 1 else "GPU"


def clock_evidence(device: DeviceView) -> str | None:
    if not device.clock_hz:
        return None
    most = f" of {number(device.max_clock_hz / 1e6)}" if device.max_clock_hz else ""
    power = f", drawing {number(device.power_watts)} W" if device.power_watts else ""
    heat = f", at {number(device.temperature_c)} °C" if device.temperature_c is not None else ""
    return f"It runs at {number(device.clock_hz / 1e6)}{most} MHz{power}{heat}."


def cores_evidence(context: RuleContext) -> str | None:
    return f"The server keeps {number(context.server_cores)} CPU cores busy." if context.server_cores else None
