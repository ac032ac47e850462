"""Where a model's bytes live, and so the least time that a step can take."""

from collections.abc import Sequence

from msgspec import Struct

from phasetop.collectors.readings.model import ModelShape
from phasetop.collectors.readings.process import Launch
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.step_cost import Step
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView

PCIE_LANE_BYTES_PER_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}  # by generation
# Where the link has not been seen, the fastest common one is assumed, so that the result stays a ceiling.
FASTEST_LINK_BYTES_PER_S = 16 * PCIE_LANE_BYTES_PER_S[5]
MAX_DEVICES = 4096


class NoCeiling(Exception):
    """The ceiling cannot be known. The message says how to get it."""


class Stage(Struct, frozen=True):
    """Devices that work at the same time on one run of layers."""

    share: float  # of what is not in host RAM
    bytes_per_s: float
    flops_per_s: float | None


class Offload(Struct, frozen=True):
    """The part of a model that is read from host RAM."""

    bytes_per_s: float
    layers: int = 0  # the first so many, with their KV
    head: bool = False
    expert_layers: int = 0  # the routed experts of the first so many
    share: float = 0.0  # of everything, where the engine tells no more than that
    streamed_share: float = 0.0  # of the weights, copied to the GPU on every step


class ModelLayout(Struct, frozen=True):
    """One replica's stages, which a step passes through in turn."""

    stages: tuple[Stage, ...]
    source: str
    devices: tuple[DeviceView, ...]  # of one replica
    ranks: int = 1  # devices in a stage
    pipelined: bool = False  # the engine can keep several batches in flight, one in each stage
    offload: Offload | None = None
    notes: tuple[str, ...] = ()

    @property
    def bytes_per_s(self) -> float:
        """The bandwidth that a single stream sees in the devices' own memory."""
        return 1 / sum(stage.share / stage.bytes_per_s for stage in self.stages)

    @property
    def full_pipeline_bytes_per_s(self) -> float:
        return min(stage.bytes_per_s / stage.share for stage in self.stages)

    @property
    def flops_per_s(self) -> float | None:
        """The dense 16-bit peak that a single stream sees."""
        seconds = [stage.share / stage.flops_per_s for stage in self.stages if stage.flops_per_s]
        return 1 / sum(seconds) if len(seconds) == len(self.stages) and not self.offload else None

    @property
    def prefill_flops_per_s(self) -> float | None:
        """A prompt's chunks follow each other through the stages, so all can work at once."""
        return min((stage.flops_per_s or 0.0) / stage.share for stage in self.stages) if self.flops_per_s else None


def find_layout(
    shape: ModelShape | None, hardware: HardwareView, launch: Launch, replicas: int = 1, gpu_share: float | None = None
) -> ModelLayout:
    """Place one replica on the serving devices, or raise NoCeiling."""
    devices = [device for device in hardware.serving if device.kind == "gpu"] or list(hardware.serving)
    if not devices:
        raise NoCeiling("hardware unknown: use --device, --bandwidth or --local")
    if devices[0].kind == "cpu":
        # Ranks and replicas on a CPU all draw on the same RAM.
        host = devices[0]
        stage = Stage(1.0, _bandwidth(host) / replicas, host.peak_flops_per_s)
        return ModelLayout((stage,), host.ceiling_source or host.name, (host,))

    ranks, depth = max(launch.tensor_parallel or 1, 1), max(launch.pipeline_parallel or 1, 1)
    if ranks * depth > MAX_DEVICES:
        raise NoCeiling(f"the server's flags name more than {MAX_DEVICES:,} devices")
    notes: tuple[str, ...] = ()
    if ranks * depth > 1:
        if len(devices) < ranks * depth:
            notes = (f"assumes {ranks * depth} devices like the {len(devices)} seen",)
        devices, stages, how = _in_ranks(devices, ranks, depth)
    else:
        devices = devices[: max(len(devices) // max(replicas, launch.data_parallel or 1), 1)]
        devices, stages, how = _split(shape, devices, launch)
        ranks = len(devices) if launch.split_mode == "tensor" else 1

    offload = _offload(shape, hardware, launch, devices, gpu_share)
    source = devices[0].ceiling_source or devices[0].name
    if offload:
        where = "PCIe" if offload.streamed_share else "RAM"
        how = f"{how} + {where}" if how else f"GPU + {where}"
        notes = (_offload_note(offload), *notes)
    if len(devices) > 1:
        notes += ("time spent passing data between GPUs is not counted",)
    return ModelLayout(
        tuple(stages), f"{how}, {source}" if how else source, tuple(devices), ranks, depth > 1, offload, notes
    )


def memory_seconds(shape: ModelShape, layout: ModelLayout, step: Step, expert_share: float) -> float:
    """The least time in which one step's bytes can be read."""
    offload = layout.offload or Offload(layout.bytes_per_s)
    weights, cache = shape.head_bytes, 0.0
    on_host = shape.head_bytes if offload.head else 0.0
    for index, layer in enumerate(shape.layers):
        experts = layer.expert_bytes * expert_share
        layer_cache = step.batch * roofline.layer_cache_bytes(shape, layer, step.context_tokens, layout.ranks)
        weights += layer.dense_bytes + experts
        cache += layer_cache
        if index < offload.layers:
            on_host += layer.dense_bytes + experts + layer_cache
        elif index < offload.expert_layers:
            on_host += experts
    on_host += offload.share * (weights + cache) + offload.streamed_share * weights
    return on_host / offload.bytes_per_s + (weights + cache - on_host) / layout.bytes_per_s


def compute_seconds(shape: ModelShape, layout: ModelLayout, step: Step) -> float:
    """The least time that one step's arithmetic can take; 0 where the peak is unknown."""
    peak = layout.flops_per_s
    return roofline.step_flops(shape, step) / peak if peak else 0.0


def _bandwidth(device: DeviceView) -> float:
    if device.ceiling_bytes_per_s:
        return device.ceiling_bytes_per_s
    if device.kind == "cpu":
        raise NoCeiling("RAM speed unknown: run phasetop ceiling --measure")
    raise NoCeiling("this GPU's bandwidth is unknown: use --device or --bandwidth")


def _together(devices: Sequence[DeviceView], parts: Sequence[float], share: float) -> Stage:
    """Devices that each take a part of every layer finish when the slowest does."""
    whole = sum(parts)
    pairs = list(zip(devices, parts, strict=True))
    bytes_per_s = min(_bandwidth(device) * whole / part for device, part in pairs)
    flops_per_s = min((device.peak_flops_per_s or 0.0) * whole / part for device, part in pairs)
    return Stage(share, bytes_per_s, flops_per_s or None)


def _in_ranks(devices: list[DeviceView], ranks: int, depth: int) -> tuple[list[DeviceView], list[Stage], str]:
    """Spread a model by tensor and pipeline parallelism."""
    devices = [devices[index % len(devices)] for index in range(ranks * depth)]
    groups = [devices[start : start + ranks] for start in range(0, len(devices), ranks)]
    stages = [_together(group, [1.0] * ranks, 1 / depth) for group in groups]
    return devices, stages, " × ".join(f"{kind} {ways}" for kind, ways in (("TP", ranks), ("PP", depth)) if ways > 1)


def _split(
    shape: ModelShape | None, devices: list[DeviceView], launch: Launch
) -> tuple[list[DeviceView], list[Stage], str]:
    """Spread a model as llama.cpp does: by the given proportions, else by memory."""
    parts = [part for part in launch.tensor_split if part > 0]
    if len(launch.tensor_split) == len(devices) and parts:
        devices = [device for device, part in zip(devices, launch.tensor_split, strict=True) if part > 0]
    elif len(parts) != len(devices):
        sizes = [float(device.memory_total_bytes or 0) for device in devices]
        parts = sizes if all(sizes) else [1.0] * len(devices)
    if len(devices) == 1 or launch.split_mode == "none":
        # Under "none" the other cards may still hold an idle context, so take the fullest.
        device = max(devices, key=lambda device: device.memory_used_bytes or 0)
        return [device], [_together([device], [1.0], 1.0)], ""
    if launch.split_mode in ("row", "tensor"):
        return devices, [_together(devices, parts, 1.0)], f"{launch.split_mode} split over {len(devices)}"
    if launch.split_mode is None and not launch.tensor_split and not (shape and shape.gguf):
        raise NoCeiling(f"layout over {len(devices)} GPUs unknown: give one --gpu and their total --bandwidth")
    stages = [_together([device], [1.0], part / sum(parts)) for device, part in zip(devices, parts, strict=True)]
    return devices, stages, f"layer split over {len(devices)}"


def _offload(
    shape: ModelShape | None, hardware: HardwareView, launch: Launch, gpus: list[DeviceView], gpu_share: float | None
) -> Offload | None:
    if all(gpu.memory_is_shared for gpu in gpus):
        return None
    if shape and launch.cpu_offload_bytes:
        streamed = min(launch.cpu_offload_bytes * len(gpus) / roofline.stored_weight_bytes(shape), 1.0)
        return Offload(min(map(_link_bytes_per_s, gpus)) * len(gpus), streamed_share=streamed)

    layers, expert_layers = _layers_in_ram(shape, launch)
    share = 0.0 if gpu_share is None or layers or expert_layers else min(max(1 - gpu_share, 0.0), 1.0)
    if not (layers or expert_layers or share):
        return None
    host = next((device for device in hardware.devices if device.kind == "cpu"), None)
    if host is None or not host.ceiling_bytes_per_s:
        raise NoCeiling("partly in RAM of unknown speed: run phasetop ceiling --measure")
    return Offload(host.ceiling_bytes_per_s, layers, launch.gpu_layers == 0, expert_layers, share)


def _layers_in_ram(shape: ModelShape | None, launch: Launch) -> tuple[int, int]:
    """The whole layers, and those of which only the experts are."""
    if not (shape and shape.kv_known):  # a shape from a name alone has no real layers to count
        if launch.cpu_moe_layers:
            raise NoCeiling("part of the model is in RAM: give its file with --model")
        return 0, 0
    layers = 0
    if launch.gpu_layers is not None and launch.gpu_layers >= 0:
        # The head counts as a layer, and is the first to go to the GPU.
        layers = min(max(len(shape.layers) + 1 - launch.gpu_layers, 0), len(shape.layers))
    return layers, min(launch.cpu_moe_layers or 0, len(shape.layers)) if shape.experts else 0


def _link_bytes_per_s(gpu: DeviceView) -> float:
    link = gpu.link_under_load
    seen = PCIE_LANE_BYTES_PER_S.get(link.generation, 0.0) * link.width if link else 0.0
    return seen or FASTEST_LINK_BYTES_PER_S


def _offload_note(offload: Offload) -> str:
    if offload.streamed_share:
        return (
            f"{offload.streamed_share:.0%} of the weights cross PCIe each step, at {offload.bytes_per_s / 1e9:.0f} GB/s"
        )
    if offload.share:
        return f"about {offload.share:.0%} of the model is read from RAM"
    if offload.expert_layers > offload.layers:
        return f"the experts of {offload.expert_layers} layers are read from RAM"
    return f"{offload.layers} of the layers are read from RAM"
