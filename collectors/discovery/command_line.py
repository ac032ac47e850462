"""What an engine's command line says. Only the flags in these tables are read, so a key in it goes nowhere."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.process import Launch

_GIB = 1 << 30
_ALL_LAYERS = 1_000_000


@dataclass(frozen=True, slots=True)
class Program:
    engine: str
    pattern: str  # matched at the start of the command, after its folder and any interpreter
    default_port: int | None
    port_flags: tuple[str, ...] = ("--port",)
    port_variable: str | None = None


PROGRAMS = (
    Program("llamacpp", r"llama-server\b", 8080, port_variable="LLAMA_ARG_PORT"),
    Program("llama-swap", r"llama-swap\b", 8080, ("--listen", "-listen")),
    Program("ollama-runner", r"ollama(\.exe)? runner\b|ollama_llama_server\b", None),
    Program("ollama", r"ollama(\.exe)? (serve|start)\b", 11434, port_variable="OLLAMA_HOST"),
    Program("vllm", r"vllm(-rs)? serve\b|vllm\.entrypoints\.(openai\.api_server|cli\.main serve)\b", 8000),
    Program("vllm", r"aphrodite run\b|aphrodite\.(endpoints|entrypoints)\.openai\.api_server\b", 2242),
    Program("sglang", r"sglang serve\b|sglang\.launch_server\b", 30000),
    Program("tgi", r"text-generation-launcher\b", 3000, ("--port", "-p"), "PORT"),
    Program("trtllm", r"trtllm-serve\b", 8000),
    Program("lmdeploy", r"lmdeploy serve api_server\b", 23333, ("--server-port",)),
    Program("openai", r"mlx_lm[. ]server\b", 8080),
    Program("openai", r"koboldcpp", 5001),
    Program("openai", r"transformers serve\b", 8000),
)
_PATTERNS = [(re.compile(program.pattern), program) for program in PROGRAMS]
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*(\.exe)?$", re.IGNORECASE)


def program_of(argv: Sequence[str]) -> Program | None:
    words = [re.split(r"[/\\]", word)[-1] for word in argv[:6]]
    if words and _INTERPRETER.match(words[0]):
        words = words[1:]
        while words and words[0].startswith("-"):
            words = words[1:]
    command = " ".join(words)
    return next((program for pattern, program in _PATTERNS if pattern.match(command)), None)


class Flags:
    """The last value of each flag, in any of its spellings."""

    def __init__(self, argv: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment or {}
        self._given: list[tuple[str, str]] = []
        for word, following in zip(argv, [*argv[1:], ""], strict=False):
            if word.startswith("-"):
                name, equals, value = word.partition("=")
                self._given.append((name.replace("_", "-"), value if equals else following))

    def value(self, *names: str) -> str | None:
        """Names in capitals are environment variables, which any flag beats."""
        given = (value for name, value in reversed(self._given) if name in names)
        inherited = (self._environment[name] for name in names if name in self._environment)
        return next(given, next(inherited, None))


def _whole(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _decimal(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d*)?", text) else None


def _name(text: str) -> str | None:
    return plain_text(text, 40) or None


def _gibibytes(text: str) -> int | None:
    return int((_decimal(text) or 0) * _GIB) or None


def _proportions(text: str) -> tuple[float, ...]:
    return tuple(_decimal(part) or 0.0 for part in re.split(r"[,/]", text)[:64])


def _given(_: str) -> bool:
    return True


def _denied(_: str) -> bool:
    return False


def _is_on(text: str) -> bool:
    return text.lower() in ("1", "true", "on")


def _backend(text: str) -> str | None:
    device = re.match(r"([A-Za-z]{3,12})\d", text)
    return device[1].lower() if device else None


_Rule = tuple[str, Callable[[str], object], str]  # a field of Launch, how to read the value, and the spellings
_RULES: dict[str, tuple[_Rule, ...]] = {
    "llamacpp": (
        ("split_mode", _name, "-sm --split-mode LLAMA_ARG_SPLIT_MODE"),
        ("tensor_split", _proportions, "-ts --tensor-split LLAMA_ARG_TENSOR_SPLIT"),
        ("gpu_layers", _whole, "-ngl --gpu-layers --n-gpu-layers LLAMA_ARG_N_GPU_LAYERS"),
        ("gpu_layers", lambda text: 0 if text == "none" else None, "-dev --device LLAMA_ARG_DEVICE"),
        ("cpu_moe_layers", _whole, "-ncmoe --n-cpu-moe LLAMA_ARG_N_CPU_MOE"),
        ("cpu_moe_layers", lambda _: _ALL_LAYERS, "-cmoe --cpu-moe"),
        ("key_type", _name, "-ctk --cache-type-k LLAMA_ARG_CACHE_TYPE_K"),
        ("value_type", _name, "-ctv --cache-type-v LLAMA_ARG_CACHE_TYPE_V"),
        ("threads", _whole, "-t --threads LLAMA_ARG_THREADS"),
        ("slots", _whole, "-np --parallel LLAMA_ARG_N_PARALLEL"),
        ("shared_kv_pool", lambda _: True, "-kvu --kv-unified"),
        ("shared_kv_pool", lambda _: False, "-no-kvu --no-kv-unified"),
        ("sleeps_when_idle", lambda text: bool(_whole(text)), "--sleep-idle-seconds"),
        ("speculative", _given, "-md --model-draft --spec-draft-model"),
        ("speculative", lambda text: text != "none" or None, "--spec-type"),
        ("prefix_caching", _denied, "--no-cache-prompt"),
        ("step_tokens", _whole, "-b --batch-size LLAMA_ARG_BATCH"),
        ("kv_in_ram", _given, "-nkvo --no-kv-offload"),
        ("unified_memory", _given, "GGML_CUDA_ENABLE_UNIFIED_MEMORY"),
        ("lazy_weights", lambda text: text != "off", "-lzm --lazy-mode"),
        ("backend", _backend, "-dev --device LLAMA_ARG_DEVICE"),
    ),
    "vllm": (
        ("tensor_parallel", _whole, "-tp --tensor-parallel-size"),
        ("pipeline_parallel", _whole, "-pp --pipeline-parallel-size"),
        ("data_parallel", _whole, "-dp --data-parallel-size"),
        ("cpu_offload_bytes", _gibibytes, "--cpu-offload-gb"),
        ("quantisation", _name, "-q --quantization"),
        ("key_type", _name, "--kv-cache-dtype"),
        ("value_type", _name, "--kv-cache-dtype"),
        ("slots", _whole, "--max-num-seqs"),
        ("eager", _given, "--enforce-eager"),
        ("speculative", _given, "-sc --speculative-config --speculative-model"),
        ("prefix_caching", _denied, "--no-enable-prefix-caching"),
        ("step_tokens", _whole, "--max-num-batched-tokens"),
        ("rocm_aiter", _is_on, "VLLM_ROCM_USE_AITER"),
    ),
    "sglang": (
        ("tensor_parallel", _whole, "--tp --tp-size --tensor-parallel-size"),
        ("pipeline_parallel", _whole, "--pp --pp-size --pipeline-parallel-size"),
        ("data_parallel", _whole, "--dp --dp-size --data-parallel-size"),
        ("cpu_offload_bytes", _gibibytes, "--cpu-offload-gb"),
        ("quantisation", _name, "--quantization"),
        ("key_type", _name, "--kv-cache-dtype"),
        ("value_type", _name, "--kv-cache-dtype"),
        ("slots", _whole, "--max-running-requests"),
        ("eager", _given, "--disable-decode-cuda-graph --disable-cuda-graph"),
        ("speculative", _given, "--speculative-algorithm"),
        ("prefix_caching", _denied, "--disable-radix-cache"),
        ("step_tokens", _whole, "--chunked-prefill-size"),
    ),
    "tgi": (
        ("tensor_parallel", _whole, "--num-shard NUM_SHARD"),
        ("quantisation", _name, "--quantize QUANTIZE"),
    ),
    "trtllm": (
        ("tensor_parallel", _whole, "--tp-size --tensor-parallel-size"),
        ("pipeline_parallel", _whole, "--pp-size --pipeline-parallel-size"),
        ("slots", _whole, "--max-batch-size"),
    ),
    "lmdeploy": (
        ("tensor_parallel", _whole, "--tp"),
        ("slots", _whole, "--max-batch-size"),
        ("eager", _given, "--eager-mode"),
        ("speculative", _given, "--speculative-algorithm"),
    ),
    "ollama-runner": (
        ("key_type", _name, "--kv-cache-type OLLAMA_KV_CACHE_TYPE"),
        ("value_type", _name, "--kv-cache-type OLLAMA_KV_CACHE_TYPE"),
        ("slots", _whole, "--parallel OLLAMA_NUM_PARALLEL"),
        ("threads", _whole, "--threads"),
    ),
}


def read_launch(engine: str, argv: Sequence[str], environment: Mapping[str, str] | None = None) -> Launch:
    flags = Flags(argv, environment)
    found: dict[str, Any] = {}
    for name, read, spellings in _RULES.get(engine, ()):
        if (text := flags.value(*spellings.split())) is not None and (value := read(text)) is not None:
            found[name] = value
    if engine == "llamacpp" and argv:  # the slots share a pool unless their number is given
        found.setdefault("shared_kv_pool", "slots" not in found)
        found = {"key_type": "f16", "value_type": "f16"} | found
    if engine == "vllm" and environment:  # it is off unless it is asked for
        found.setdefault("rocm_aiter", False)
    return Launch(**found)


def merged_launch(told: Launch | None, seen: Launch | None) -> Launch:
    """What the server says of itself, completed from its command line."""
    if told is None or seen is None:
        return told or seen or Launch()
    unknown = [each.name for each in fields(Launch) if getattr(told, each.name) is each.default]
    return replace(told, **{name: getattr(seen, name) for name in unknown})
