"""The speed to expect of the present load if the whole model were on the GPU."""

from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.healthy_band import healthy_band
from phasetop.monitor.roofline.layout import NoCeiling, compute_seconds, find_layout, memory_seconds
from phasetop.monitor.snapshot.hardware import HardwareView


def healthy_tokens_per_s(context: RuleContext, hardware: HardwareView | None = None) -> float | None:
    """For each stream, at the middle of the healthy band."""
    snapshot, now = context.snapshot, context.now
    shape = snapshot.shape
    if shape is None or shape.rough or not context.timed:
        return None
    launch = replace(context.launch, gpu_layers=None, cpu_moe_layers=None, cpu_offload_bytes=None)
    try:
        layout = find_layout(shape, hardware or snapshot.hardware, launch, max(len(snapshot.replicas), 1))
    except NoCeiling:
        return None
    batch = max(now.batch or 1.0, 1.0)
    step = roofline.Step(batch, (now.context_tokens or 0.0) / batch, 1.0 + (now.drafted_per_step or 0.0))
    memory_s = memory_seconds(shape, layout, step, roofline.expert_share(shape, step.tokens))
    floor_s = max(memory_s, compute_seconds(shape, layout, step))
    weights = roofline.weight_bytes(shape, step.tokens)
    band = healthy_band(layout.devices[0].hardware_class, bool(shape.experts), weights, floor_s)
    return max(now.tokens_per_step or 1.0, 1.0) * sum(band) / 2 / floor_s if band else None
