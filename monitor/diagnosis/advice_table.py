"""What to change, whatever the engine. A key is a finding's id, with a variant after a dot."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Advice:
    short: str
    fix: str
    since: tuple[int, ...] = ()  # the first version known to have these settings
    older: "Advice | None" = None  # for versions before that; with none, they get the common advice


MOVE_CHANGING_TEXT = (
    "In the client, move whatever changes between turns (a clock, a counter, a checksum) to the end of the prompt."
)
DRIVER_SPILL = (
    'On Windows with NVIDIA, set "Prefer No Sysmem Fallback" in the control panel. '
    "On Radeon with Vulkan, set RADV_PERFTEST=nogttspill."
)
STOP_THE_RIVAL = "Find the other program with top, and stop it or move it to other cores with taskset."
FEWER_BYTES = "Only fewer bytes for each token will help: a smaller quant or a mixture-of-experts model."

COMMON: Mapping[str, Advice] = {
    "hung": Advice("restart it", "Save the server's log and the output of dmesg, then restart it."),
    "gpu_unused": Advice(
        "check the build", "Install the engine's build for this GPU, and check that its container is given the device."
    ),
    "gpu_unused.by_flag": Advice("allow the GPU", "Remove the setting that keeps every layer on the CPU."),
    "gpu_shared": Advice(
        "stop or move it",
        "Stop the other program, or give it another GPU with CUDA_VISIBLE_DEVICES. Then load the model again.",
    ),
    "cpu_offload": Advice(
        "shrink the context", "Lower the context to {context}, or use a smaller quant, until it fits."
    ),
    "cpu_offload.by_flag": Advice(
        "keep it all on the GPU", "Remove the offload setting. Use a smaller quant if need be."
    ),
    "cpu_offload.experts": Advice("fine if it cannot fit", "Keep as few experts in RAM as the GPU's memory allows."),
    "cpu_offload.kv": Advice("put KV on the GPU", "Let the KV cache go on the GPU, with a smaller context if need be."),
    "vram_spill": Advice(
        "shrink the context", "Lower the context to {context}, or use a smaller quant. " + DRIVER_SPILL
    ),
    "paging": Advice("free some RAM", "Close other programs, or use a smaller quant or context."),
    "throttled.heat": Advice(
        "improve the cooling",
        "Clear the airflow and raise the fan speed. On NVIDIA, a lower limit (nvidia-smi -pl WATTS) gives a steadier "
        "clock. On a Mac, choose High Power mode.",
    ),
    "throttled.cap": Advice(
        "raise the power limit", "Plug in a laptop. On NVIDIA, raise the limit with nvidia-smi -pl WATTS."
    ),
    "throttled.supply": Advice("check the power supply", "Check the card's power cables and the supply's rating."),
    "clocks_stuck": Advice(
        "reset the clocks",
        "On NVIDIA, run nvidia-smi -rgc. On AMD, write auto to power_dpm_force_performance_level. "
        "On a DGX Spark, shut down and unplug the adapter from the mains for some minutes.",
    ),
    "thread_count": Advice("use {threads} threads", "Set the engine's compute threads to {threads}."),
    "cpu_contention": Advice("stop or move them", STOP_THE_RIVAL),
    "cpu_contention.threads": Advice("stop or move them", STOP_THE_RIVAL + " Or run on {threads} threads."),
    "reloading": Advice("match the clients", "Make every client ask for the same model settings."),
    "reloading.idle": Advice("keep it loaded", "Turn off the server's unloading of idle models."),
    "reloading.swap": Advice("keep both loaded", "Keep both models loaded if they fit, or use one for every task."),
    "slow_gpu_link": Advice(
        "split by layers", "Use one GPU if the model fits, or split it by layers, or move the card to a wider slot."
    ),
    "eager_mode": Advice(
        "turn them on", "Turn CUDA graphs on, unless they are off to avoid a crash or to save memory."
    ),
    "speculation_not_paying": Advice("draft less", "Draft fewer tokens, or turn speculation off, and compare."),
    "slow_kernels": Advice("try another build", "Try the engine's current build for this hardware, and compare."),
    "slow_kernels.kv": Advice("match the KV types", "Use one common type for both keys and values."),
    "slow_kernels.backend": Advice("use CUDA", "Use the engine's CUDA build."),
    "slow_kernels.aiter": Advice("turn it on", "Turn on AMD's AITER kernels."),
    "uneven_replicas": Advice(
        "route by load", "Have the router choose the least loaded replica. That costs some prefix cache hits."
    ),
    "uneven_replicas.slow": Advice(
        "check its GPU", "Compare that replica's GPU with the rest: clocks, heat, neighbours."
    ),
    "kv_exhausted": Advice(
        "enlarge the pool", "Give the KV pool more memory, or run at most {slots} requests at once."
    ),
    "cache_defeated": Advice("keep the start fixed", MOVE_CHANGING_TEXT),
    "cache_defeated.off": Advice("turn it on", "Turn the server's prefix cache on."),
    "queueing": Advice("allow {slots} at once", "Let the server run {slots} requests at once, or add a replica."),
    "prefill_stalls_decode": Advice("use smaller chunks", "Have the server read prompts in chunks of {chunk} tokens."),
    "prefill_bound": Advice(
        "send less, or reuse it",
        "Send shorter prompts, or put what they share first so that it is cached. "
        "Prefill needs arithmetic: a smaller quant will not speed it up, but a faster or second GPU will.",
    ),
    "hidden_thinking": Advice("turn it off", "Ask for less reasoning, or none, where the task does not need it."),
    "long_context": Advice("trim the history", "Shorten the history, or store the KV cache in 8 bits."),
    "slower_than_before": Advice(
        "see what changed",
        "Look at what was not checked, and at what changed on the machine. Try a restart.",
    ),
    "at_ceiling": Advice("try a smaller quant", FEWER_BYTES + " Speculation can also help."),
}
