"""Another program that takes the GPU's time or memory."""

from collections.abc import Sequence

from phasetop.collectors.readings.hardware import DeviceProcess
from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    GIB,
    gibibytes,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import Severity

_RIVAL_BUSY_SHARE, _SATURATED = 0.3, 0.9
_ALL_OF_IT = 0.98  # of the model
_MOST_NAMED = 3


def _check(context: RuleContext) -> Outcome:
    if context.on_cpu:
        return DOES_NOT_APPLY
    others = [process for gpu in context.gpus for process in gpu.other_processes]
    if not others:
        return CLEAR
    held = sum(process.memory_bytes or 0 for process in others)
    rival_share, crowded_out = context.history.gpu_busy_while_idle, held >= GIB and _is_partly_off_gpu(context)
    rival_busy = (rival_share or 0.0) >= _RIVAL_BUSY_SHARE
    if crowded_out or (rival_busy and context.is_slow):
        return _fault(context, others, "warning", rival_share if rival_busy else None, crowded_out)
    if context.is_at_healthy_speed:
        return CLEAR
    # The driver may not say which process is busy, and an idle one must not take the blame for a slow server.
    if rival_busy or (rival_share is None and _is_saturated(context) and context.is_slow and held):
        return _fault(context, others, "info", rival_share, crowded_out)
    if rival_share is None:
        return Unseen("another program is on the GPU, and its share shows only while the server is idle")
    return CLEAR


def _process_list(context: RuleContext) -> Unseen | None:
    if context.is_at_healthy_speed or all(gpu.processes_read for gpu in context.gpus):
        return None
    return Unseen("the driver does not list the GPU's processes") if context.host else needs.NOT_LOCAL


def _is_partly_off_gpu(context: RuleContext) -> bool:
    info = context.snapshot.info
    return info is not None and info.gpu_share is not None and info.gpu_share < _ALL_OF_IT


def _is_saturated(context: RuleContext) -> bool:
    return any((gpu.mean_busy_share or 0.0) >= _SATURATED for gpu in context.gpus)


def _fault(
    context: RuleContext, others: Sequence[DeviceProcess], severity: Severity, share: float | None, crowded_out: bool
) -> Fault:
    held = sum(process.memory_bytes or 0 for process in others)
    names = ", ".join(f"{process.name} (pid {process.pid})" for process in others[:_MOST_NAMED])
    return Fault(
        severity,
        f"GPU shared: {others[0].name} " + (f"holds {gibibytes(held)} GiB of it" if held else "computes on it"),
        (
            f"Also on the GPU: {names}.",
            f"The GPU was {percent(share)} busy while the server was idle." if share else None,
            "Part of the model did not fit beside it." if crowded_out else None,
            context.speed_evidence(),
        ),
        gain=context.gain_to_healthy("the GPU to itself"),
        blanks={"rival": names},
    )


RULE = Rule(
    "gpu_shared",
    "a shared GPU",
    _check,
    needs=(needs.placement, _process_list),
    advice={
        "": Advice(
            "stop or move it",
            "Stop {rival}, or give it another GPU with CUDA_VISIBLE_DEVICES. Then load the model again.",
        ),
    },
    explanation=Explanation(
        title="GPU shared",
        what="Another program takes the GPU's time or its memory.",
        how="A process outside the server's family is on the GPU, and either the model no longer fits or the GPU "
        "is busy while the server is idle. An idle neighbour is not blamed.",
        helps="Stop or move the other program, then load the model again.",
    ),
)
