"""A model that is partly in RAM."""

from typing import NamedTuple

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext, gain
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    cores_evidence,
    held_bytes,
    model_bytes,
    smaller_context,
)
from phasetop.monitor.diagnosis.signs.what_if import healthy_tokens_per_s
from phasetop.monitor.formats.numbers import (
    count,
    gibibytes,
    number,
    percent,
)
from phasetop.monitor.roofline import step_cost
from phasetop.monitor.snapshot.findings import Unseen

_LEAST_OFFLOAD, _NOTICED_OFFLOAD = 0.02, 0.05
_MOST_OF_IT = 0.85  # of the model's bytes
_COMPUTING_CORES = 1.8  # more than the thread that waits for the GPU
_HARMFUL, _FAR_SLOWER = 0.8, 0.6  # of the speed with everything on the GPU


class _Offload(NamedTuple):
    share: float  # of the model, in RAM; 1 where the amount is not known
    evidence: str
    cause: str = ""


def _check(context: RuleContext) -> Outcome:
    info = context.snapshot.info
    gpu_share = info.gpu_share if info else None
    if gpu_share == 0 or (context.on_cpu and not gpu_share):
        return DOES_NOT_APPLY
    offload = _by_the_engines_word(context) or _by_flags(context) or _by_memory(context)
    if offload is None or offload.share < _LEAST_OFFLOAD:
        return _deliberate_offload(context) if context.active else CLEAR
    return _fault(context, offload)


def _sight_of_the_split(context: RuleContext) -> Unseen | None:
    info = context.snapshot.info
    if (info and info.gpu_share is not None) or (context.gpus and context.is_at_healthy_speed):
        return None
    if unseen := needs.gpu_memory(context) or needs.flags(context) or needs.server_cpu(context):
        return unseen
    return None if model_bytes(context) else Unseen("the model's size is not known", "give --model")


def _by_the_engines_word(context: RuleContext) -> _Offload | None:
    info = context.snapshot.info
    if info is None or info.gpu_share is None:
        return None
    sizes = f" of its {gibibytes(info.memory_bytes)} GiB" if info.memory_bytes else ""
    return _Offload(1 - info.gpu_share, f"The engine has {percent(info.gpu_share)}{sizes} on the GPU.")


def _by_flags(context: RuleContext) -> _Offload | None:
    launch, shape = context.launch, context.snapshot.shape
    if streamed := launch.cpu_offload_bytes:
        weights = step_cost.stored_weight_bytes(shape) if shape else None
        share = min(streamed * max(len(context.gpus), 1) / weights, 1.0) if weights else 1.0
        return _Offload(share, f"{gibibytes(streamed)} GiB of weights cross PCIe on every step.", "by_flag")
    if context.gpus and shape and shape.kv_known and launch.gpu_layers and launch.gpu_layers <= len(shape.layers):
        layers = len(shape.layers) + 1 - launch.gpu_layers
        in_ram = sum(layer.dense_bytes + layer.expert_bytes for layer in shape.layers[:layers])
        evidence = f"{layers} of the {len(shape.layers)} layers are set to stay in RAM."
        return _Offload(in_ram / step_cost.stored_weight_bytes(shape), evidence, "by_flag")
    return None


def _by_memory(context: RuleContext) -> _Offload | None:
    """An engine that fits the model by itself says nothing, so its memory and its busy cores must."""
    model, held = model_bytes(context), held_bytes(context.gpus)
    if (
        not (model and held)
        or held >= _MOST_OF_IT * model
        or context.launch.cpu_moe_layers
        or not _cpu_computes(context)
    ):
        return None
    return _Offload(1 - held / model, f"The GPU holds {gibibytes(held)} GiB of a {gibibytes(model)} GiB model.")


def _cpu_computes(context: RuleContext) -> bool:
    return (context.server_cores or 0.0) >= _COMPUTING_CORES


def _is_harmful(context: RuleContext, share: float, expected: float | None) -> bool:
    if expected and context.step_tokens_per_s:
        return context.step_tokens_per_s < _HARMFUL * expected
    unified = bool(context.gpus) and all(gpu.memory_is_shared for gpu in context.gpus)
    # A server that reports no activity cannot be seen to be idle, and RAM is always the slower place.
    return (context.active or context.has_no_metrics) and share >= _NOTICED_OFFLOAD and not unified


def _fault(context: RuleContext, offload: _Offload) -> Fault:
    speed, expected, info = context.step_tokens_per_s, healthy_tokens_per_s(context), context.snapshot.info
    harmful = _is_harmful(context, offload.share, expected)
    how_much = percent(offload.share) if offload.share < 1 else "part"
    limit = info.context_limit if info and not offload.cause else None
    cost = "every token waits for the part in RAM"
    if speed and expected and harmful:
        cost = f"decode is about {number(expected / speed)}× slower"
    return Fault(
        "warning" if harmful else "info",
        f"CPU offload: {how_much} of the model is in RAM" + (f", {number(speed)} tok/s" if speed else ""),
        (
            offload.evidence,
            f"Its context is {count(limit)} tokens, and that KV cache takes GPU memory first." if limit else None,
            cores_evidence(context) if _cpu_computes(context) else None,
            context.speed_evidence(),
        ),
        cause=offload.cause,
        cost=cost,
        gain=gain("all layers on the GPU", speed, expected),
        blanks={"context": smaller_context(context)},
    )


def _deliberate_offload(context: RuleContext) -> Outcome:
    shape, launch = context.snapshot.shape, context.launch
    experts = bool(launch.cpu_moe_layers) and (shape is None or bool(shape.experts))
    if not (experts or launch.kv_in_ram) or not context.gpus:
        return CLEAR
    speed, expected = context.step_tokens_per_s, healthy_tokens_per_s(context)
    slow = bool(speed and expected and speed < _FAR_SLOWER * expected)
    return Fault(
        "warning" if slow and not experts else "info",
        f"CPU offload: {'experts are' if experts else 'the KV cache is'} kept in RAM, as asked",
        ("The server's flags say so.", context.speed_evidence()),
        cause="experts" if experts else "kv",
        gain=gain("all on the GPU, if it fitted", speed, expected),
    )


RULE = Rule(
    "cpu_offload",
    "CPU offload",
    _check,
    needs=(_sight_of_the_split,),
    when_idle=True,
    advice={
        "": Advice("shrink the context", "Lower the context to {context}, or use a smaller quant, until it fits."),
        "by_flag": Advice("keep it all on the GPU", "Remove the offload setting. Use a smaller quant if need be."),
        "experts": Advice("fine if it cannot fit", "Keep as few experts in RAM as the GPU's memory allows."),
        "kv": Advice("put KV on the GPU", "Let the KV cache go on the GPU, with a smaller context if need be."),
    },
    explanation=Explanation(
        title="CPU offload",
        what="Part of the model is in RAM, which is many times slower than the GPU's memory. A few layers there can "
        "halve the speed.",
        how="From the engine's own placement, its flags, or the memory that it holds. The gain is the healthy "
        "speed with everything on the GPU. Experts kept in RAM on purpose are only a note.",
        helps="Usually it is the context, times the slots, that does not fit. Lower it, or use a smaller KV type or "
        "quant.",
    ),
)
