"""The speed limit of a model on a device, with no server: what `phasetop ceiling` reports."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from phasetop.collectors.readings.model import ModelShape
from phasetop.collectors.readings.records import replace
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.healthy_band import healthy_band
from phasetop.monitor.roofline.layout import ModelLayout, compute_seconds, memory_seconds
from phasetop.monitor.roofline.memory_fit import Memory, RamSpeed, Split, best_split, memory_of
from phasetop.monitor.roofline.step_cost import Step

CONTEXTS = (0, 2048, 8192, 32_768, 131_072)
DEFAULT_PROMPT_TOKENS = 2048
MAX_CONTEXT_TOKENS = 1 << 24
_ROUGH_AT_MOST = 1.35  # the true bytes of a model whose sizes are rough, over those counted


class CeilingPoint(Struct, frozen=True):
    """One format at one context length. Speeds are for each stream."""

    precision: str
    context_tokens: int
    weight_bytes: float  # read per step
    kv_bytes: float | None  # read per step, with recurrent state
    stored_weight_bytes: float
    stored_kv_bytes: float | None
    memory_tokens_per_s: float
    compute_tokens_per_s: float | None
    fits: bool | None  # None where the memory, or the model's need of it, is not known well enough
    is_roomy: bool
    has_memory: bool  # its size is known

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


class PartlyInRam(Struct, frozen=True):
    split: Split
    ram: RamSpeed
    tokens_per_s: float  # for each stream


class Ceiling(Struct, frozen=True):
    shape: ModelShape
    layout: ModelLayout
    batch: int
    asked: CeilingPoint
    by_context: tuple[CeilingPoint, ...]
    by_format: tuple[CeilingPoint, ...]
    memory: Memory | None
    partly_in_ram: PartlyInRam | None
    context_room_tokens: int | None  # for each sequence, in the usable share of memory
    healthy_band: tuple[float, float] | None
    prompt_tokens: int
    prefill_flops: float
    prefill_s: float | None  # the least time for one cold prompt
    notes: tuple[str, ...]


def find_ceiling(
    shape: ModelShape, layout: ModelLayout, step: Step, other_formats: Sequence[ModelShape], ram: RamSpeed
) -> Ceiling:
    memory, batch, context_tokens = memory_of(layout), int(step.batch), int(step.context_tokens)
    asked = _point(shape, layout, step, memory)

    longest = shape.max_context_tokens or CONTEXTS[-1]
    contexts = {context_tokens, *(tokens for tokens in CONTEXTS if tokens < longest), min(longest, 1 << 20)}
    by_context = [_point(shape, layout, Step(batch, tokens), memory) for tokens in sorted(contexts)]
    by_format = [asked, *(_point(other, layout, step, memory) for other in other_formats)]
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
        memory=memory,
        partly_in_ram=_partly_in_ram(shape, layout, step, memory, ram) if memory and asked.fits is False else None,
        context_room_tokens=_context_room(shape, layout, step, memory),
        healthy_band=band,
        prompt_tokens=prompt_tokens,
        prefill_flops=flops,
        prefill_s=max(flops / layout.prefill_flops_per_s, one_read_s) if layout.prefill_flops_per_s else None,
        notes=(*_notes(shape, layout, step), *filter(None, [memory.note if memory else None])),
    )


def _partly_in_ram(
    shape: ModelShape, layout: ModelLayout, step: Step, memory: Memory, ram: RamSpeed
) -> PartlyInRam | None:
    if layout.ranks > 1 or any(device.kind == "cpu" or device.memory_is_shared for device in layout.devices):
        return None
    split = best_split(shape, step, memory.roomy_bytes, ram)
    seconds = memory_seconds(
        shape, replace(layout, offload=split.offload), step, roofline.expert_share(shape, step.tokens)
    )
    return PartlyInRam(split, ram, 1 / max(seconds, compute_seconds(shape, layout, step)))


def _fits(shape: ModelShape, step: Step, stored_bytes: float, memory: Memory | None) -> bool | None:
    if memory is None:
        return None
    if stored_bytes > memory.usable_bytes:
        return False
    lacks_kv = not shape.kv_known and step.context_tokens > 0
    return None if lacks_kv or (shape.rough and _ROUGH_AT_MOST * stored_bytes > memory.usable_bytes) else True


def _point(shape: ModelShape, layout: ModelLayout, step: Step, memory: Memory | None) -> CeilingPoint:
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
        fits=_fits(shape, step, stored_weights + stored_kv, memory),
        is_roomy=memory is not None and stored_weights + stored_kv <= memory.roomy_bytes,
        has_memory=memory is not None,
    )


def _context_room(shape: ModelShape, layout: ModelLayout, step: Step, memory: Memory | None) -> int | None:
    if memory is None or not shape.kv_known:
        return None
    free_bytes = memory.roomy_bytes - roofline.stored_weight_bytes(shape)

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
