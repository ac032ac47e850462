"""A model that is not where it should be: wholly or partly off the GPU."""

from dataclasses import replace

from phasetop.collectors.readings.model import ModelShape
from phasetop.monitor.diagnosis.context import CLEAR, NO_HARDWARE, Outcome, RuleContext, gain
from phasetop.monitor.diagnosis.what_if import healthy_tokens_per_s
from phasetop.monitor.formats.numbers import GIB, count, gibibytes, number, percent
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.snapshot.hardware import DeviceView, HardwareView, Severity
from phasetop.monitor.snapshot.phrases import describe_devices

_LEAST_OFFLOAD = 0.02
_IDLE_GPU = 0.1
_CPU_AT_WORK_CORES = 0.6
_FULL_VRAM = 0.95


def _model_bytes(case: RuleContext) -> float | None:
    """What must be in the GPU's memory. The input embedding may stay in RAM at no cost."""
    shape, info = case.snapshot.shape, case.snapshot.info
    if shape and not shape.rough and not shape.precision_assumed:
        return roofline.stored_weight_bytes(shape) - shape.lookup_bytes
    return info.weight_bytes or info.memory_bytes if info else None


def _held_bytes(gpus: list[DeviceView]) -> float | None:
    """By the server, or at most so much where the driver tells only the total."""
    sizes = [gpu.memory_used_bytes if gpu.server_memory_bytes is None else gpu.server_memory_bytes for gpu in gpus]
    return None if None in sizes or any(gpu.memory_is_shared for gpu in gpus) else sum(filter(None, sizes))


def gpu_unused(case: RuleContext) -> Outcome:
    info, hardware = case.snapshot.info, case.snapshot.hardware
    # A laptop's display chip is no place for a model.
    gpus = [gpu for gpu in case.all_gpus if not gpu.memory_is_shared or gpu.ceiling_bytes_per_s]
    if not gpus or hardware.problems:
        return NO_HARDWARE if case.active and (case.host is None or hardware.problems) else None
    claimed = info.memory_bytes * info.gpu_share if info and info.memory_bytes and info.gpu_share is not None else None
    model, held = _model_bytes(case), _held_bytes(case.gpus or gpus)
    wrong_claim = claimed is not None and claimed >= GIB and held is not None and held < claimed / 4
    cpu_works = case.active and (case.server_cores or 0.0) >= _CPU_AT_WORK_CORES
    nearly_empty = held is not None and model is not None and held < model / 4
    idle = all((gpu.mean_busy_share or 0.0) < _IDLE_GPU for gpu in case.gpus)
    absent = case.on_cpu or case.launch.gpu_layers == 0 or (bool(case.gpus) and nearly_empty and idle)
    if not (wrong_claim or claimed == 0 or (absent and cpu_works)):
        return CLEAR if case.active else None

    best = max(gpus, key=lambda gpu: gpu.memory_total_bytes or 0)
    fits = model is None or best.memory_total_bytes is None or best.memory_total_bytes >= model
    speed = case.step_tokens_per_s
    expected = healthy_tokens_per_s(case, HardwareView((replace(best, serving=True),))) if fits else None
    harmful = wrong_claim or (case.active and fits and not (speed and expected and expected < 1.3 * speed))
    return case.finding(
        "gpu_unused.by_flag" if case.launch.gpu_layers == 0 else "gpu_unused",
        "warning" if harmful else "info",
        "GPU not in use: the model runs on the CPU" + (f" at {number(speed)} tok/s" if speed else ""),
        (
            f"The engine says that {gibibytes(claimed)} GiB of the model is on the GPU."
            if claimed is not None
            else None,
            f"{describe_devices(tuple(gpus))} holds {gibibytes(held)} GiB"
            + (f"; the model needs {gibibytes(model)} GiB." if model else ".")
            if held is not None and (case.gpus or wrong_claim)
            else f"The server holds no memory on {describe_devices(tuple(gpus))}.",
            f"The server keeps {number(case.server_cores)} CPU cores busy." if cpu_works else None,
            None if fits else "The model is larger than the GPU's memory, so only a part could move.",
        ),
        cost="every token reads the weights from RAM, which is several times slower",
        gain=gain("on the GPU", speed, expected) if speed and expected else None,
    )


def _offloaded(case: RuleContext) -> tuple[float, str, str] | None:
    """The share of the model in RAM, how that is known, and the advice that fits."""
    launch, shape, info = case.launch, case.snapshot.shape, case.snapshot.info
    if info and info.gpu_share is not None:
        sizes = f" of its {gibibytes(info.memory_bytes)} GiB" if info.memory_bytes else ""
        return 1 - info.gpu_share, f"The engine has {percent(info.gpu_share)}{sizes} on the GPU.", "cpu_offload"
    model, held = _model_bytes(case), _held_bytes(case.gpus) if case.gpus else None
    if streamed := launch.cpu_offload_bytes:
        weights = roofline.stored_weight_bytes(shape) if shape else None
        share = min(streamed * max(len(case.gpus), 1) / weights, 1.0) if weights else 1.0
        return share, f"{gibibytes(streamed)} GiB of weights cross PCIe on every step.", "cpu_offload.by_flag"
    if not case.gpus:
        return None
    if shape and shape.kv_known and launch.gpu_layers and launch.gpu_layers <= len(shape.layers):
        layers = len(shape.layers) + 1 - launch.gpu_layers
        share = _layers_share(shape, layers)
        return share, f"{layers} of the {len(shape.layers)} layers are set to stay in RAM.", "cpu_offload.by_flag"
    # An engine that fits the model by itself says nothing, so its memory and its busy cores must.
    if model and held and held < 0.85 * model and (case.server_cores or 0.0) >= 1.8 and not launch.cpu_moe_layers:
        how = f"The GPU holds {gibibytes(held)} GiB of a {gibibytes(model)} GiB model."
        return 1 - held / model, how, "cpu_offload"
    return 0.0, "", ""


def _layers_share(shape: ModelShape, layers: int) -> float:
    in_ram = sum(layer.dense_bytes + layer.expert_bytes for layer in shape.layers[:layers])
    return in_ram / roofline.stored_weight_bytes(shape)


def cpu_offload(case: RuleContext) -> Outcome:
    found = None if case.on_cpu and not (case.snapshot.info and case.snapshot.info.gpu_share) else _offloaded(case)
    if found is None:
        return NO_HARDWARE if case.active and not case.on_cpu else None
    share, how, advice = found
    info = case.snapshot.info
    if info and info.gpu_share == 0:
        return None
    if share < _LEAST_OFFLOAD:
        return _deliberate_offload(case) if case.active else None
    speed, expected = case.step_tokens_per_s, healthy_tokens_per_s(case)
    unified = bool(case.gpus) and all(gpu.memory_is_shared for gpu in case.gpus)
    # A server that reports no activity cannot be seen to be idle, and RAM is always the slower place.
    in_use = case.active or case.has_no_metrics
    harmful = speed < 0.8 * expected if speed and expected else in_use and share >= 0.05 and not unified
    severity: Severity = "warning" if harmful else "info"
    known = share < 1.0
    context = info.context_limit if info else None
    return case.finding(
        advice,
        severity,
        f"CPU offload: {percent(share) if known else 'part'} of the model is in RAM"
        + (f", {number(speed)} tok/s" if speed else ""),
        (
            how,
            f"Its context is {count(context)} tokens, and that KV cache takes GPU memory first."
            if context and advice == "cpu_offload"
            else None,
            f"The server keeps {number(case.server_cores)} CPU cores busy."
            if (case.server_cores or 0) >= 1.8
            else None,
            case.speed_evidence(),
        ),
        cost=f"decode is about {number(expected / speed)}× slower"
        if speed and expected and harmful
        else "every token waits for the part in RAM",
        gain=gain("all layers on the GPU", speed, expected) if speed and expected else None,
        context=max((context or 8192) // 2, 2048),
    )


def _deliberate_offload(case: RuleContext) -> Outcome:
    shape, launch = case.snapshot.shape, case.launch
    experts = bool(launch.cpu_moe_layers) and (shape is None or bool(shape.experts))
    if not (experts or launch.kv_in_ram) or not case.gpus:
        return CLEAR
    speed, expected = case.step_tokens_per_s, healthy_tokens_per_s(case)
    slow = bool(speed and expected and speed < 0.6 * expected)
    return case.finding(
        "cpu_offload.experts" if experts else "cpu_offload.kv",
        "warning" if slow and not experts else "info",
        f"CPU offload: {'experts are' if experts else 'the KV cache is'} kept in RAM, as asked",
        ("The server's flags say so.", case.speed_evidence()),
        gain=gain("all on the GPU, if it fitted", speed, expected) if speed and expected else None,
    )


def vram_spill(case: RuleContext) -> Outcome:
    gpus = [gpu for gpu in case.gpus if not gpu.memory_is_shared]
    if not gpus:
        return NO_HARDWARE if case.host is None and not case.gpus else None
    for gpu in gpus:
        used, total = gpu.memory_used_bytes or 0, gpu.memory_total_bytes
        full = total is not None and used >= _FULL_VRAM * total
        spilled = (gpu.spilled_bytes or 0) >= GIB
        # Prefill also leaves the memory controller nearly idle.
        decoding = case.timed and (case.now.prefill_share or 0.0) < 0.3
        busy, memory_busy = gpu.mean_busy_share or 0.0, gpu.memory_busy_share
        starved = full and decoding and busy >= 0.9 and memory_busy is not None and memory_busy <= 0.08
        if case.is_at_healthy_speed or not (
            spilled or starved or (full and case.launch.unified_memory and case.is_slow)
        ):
            continue
        where = f"{gibibytes(gpu.spilled_bytes)} GiB" if spilled else "part of the model"
        context = case.snapshot.info.context_limit if case.snapshot.info else None
        return case.finding(
            "vram_spill",
            "warning" if case.is_slow else "info",
            f"VRAM spills: the driver moved {where} to system RAM",
            (
                f"{gibibytes(used)} of {gibibytes(total)} GiB of VRAM are in use.",
                f"The GPU is {percent(busy)} busy, and its own memory only {percent(memory_busy)}."
                if starved
                else None,
                "Unified memory is switched on, which lets it." if case.launch.unified_memory else None,
                case.speed_evidence(),
            ),
            cost="the spilled part crosses PCIe on every step",
            gain=case.gain_to_healthy("all in VRAM"),
            context=max((context or 8192) // 2, 2048),
        )
    return CLEAR
