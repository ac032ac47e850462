"""A model that runs on the CPU although the machine has a GPU."""

from collections.abc import Sequence

from phasetop.collectors.readings.hardware import UnreadGpu
from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext, gain
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    cores_evidence,
    held_bytes,
    model_bytes,
)
from phasetop.monitor.diagnosis.signs.what_if import healthy_tokens_per_s
from phasetop.monitor.formats.numbers import (
    GIB,
    gibibytes,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView
from phasetop.monitor.snapshot.phrases import describe_devices

_IDLE_GPU = 0.1
_CPU_AT_WORK_CORES = 0.6
_NEXT_TO_NOTHING = 0.25  # of what the GPU should hold
_WORTH_MOVING = 1.3  # times the present speed
_COST = "every token reads the weights from RAM, which is several times slower"


def _check(context: RuleContext) -> Outcome:
    hardware = context.snapshot.hardware
    if broken := next((gpu for gpu in hardware.unread if gpu.cause != "no_reader"), None):
        return _without_driver(context, broken)
    gpus = [gpu for gpu in context.all_gpus if not gpu.is_display_chip]
    if hardware.problems:
        return Unseen("the GPU cannot be read")
    if not gpus:
        return DOES_NOT_APPLY if context.on_cpu else CLEAR
    claimed, held = _claimed_bytes(context), held_bytes(context.gpus or gpus)
    wrong_claim = claimed is not None and claimed >= GIB and held is not None and held < _NEXT_TO_NOTHING * claimed
    if wrong_claim or claimed == 0:
        return _fault(context, gpus, wrong_claim)
    if not _is_absent_from_gpu(context):
        return CLEAR
    if _cpu_works(context):
        return _fault(context, gpus, wrong_claim=False)
    return Unseen("neither the GPU nor the CPU is seen to do the work")


def _cpu_unless_on_gpu(context: RuleContext) -> Unseen | None:
    is_busy = any((gpu.mean_busy_share or 0.0) >= _IDLE_GPU for gpu in context.gpus)
    if is_busy or (context.gpus and model_bytes(context) and not _is_absent_from_gpu(context)):
        return None
    return needs.server_cpu(context) or Unseen("the GPU is idle, and the model's size is not known", "give --model")


def _claimed_bytes(context: RuleContext) -> float | None:
    info = context.snapshot.info
    return info.memory_bytes * info.gpu_share if info and info.memory_bytes and info.gpu_share is not None else None


def _cpu_works(context: RuleContext) -> bool:
    return context.active and (context.server_cores or 0.0) >= _CPU_AT_WORK_CORES


def _is_absent_from_gpu(context: RuleContext) -> bool:
    if context.on_cpu or context.launch.gpu_layers == 0:
        return True
    model, held = model_bytes(context), held_bytes(context.gpus)
    nearly_empty = held is not None and model is not None and held < _NEXT_TO_NOTHING * model
    return bool(context.gpus) and nearly_empty and all((gpu.mean_busy_share or 0.0) < _IDLE_GPU for gpu in context.gpus)


def _summary(context: RuleContext, what: str) -> str:
    speed = context.step_tokens_per_s
    return f"GPU not in use: {what}" + (f" at {number(speed)} tok/s" if speed else "")


def _without_driver(context: RuleContext, gpu: UnreadGpu) -> Fault:
    return Fault(
        "warning" if gpu.seen else "info",
        _summary(context, "no driver, so the model runs on the CPU"),
        (gpu.why, cores_evidence(context)),
        cause="driver",
        cost=_COST,
        blanks={"fix": gpu.fix},
    )


def _fault(context: RuleContext, gpus: Sequence[DeviceView], wrong_claim: bool) -> Fault:
    model, speed = model_bytes(context), context.step_tokens_per_s
    best = max(gpus, key=lambda gpu: gpu.memory_total_bytes or 0)
    fits = model is None or best.memory_total_bytes is None or best.memory_total_bytes >= model
    expected = healthy_tokens_per_s(context, HardwareView((replace(best, serving=True),))) if fits else None
    gains_little = bool(speed and expected and expected < _WORTH_MOVING * speed)
    return Fault(
        "warning" if wrong_claim or (context.active and fits and not gains_little) else "info",
        _summary(context, "the model runs on the CPU"),
        (
            *_memory_evidence(context, gpus, wrong_claim),
            cores_evidence(context) if _cpu_works(context) else None,
            None if fits else "The model is larger than the GPU's memory, so only a part could move.",
        ),
        cause="by_flag" if context.launch.gpu_layers == 0 else "",
        cost=_COST,
        gain=gain("on the GPU", speed, expected),
    )


def _memory_evidence(context: RuleContext, gpus: Sequence[DeviceView], wrong_claim: bool) -> list[str]:
    claimed, model, held = _claimed_bytes(context), model_bytes(context), held_bytes(context.gpus or gpus)
    lines = [] if claimed is None else [f"The engine says that {gibibytes(claimed)} GiB of the model is on the GPU."]
    name = describe_devices(tuple(gpus))
    if held is None or not (context.gpus or wrong_claim):
        return [*lines, f"The server holds no memory on {name}."]
    needed = f"; the model needs {gibibytes(model)} GiB" if model else ""
    return [*lines, f"{name} holds {gibibytes(held)} GiB{needed}."]


RULE = Rule(
    "gpu_unused",
    "an unused GPU",
    _check,
    needs=(needs.placement, needs.gpu_memory, needs.gpu_use, _cpu_unless_on_gpu),
    when_idle=True,
    advice={
        "": Advice(
            "check the build",
            "Install the engine's build for this GPU, and check that its container is given the device.",
        ),
        "by_flag": Advice("allow the GPU", "Remove the setting that keeps every layer on the CPU."),
        "driver": Advice("repair the driver", "{fix}"),
    },
    explanation=Explanation(
        title="GPU not in use",
        what="There is a GPU, and the model runs on the CPU all the same.",
        how="The server keeps CPU cores busy and holds next to nothing on the GPU. The driver's figures count for "
        "more than the engine's claim.",
        helps="A build without GPU support, a container without the device, or a driver lost in a suspend or a "
        "kernel update.",
    ),
)
