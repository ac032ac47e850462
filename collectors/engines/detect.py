"""Tells which engine a server runs, with requests that are harmless on all of them."""

import pkgutil
import re

from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady, require_service
from phasetop.collectors.transport.http import Endpoint
from phasetop.collectors.transport.json_fields import field, objects, words

Kind = tuple[str, str]  # its adapter, as module:class, and its title

# By --engine's names, and by the `owned_by` that each puts in its model list.
KINDS: dict[str, Kind] = {
    "vllm": ("vllm:Vllm", "vLLM"),
    "vllm-frontend-rs": ("vllm:Vllm", "vLLM"),
    "aphrodite": ("vllm:Vllm", "Aphrodite"),
    "nim": ("vllm:Vllm", "NIM"),
    "sglang": ("sglang:Sglang", "SGLang"),
    "llamacpp": ("llamacpp.adapter:LlamaCpp", "llama.cpp"),
    "llama-swap": ("llama_swap:LlamaSwap", "llama-swap"),
    "ollama": ("ollama:Ollama", "Ollama"),
    "tgi": ("tgi:Tgi", "TGI"),
    "trtllm": ("trtllm:TrtLlm", "TensorRT-LLM"),
    "tensorrt_llm": ("trtllm:TrtLlm", "TensorRT-LLM"),
    "lmdeploy": ("lmdeploy:LmDeploy", "LMDeploy"),
    "koboldcpp": ("openai:OpenAi", "KoboldCpp"),
    "tabbyapi": ("openai:OpenAi", "TabbyAPI"),
    "organization_owner": ("openai:OpenAi", "LM Studio"),
}
GENERIC: Kind = ("openai:OpenAi", "OpenAI API")

# A JSON route, a field that only one engine's reply has, and that engine. These come before any `/metrics`, which
# wakes an older llama-server and drains TensorRT-LLM's statistics.
_BY_FIELD = (
    ("/props", "default_generation_settings", "llamacpp"),
    ("/api/version", "version", "ollama"),
    ("/info", "router", "tgi"),
)
_METRICS_PATHS = ("/prometheus/metrics", "/metrics", "/v1/metrics")
_PREFIX = re.compile(r'^"?(?:# \w+ )?(vllm|aphrodite|sglang|llamacpp|tgi|trtllm|lmdeploy)[:_]', re.MULTILINE)
PATHS = frozenset({"/v1/models", "/v1/loads", *_METRICS_PATHS, *(path for path, _, _ in _BY_FIELD)})


def detect(connection: Connection, engine: str | None = None) -> Kind:
    """Raises NotReady or TransportError."""
    if engine is not None:
        return KINDS.get(engine, GENERIC)
    endpoint = connection.endpoint
    models = endpoint.get("/v1/models")
    if models.status == 503:
        require_service(models, endpoint)
    owner = (words(models.json(), "data", 0, "owned_by") or "").lower()
    if name := owner if owner in KINDS else _by_other_routes(endpoint):
        return KINDS[name]
    require_service(models, endpoint)
    if isinstance(field(models.json(), "data"), list):
        return GENERIC
    label = endpoint.address.label
    if "https" in models.text[:500].lower() and models.status == 400:
        raise NotReady("no_metrics", f"{label} expects HTTPS. Write https:// before it.")
    what = "serves a web page, not an" if models.text.lstrip().startswith("<") else "answers, but is not a known"
    raise NotReady("no_metrics", f"{label} {what} LLM server's API. Check the port and the path.")


def adapter_of(kind: Kind) -> type[Adapter]:
    """Only the adapter in use is imported: each import delays the first frame."""
    adapter: type[Adapter] = pkgutil.resolve_name(f"{__package__}.{kind[0]}")
    return adapter


def _by_other_routes(endpoint: Endpoint) -> str | None:
    for path, key, name in _BY_FIELD:
        if field(endpoint.get(path).json(), key) is not None:
            return name
    for path in _METRICS_PATHS:
        reply = endpoint.get(path)
        if reply.status != 200:
            continue
        if prefix := _PREFIX.search(reply.text):
            return prefix[1]
        if path == "/prometheus/metrics" and "e2e_request_latency_seconds" in reply.text:
            return "trtllm"  # its first metrics had no prefix
        if re.search(r"^num_requests_running\b", reply.text, re.MULTILINE):
            return "nim"
    return "sglang" if objects(endpoint.get("/v1/loads").json(), "loads") else None
