"""What the server's own process says about how it was started."""

from msgspec import Struct


class Launch(Struct, frozen=True):
    """Settings read from an allow-list of flags. None means that the flag was not given, so the default applies."""

    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    data_parallel: int | None = None
    split_mode: str | None = None  # how one model is spread over GPUs: "none", "layer", "row" or "tensor"
    tensor_split: tuple[float, ...] = ()  # each GPU's proportion of the model
    gpu_layers: int | None = None  # None also for "auto" and "all"
    cpu_moe_layers: int | None = None  # layers whose routed experts stay in RAM; may exceed the layer count
    cpu_offload_bytes: int | None = None  # per GPU: weights kept in RAM and streamed over PCIe on every step
    quantisation: str | None = None
    key_type: str | None = None  # KV cache precision in the engine's spelling: "q8_0", "fp8", "fp8_e4m3"
    value_type: str | None = None
    threads: int | None = None
    slots: int | None = None
    least_default_slots: int | None = None  # the fewest that the engine chooses by itself
    shared_kv_pool: bool | None = None
    sleeps_when_idle: bool = False
    eager: bool = False  # decode runs without CUDA graphs
    speculative: bool = False
    prefix_caching: bool | None = None
    step_tokens: int | None = None  # the most tokens, prompts included, that one step may take
    kv_in_ram: bool = False  # the KV cache is kept off the GPU
    unified_memory: bool = False  # CUDA may page the GPU's allocations out to RAM
    lazy_weights: bool = False  # some weights are read from disk as they are needed, by design
    backend: str | None = None  # in lower case, where a device is named by it: "vulkan", "cuda"
    rocm_aiter: bool | None = None  # AMD's tuned kernels; None where the engine has no such switch
    keep_alive_s: float | None = None  # how long an idle model stays loaded, unless a request says; below 0, for ever
    loaded_models_limit: int | None = None  # how many models may be loaded at once
    lora_slots: int | None = None  # how many LoRA adapters one batch may hold
    context_per_slot: int | None = None  # the most tokens that one request may take of a shared KV pool
    pool_tokens: int | None = None  # the size that was asked for the KV pool of all slots together
    # Each flag that bears on speed, with its value. Never a path or a key.
    flags: tuple[str, ...] = ()
    read: bool = False  # the command line was seen, so a flag that is absent here was not given


class Runner(Struct, frozen=True):
    """A child process that serves one model for Ollama, llama-swap or llama.cpp's router."""

    port: int  # in the server's own network namespace
    pid: int
    model: str | None = None  # the id that requests use; None while it loads, or where it cannot be told


class ServerProcess(Struct, frozen=True):
    """The process on this machine that serves a target."""

    pids: tuple[int, ...]  # the server first, then its descendants
    folder: str | None  # its working directory, against which a relative model path is read
    launch: Launch
    port: int | None = None  # that it listens on in its own network namespace, which a container may publish as another
    runners: tuple[Runner, ...] = ()  # of every loaded model, watched or not
