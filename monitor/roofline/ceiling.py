"""The speed limit of a model on a device, with no server: what `phasetop ceiling` reports."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from phasetop.collectors.readings.model import ModelShape
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.healthy_band import healthy_band
from phasetop.monitor.roofline.layout import ModelLayout, compute_seconds, memory_seconds
from phasetop.monitor.roofline.step_cost import Step

CONTEXTS = (0, 2048, 8192, 32_768, 131_072)
DEFAULT_PROMPT_TOKENS = 2048
MAX_CONTEXT_TOKENS = 1 << 24
USABLE_MEMORY_SHARE = 0.9  # the rest goes to the driver, activations and the engine's buffers


@dataclass(frozen=True, slots=True)
class CeilingPoint:
    """One format at one context length. Speeds are for each stream."""

    precision: str
    context_tokens: int
    weight_bytes: float  # read per step
    kv_bytes: float | None  # read per step, with recurrent state
    stored_weight_bytes: float
    stored_kv_bytes: float | None
    memory_tokens_per_s: float
    compute_tokens_per_s: float | None
    memory_share: float | None  # of the devices' memory; above 1 it does not fit

    @property
    def step_bytes(self) -> float:
        return self.weight_bytes + (self.kv_bytes or 0.0)

    @property
    def stored_bytes(self) -> float:
        return self.stored_weight_bytes + (self.stored_kv_bytes or 0.0)

    @property
    def tokens_per_s(self) -> float:
        return min(self.memory_tokens_per_s, self.compute_tokens_per_s or self.memory_tokens_per_s)

    @property
    def compute_bound(self) -> bool:
        return self.tokens_per_s < self.memory_tokens_per_s

    @property
    def fits(self) -> bool | None:
        return None if self.memory_share is None else self.memory_share <= 1


@dataclass(frozen=True, slots=True)
class Ceiling:
    shape: ModelShape
    layout: ModelLayout
    batch: int
    asked: CeilingPoint
    by_context: tuple[CeilingPoint, ...]
    by_format: tuple[CeilingPoint, ...]
    memory_bytes: int | None
    context_room_tokens: int | None  # for each sequence, in the usable share of memory
    healthy_band: tuple[float, float] | None
    prompt_tokens: int
    prefill_flops: float
    prefill_s: float | None  # the least time for one cold prompt
    notes: tuple[str, ...]


def find_ceiling(
    shape: ModelShape, layout: ModelLayout, context_tokens: int, batch: int, other_formats: Sequence[ModelShape] = ()
) -> Ceiling:
    sizes = [device.memory_total_bytes or 0 for device in layout.devices]
    # Tensor parallelism gives each card an equal part, so the smallest is full first.
    memory_bytes = (min(sizes) * len(sizes) if layout.ranks > 1 else sum(sizes)) if all(sizes) else None
    step = Step(batch, context_tokens)
    asked = _point(shape, layout, step, memory_bytes)

    longest = shape.max_context_tokens or CONTEXTS[-1]
    contexts = {context_tokens, *(tokens for tokens in CONTEXTS if tokens < longest), min(longest, 1 << 20)}
    by_context = [_point(shape, layout, Step(batch, tokens), memory_bytes) for tokens in sorted(contexts)]
    by_format = [asked, *(_point(other, layout, step, memory_bytes) for other in other_formats)]
    distinct_formats = {point.precision: point for point in reversed(by_format)}.values()

    band = None
    if not (asked.compute_bound or shape.rough or (shape.experts and batch > 1)):
        hardware_class = layout.devices[0].hardware_class
        band = healthy_band(hardware_class, bool(shape.experts), asked.weight_bytes, 1 / asked.memory_tokens_per_s)
    prompt_tokens = context_tokens or min(DEFAULT_PROMPT_TOKENS, longest)
    flops = roofline.prefill_flops(shape, prompt_tokens)
    one_read_s = roofline.weight_bytes(shape, prompt_tokens) / layout.bytes_per_s
    return Ceiling(
        shape=shape,
        layout=layout,
        batch=batch,
        asked=asked,
        by_context=tuple(by_context) if shape.kv_known else (),
        by_format=tuple(sorted(distinct_formats, key=lambda point: -point.stored_weight_bytes)),
        memory_bytes=memory_bytes,
        context_room_tokens=_context_room(shape, layout, step, memory_bytes),
        healthy_band=band,
        prompt_tokens=prompt_tokens,
        prefill_flops=flops,
        prefill_s=max(flops / layout.prefill_flops_per_s, one_read_s) if layout.prefill_flops_per_s else None,
        notes=_notes(shape, layout, step),
    )


def _point(shape: ModelShape, layout: ModelLayout, step: Step, memory_bytes: int | None) -> CeilingPoint:
    stored_weights = roofline.stored_weight_bytes(shape)
    stored_kv = roofline.stored_cache_bytes(shape, step, layout.ranks)
    compute_s = compute_seconds(shape, layout, step)
    return CeilingPoint(
        precision=shape.precision,
        context_tokens=int(step.context_tokens),
        weight_bytes=roofline.weight_bytes(shape, step.tokens),
        kv_bytes=roofline.cache_bytes(shape, step, layout.ranks) if shape.kv_known else None,
        stored_weight_bytes=stored_weights,
        stored_kv_bytes=stored_kv if shape.kv_known else None,
        memory_tokens_per_s=1 / memory_seconds(shape, layout, step, roofline.expert_share(shape, step.tokens)),
        compute_tokens_per_s=1 / compute_s if compute_s else None,
        memory_share=(stored_weights + stored_kv) / memory_bytes if memory_bytes else None,
    )


def _context_room(shape: ModelShape, layout: ModelLayout, step: Step, memory_bytes: int | None) -> int | None:
    if memory_bytes is None or not shape.kv_known:
        return None
    free_bytes = memory_bytes * USABLE_MEMORY_SHARE - roofline.stored_weight_bytes(shape)

    def held_bytes(tokens: int) -> float:
        return roofline.stored_cache_bytes(shape, replace(step, context_tokens=tokens), layout.ranks)

    longest = min(shape.max_context_tokens or MAX_CONTEXT_TOKENS, MAX_CONTEXT_TOKENS)
    return bisect_right(range(1, longest + 1), free_bytes, key=held_bytes)


def _notes(shape: ModelShape, layout: ModelLayout, step: Step) -> tuple[str, ...]:
    notes = [*shape.notes, *layout.notes]
    if shape.max_context_tokens and step.context_tokens > shape.max_context_tokens:
        notes.append(f"the model is built for at most {shape.max_context_tokens:,} tokens of context")
    if shape.experts and step.batch > 1:
        notes.append("routing is taken as even; real text shares experts and can be faster")
    if shape.experts and shape.precision.startswith("MXFP4"):
        notes.append("its GGUF formats, such as Q8_0, keep the experts in MXFP4 and change only the rest")
    if shape.precision == "MXFP4" and not shape.gguf:
        notes.append("this is the safetensors release; for its GGUF, use --quant MXFP4_MOE")
    if layout.flops_per_s and not shape.gguf and any(name in shape.precision for name in ("FP8", "NVFP4", "INT8")):
        notes.append("compute limits use the 16-bit peak, which FP8 and FP4 units beat")
    return tuple(notes)
