"""The live roofline: a server's load, its model and its hardware, as memory traffic against the ceiling."""

from phasetop.collectors.readings.model import ModelShape
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.healthy_band import healthy_band, published_for
from phasetop.monitor.roofline.layout import ModelLayout, NoCeiling, compute_seconds, find_layout, memory_seconds
from phasetop.monitor.roofline.step_cost import Step
from phasetop.monitor.snapshot.bandwidth import BandwidthView, Load
from phasetop.monitor.snapshot.hardware import HardwareView

NO_RATE = "waiting for two readings of the server"
NO_MODEL = "model unknown: give it with --model"
COMPUTE_BOUND = "at this batch, compute limits decode before memory does"
# Steps this small can be served from a large last-level cache, which is faster than memory.
CACHE_RESIDENT_BYTES = 0.4e9

_DEAD_COUNTER = 0.01  # of the estimate; another profiler, or a virtual machine, leaves the counter at 0


def bandwidth_view(
    load: Load | None,
    shape: ModelShape | None,
    shape_problem: str | None,
    hardware: HardwareView,
    launch: Launch,
    gpu_share: float | None = None,
) -> BandwidthView:
    """`load` is None until there is a rate; `gpu_share` is the share of the model in GPU memory, where known."""
    replicas = max(load.replicas, 1) if load else 1
    layout: ModelLayout | None = None
    try:
        layout = find_layout(shape, hardware, launch, replicas, gpu_share)
        view = BandwidthView(ceiling_bytes_per_s=layout.bytes_per_s * replicas, ceiling_source=layout.source)
    except NoCeiling as reason:
        view = BandwidthView(ceiling_missing=str(reason))

    if shape:
        view = _from_shape(view, load, shape, layout, launch)
        view = _with_prefill(view, load, shape, layout)
    else:
        view = _from_engine(view, load, shape_problem, layout, launch)
    view = _with_counter(view, hardware, layout, replicas)

    if view.bytes_per_s is not None and view.ceiling_bytes_per_s:
        view = replace(view, utilisation=view.bytes_per_s / view.ceiling_bytes_per_s)
    if layout and replicas > 1:
        view = replace(view, ceiling_source=f"{replicas} replicas, {layout.source}")
    return replace(view, suspect=_suspect(view, load, shape, layout))


def _from_shape(
    view: BandwidthView, load: Load | None, shape: ModelShape, layout: ModelLayout | None, launch: Launch
) -> BandwidthView:
    busy = load if load and load.steps_per_s > 0 else None
    step = _mean_step(busy)
    ranks = layout.ranks if layout else max(launch.tensor_parallel or 1, 1)
    weights, cache = roofline.weight_bytes(shape, step.tokens), roofline.cache_bytes(shape, step, ranks)
    kv_known = shape.kv_known and busy is not None and busy.context_tokens is not None
    view = replace(
        view,
        bytes_per_s=(weights + cache) * load.steps_per_s if load else None,
        bytes_missing=None if load else NO_RATE,
        at_most=bool(shape.experts) and step.tokens > 1.05,
        weight_bytes=weights,
        kv_bytes=cache if kv_known else None,
        notes=_notes(busy, shape, layout),
    )
    if layout:
        view = _against_ceiling(view, busy, shape, layout, weights + cache)
    return replace(view, estimated_bytes_per_s=view.bytes_per_s)


def _mean_step(load: Load | None) -> Step:
    if load is None:
        return Step()
    batch = max(load.batch, 1.0)
    return Step(batch, (load.context_tokens or 0.0) / batch, max(load.verified_per_step, 1.0))


def _against_ceiling(
    view: BandwidthView, load: Load | None, shape: ModelShape, layout: ModelLayout, step_bytes: float
) -> BandwidthView:
    step = _mean_step(load)
    replicas = max(load.replicas, 1) if load else 1
    memory_s = step_bytes / layout.bytes_per_s
    if layout.offload:
        memory_s = memory_seconds(shape, layout, step, roofline.expert_share(shape, step.tokens))
    compute_s = compute_seconds(shape, layout, step)
    # With every token on the same experts, a batch would read no more of them than one token does.
    least_memory_s = memory_seconds(shape, layout, step, roofline.expert_share(shape, 1)) if view.at_most else memory_s

    stages_busy = 1.0
    if load and layout.pipelined and (step.batch > 1.5 or load.steps_per_s / replicas * memory_s > 1):
        stages_busy = layout.full_pipeline_bytes_per_s / layout.bytes_per_s
    ceiling = step_bytes / memory_s * stages_busy * replicas

    def share_of_ceiling(steps_per_s: float) -> float:
        most, least = (seconds * steps_per_s / stages_busy for seconds in (memory_s, least_memory_s))
        # An upper bound above 100% only says that experts were shared, unless the lower bound is above it too.
        return min(most, max(least, 1.0))

    compute_bound = compute_s > memory_s
    band = published = None
    if not (layout.offload or view.at_most or compute_bound or shape.rough):
        kind = (layout.devices[0].hardware_class, bool(shape.experts), view.weight_bytes or 0.0)
        band, published = healthy_band(*kind, memory_s), published_for(*kind)
    return replace(
        view,
        bytes_per_s=share_of_ceiling(load.steps_per_s / replicas) * ceiling if load else view.bytes_per_s,
        ceiling_bytes_per_s=ceiling,
        decode_utilisation=share_of_ceiling(1 / load.decode_step_s) if load and load.decode_step_s else None,
        ceiling_tokens_per_s=(max(load.tokens_per_step, 1.0) if load else 1.0) / max(memory_s, compute_s),
        compute_bound=compute_bound,
        healthy_band=band,
        lowest_published=published.low if published else None,
        notes=(COMPUTE_BOUND, *view.notes) if compute_bound else view.notes,
    )


def _with_prefill(
    view: BandwidthView, load: Load | None, shape: ModelShape, layout: ModelLayout | None
) -> BandwidthView:
    if load is None or not load.prefill_speed_tokens_per_s:
        return view
    if load.prompt_tokens:
        tokens = max(load.prompt_tokens, 1.0)
        flops_per_token = roofline.prefill_flops(shape, tokens, load.cached_tokens or 0.0) / tokens
    else:
        flops_per_token = 2 * shape.active_parameters
    flops_per_s = flops_per_token * load.prefill_speed_tokens_per_s
    peak = layout.prefill_flops_per_s if layout else None
    if peak is None:
        return replace(view, prefill_flops_per_s=flops_per_s)
    notes = view.notes if shape.precision == "16-bit" else (*view.notes, "prefill is set against the 16-bit peak")
    return replace(view, prefill_flops_per_s=flops_per_s, prefill_utilisation=flops_per_s / peak, notes=notes)


def _from_engine(
    view: BandwidthView, load: Load | None, shape_problem: str | None, layout: ModelLayout | None, launch: Launch
) -> BandwidthView:
    if load and load.steps_per_s == 0:
        return replace(view, bytes_per_s=0.0, estimated_bytes_per_s=0.0, notes=(NO_MODEL,))
    if load is None or not load.engine_bytes_per_s:
        return replace(view, bytes_missing=shape_problem or NO_MODEL)
    # Each replica's counter is for one of its GPUs, and the load has already added the replicas up.
    gpus = len(layout.devices) if layout else (launch.tensor_parallel or 1) * (launch.pipeline_parallel or 1)
    estimate = load.engine_bytes_per_s * gpus
    notes = ("the engine's own estimate; --model gives a better one",)
    return replace(view, bytes_per_s=estimate, estimated_bytes_per_s=estimate, notes=notes)


def _with_counter(
    view: BandwidthView, hardware: HardwareView, layout: ModelLayout | None, replicas: int
) -> BandwidthView:
    counters = [device.measured_bytes_per_s for device in hardware.serving]
    # A counter that sees only some of the memory in use would understate the traffic.
    partial = layout is not None and (layout.offload is not None or len(layout.devices) * replicas > len(counters))
    if not counters or None in counters or partial:
        return view
    measured = sum(counter or 0.0 for counter in counters)
    if measured < _DEAD_COUNTER * (view.bytes_per_s or 0.0):
        return replace(view, notes=("the hardware counter reads 0 while tokens flow, so it is not used", *view.notes))
    notes = view.notes
    if any(device.other_processes for device in hardware.serving):
        notes = ("the counter includes other programs on this GPU", *notes)
    return replace(view, bytes_per_s=measured, bytes_missing=None, measured=True, at_most=False, notes=notes)


def _notes(load: Load | None, shape: ModelShape, layout: ModelLayout | None) -> tuple[str, ...]:
    notes = []
    if load and shape.kv_known and load.context_tokens is None:
        notes.append("context length unknown: KV reads are left out")
    if load and load.verified_per_step > 1.05:
        notes.append("speculation: the drafter's own reads are left out")
    if shape.experts and _mean_step(load).tokens > 1.05:
        notes.append("at most: batched tokens may share more experts than assumed")
    if load and load.replicas > 1 and shape.experts:
        notes.append("each replica is taken to hold every expert")
    placed = layout.notes if layout else ()
    return (*shape.notes, *notes, *placed) if shape.rough else (*notes, *placed, *shape.notes)


def _suspect(
    view: BandwidthView, load: Load | None, shape: ModelShape | None, layout: ModelLayout | None
) -> str | None:
    """Nothing reads faster than its memory, so name the input most likely to be wrong. The likeliest comes first."""
    # A step time is fitted from noisy samples, so it is given a little room.
    over = (view.utilisation or 0.0) > 1.0 + 1e-9 or (view.decode_utilisation or 0.0) > 1.05
    if not over or layout is None:
        return None
    if view.measured and (view.utilisation or 0.0) > 1:
        return "the ceiling is too low: check --device and --bandwidth"
    if shape is None:
        return "the engine's own byte count is too high: give --model"
    if shape.rough:
        return "the model's size is a guess: give its file with --model"
    if shape.precision_assumed:
        return f"the weights may be smaller than {shape.precision}: give --quant"
    if view.measured:
        return "the counter disagrees with the model: check --model and --quant"
    weights = view.weight_bytes or 0.0
    if weights < CACHE_RESIDENT_BYTES:
        return "the model is small enough to be read from cache, or --bandwidth is low"
    if layout.offload:
        return "less is in RAM than assumed, or RAM is faster: run ceiling --measure"
    if layout.devices[0].kind == "cpu":
        return "RAM may be faster than this: run phasetop ceiling --measure when idle"
    if (view.kv_bytes or 0.0) > weights and shape.key_element_bytes >= 2:
        return "the KV cache may be quantised or shared: check --kv-type"
    if len(layout.stages) > 1:
        return "the GPUs may work in parallel, not in turn: check the layout"
    if load and load.verified_per_step <= 1:
        return "check --device, --bandwidth and --model, or is speculation on?"
    return "the ceiling or the model is wrong: check --device and --model"
