"""The table of servers. A new kind of server is its adapter's file, its advice, and one row here."""

from collections.abc import Mapping

from msgspec import Struct, field

from phasetop.collectors.discovery import engine_flags
from phasetop.collectors.discovery.flags import Setting, name, switch
from phasetop.collectors.readings.engine import ServerInfo
from phasetop.collectors.readings.records import replace


class Kind(Struct, frozen=True, eq=False):
    """One kind of server. Several flags or names in one string are apart by spaces; capitals mean the environment."""

    name: str  # `ServerInfo.flavour`, where it differs from `engine`
    title: str  # as its makers write it
    engine: str = "openai"  # the JSON's `engine`, and a value of --engine
    adapter: str = "openai:OpenAi"  # module:class, in collectors/engines
    dialect: str = "Dialect"  # a class in collectors/completions/dialects.py

    # How its replies give it away.
    owners: str = ""  # `owned_by` in its model list
    sign: tuple[str, str] | None = None  # a harmless JSON route, and a key that only this kind's reply has
    metric_prefixes: str = ""

    # How its process is found.
    commands: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # how it starts, and its default ports
    marker: str | None = None  # a file beside its script, where the command alone says too little
    port_from: str = "--port"
    host_from: str = "--host"
    model_from: str = "--model"
    listens_at_once: bool = True  # else it may open other sockets long before its API's
    other_ports: tuple[int, ...] | None = None  # of an app whose API can be off: those that are never the API's
    starts_runners: bool = False

    # How its settings are read.
    settings: tuple[Setting, ...] = ()
    config_from: str = ""  # the flag that names a YAML or JSON file of further flags
    config_files: tuple[str, ...] = ()  # read without being named; a later one wins
    defaults: Mapping[str, object] = field(default_factory=dict)  # of `Launch`, where the command line was read
    environment_defaults: Mapping[str, object] = field(default_factory=dict)  # and where the environment was
    shares_kv_unless_slots_given: bool = False

    @property
    def flavour(self) -> str | None:
        return None if self.name == self.engine else self.name


GENERIC = Kind("openai", "OpenAI API")
_VLLM = Kind(
    "vllm",
    "vLLM",
    "vllm",
    "vllm:Vllm",
    "VllmDialect",
    owners="vllm vllm-frontend-rs",
    metric_prefixes="vllm ray_vllm",
    commands={r"vllm(-rs)? serve\b|vllm\.entrypoints\.(openai\.api_server|cli\.main serve)\b": (8000,)},
    listens_at_once=False,
    settings=engine_flags.VLLM,
    config_from="--config",
    defaults={"least_default_slots": 128},
    environment_defaults={"rocm_aiter": False},
)

KINDS = (
    _VLLM,
    replace(
        _VLLM,
        name="aphrodite",
        title="Aphrodite",
        owners="aphrodite",
        metric_prefixes="aphrodite",
        commands={r"aphrodite run\b|aphrodite\.(endpoints|entrypoints)\.openai\.api_server\b": (2242,)},
    ),
    Kind("nim", "NIM", "vllm", "vllm:Vllm", "VllmDialect", owners="nim"),
    Kind(
        "sglang",
        "SGLang",
        "sglang",
        "sglang:Sglang",
        "VllmDialect",
        owners="sglang",
        metric_prefixes="sglang",
        commands={r"sglang serve\b|sglang\.launch_server\b": (30000,)},
        listens_at_once=False,
        settings=engine_flags.SGLANG,
        config_from="--config",
    ),
    Kind(
        "llamacpp",
        "llama.cpp",
        "llamacpp",
        "llamacpp.adapter:LlamaCpp",
        "LlamaCppDialect",
        owners="llamacpp",
        sign=("/props", "default_generation_settings"),
        metric_prefixes="llamacpp",
        commands={r"llama-server\b": (8080, 9931), r"llama server?\b": (9931,)},
        port_from="--port LLAMA_ARG_PORT",
        host_from="--host LLAMA_ARG_HOST",
        model_from="-m --model LLAMA_ARG_MODEL",
        starts_runners=True,
        settings=engine_flags.LLAMACPP,
        config_files=("/etc/llama.cpp/config.ini", "$XDG_CONFIG_HOME/llama.cpp/config.ini"),
        defaults={"key_type": "f16", "value_type": "f16"},
        shares_kv_unless_slots_given=True,
    ),
    # Its command is llama.cpp's, so only the adapter can tell it, by its replies.
    Kind("ik_llama", "ik_llama.cpp", "llamacpp", "llamacpp.adapter:LlamaCpp", "LlamaCppDialect"),
    Kind(
        "llama-swap",
        "llama-swap",
        "llamacpp",
        "llama_swap:LlamaSwap",
        "LlamaSwapDialect",
        owners="llama-swap",
        sign=("/api/version", "build_date"),
        commands={r"llama-swap\b": (8080,)},
        port_from="--listen -listen",
        starts_runners=True,
    ),
    Kind(
        "ollama",
        "Ollama",
        "ollama",
        "ollama:Ollama",
        "OllamaDialect",
        sign=("/api/version", "version"),
        commands={r"ollama (serve|start)\b": (11434,)},
        port_from="OLLAMA_HOST",
        starts_runners=True,
        settings=engine_flags.OLLAMA,
        environment_defaults={"keep_alive_s": 300.0},
    ),
    Kind(
        "ollama-runner",
        "Ollama's runner",
        commands={r"ollama runner\b|ollama_llama_server\b": ()},
        settings=engine_flags.OLLAMA_RUNNER,
        environment_defaults={"slots": 1},
    ),
    Kind(
        "tgi",
        "TGI",
        "tgi",
        "tgi:Tgi",
        "TgiDialect",
        sign=("/info", "router"),
        metric_prefixes="tgi",
        commands={r"text-generation-launcher\b": (3000,)},
        port_from="--port -p PORT",
        host_from="--hostname",
        listens_at_once=False,
        settings=(
            Setting("--num-shard NUM_SHARD", "tensor_parallel"),
            Setting("--quantize QUANTIZE", "quantisation", name),
        ),
    ),
    Kind(
        "trtllm",
        "TensorRT-LLM",
        "trtllm",
        "trtllm:TrtLlm",
        owners="trtllm tensorrt_llm",
        metric_prefixes="trtllm",
        commands={r"trtllm-serve\b": (8000,)},
        listens_at_once=False,
        settings=(
            Setting("--tp-size --tensor-parallel-size", "tensor_parallel"),
            Setting("--pp-size --pipeline-parallel-size", "pipeline_parallel"),
            Setting("--max-batch-size", "slots"),
        ),
    ),
    Kind(
        "lmdeploy",
        "LMDeploy",
        "lmdeploy",
        "lmdeploy:LmDeploy",
        owners="lmdeploy",
        metric_prefixes="lmdeploy",
        commands={r"lmdeploy serve api_server\b": (23333,)},
        port_from="--server-port",
        host_from="--server-name",
        listens_at_once=False,
        settings=(
            Setting("--tp", "tensor_parallel"),
            Setting("--max-batch-size", "slots"),
            switch("--eager-mode", "eager"),
            Setting("--speculative-algorithm", "speculative", bool),
        ),
    ),
    Kind(
        "koboldcpp",
        "KoboldCpp",
        dialect="KoboldDialect",
        owners="koboldcpp",
        commands={r"koboldcpp": (5001,)},
        model_from="--model --model-param",
        settings=(
            Setting("--gpulayers", "gpu_layers"),
            Setting("--threads", "threads"),
            Setting("--contextsize"),
            Setting("--quantkv"),
            switch("--flashattention"),
        ),
        config_from="--config",
    ),
    Kind(
        "lmstudio",
        "LM Studio",
        adapter="openai_apps:LmStudio",
        dialect="LmStudioDialect",
        owners="organization_owner",
        commands={r"(?i:lm[ _-]studio|llmster)\b": (1234,)},
        other_ports=(41343, 52993, 16141, 39414, 22931),  # for its own command line and SDKs
    ),
    Kind(
        "tabbyapi",
        "TabbyAPI",
        adapter="openai_apps:TabbyApi",
        dialect="SwappingDialect",
        owners="tabbyapi",
        commands={r"(main|start)\.py\b": (5000,)},
        marker="common/tabby_config.py",
        config_from="--config",
        config_files=("config.yml",),
    ),
    Kind(
        "mlx-lm",
        "mlx-lm",
        adapter="openai_apps:MlxLm",
        dialect="MlxDialect",
        commands={r"mlx_lm[. ]server\b": (8080,)},
        settings=(
            Setting("--decode-concurrency", "slots"),
            Setting("--prefill-step-size", "step_tokens"),
            switch("--draft-model", "speculative"),
            Setting("--prompt-concurrency"),
            Setting("--prompt-cache-size"),
            Setting("--kv-bits"),
        ),
    ),
    Kind(
        "transformers",
        "Transformers",
        dialect="TransformersDialect",
        commands={r"transformers serve\b": (8000,)},
        model_from="--force-model",
        listens_at_once=False,
        settings=(
            switch("--continuous-batching"),
            switch("--compile"),
            Setting("--dtype"),
            Setting("--device"),
            Setting("--quantization"),
            Setting("--attn-implementation"),
        ),
    ),
    Kind(
        "llama-cpp-python",
        "llama-cpp-python",
        adapter="openai_apps:LlamaCppPython",
        dialect="SwappingDialect",
        owners="me",
        commands={r"llama_cpp\.server\b": (8000,)},
        port_from="--port PORT",
        host_from="--host HOST",
        model_from="--model MODEL",
        settings=(
            Setting("--n-gpu-layers", "gpu_layers"),
            Setting("--n-threads", "threads"),
            Setting("--n-batch", "step_tokens"),
            Setting("--n-ctx"),
            Setting("--flash-attn"),
        ),
        config_from="--config-file CONFIG_FILE",
        defaults={"slots": 1},
    ),
    GENERIC,
)

BY_NAME = {kind.name: kind for kind in KINDS}
ENGINE_NAMES = tuple(dict.fromkeys(kind.engine for kind in KINDS))
BY_METRIC_PREFIX = {prefix: kind for kind in KINDS for prefix in kind.metric_prefixes.split()}


def kind_of(info: ServerInfo | None) -> Kind:
    if info is None:
        return GENERIC
    return BY_NAME.get(info.flavour or info.engine, GENERIC)
