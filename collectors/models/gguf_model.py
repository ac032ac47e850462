"""A model from GGUF keys and tensors, whether read from a file or listed by Ollama."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from phasetop.collectors.models.blueprint import Blueprint, Role, Weight, grouped_attention, latent_attention
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.files import shown
from phasetop.collectors.models.gguf_header import Header, Tensor, read_header
from phasetop.collectors.readings.model import Attention, Layer
from phasetop.collectors.readings.records import replace

# llama.cpp fixes these in code and often leaves them out of the file: every so-manyth layer is full attention.
FULL_LAYER_PERIOD = {
    "gemma2": 2, "gpt-oss": 2, "gptoss": 2, "gemma3": 6, "gemma3n": 5, "gemma4": 6,
    "cohere2": 4, "olmo2": 4, "olmo3": 4, "exaone4": 4, "llama4": 4, "afmoe": 4, "plamo3": 8,
}  # fmt: skip
DEFAULT_WINDOW = {"gemma2": 4096, "llama4": 8192}
FIRST_BORROWING_LAYER = {"gemma3n": 20}
# general.file_type, for the labels that differ from the commonest tensor type.
MIXTURE_LABELS = {
    11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M",
    10: "Q2_K", 21: "Q2_K_S", 22: "IQ3_XS", 27: "IQ3_M", 29: "IQ2_M",
}  # fmt: skip

_BLOCK = re.compile(r"blk\.(\d{1,6})\.(.*)", re.DOTALL)
_NOT_TEXT = ("v.", "a.", "mm.")
_LOOKUPS = ("token_embd.", "per_layer_token_embd.", "position_embd.")
_KV_HEADS = "attention.head_count_kv"
_KV_PROJECTIONS = ("attn_k.", "attn_qkv.", "attn_kv_a_mqa.", "attn_q.")


def read_gguf(path: Path) -> Blueprint:
    header = read_header(path)
    name = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", path.name)
    if name.startswith("sha256-"):  # one of Ollama's blobs
        name = Fields(header.values, "").text("general.name") or name[:19]
    model = from_header(header, name, "GGUF header", shown(path))
    return model if header.complete else model.noting("the file is cut off; sizes are as its header lists them")


def from_header(header: Header, name: str, source: str, origin: str) -> Blueprint:
    general = Fields(header.values, origin)
    architecture = general.text("general.architecture")
    prefix = f"{architecture}."
    keys = Fields({key.removeprefix(prefix): value for key, value in header.values.items()}, origin)
    count = keys.layer_count("block_count") - keys.size("nextn_predict_layers")
    if count <= 0 or not header.tensors:
        raise keys.error("lists no layers of weights")

    tied = not any(tensor.name == "output.weight" for tensor in header.tensors)
    weights = []
    parts: list[dict[str, Tensor]] = [{} for _ in range(count)]
    types: Counter[str] = Counter()
    for tensor in header.tensors:
        block = _BLOCK.fullmatch(tensor.name)
        layer = int(block[1]) if block else 0
        if layer >= count or tensor.name.startswith((*_NOT_TEXT, "mtp.")):
            continue
        if block:
            parts[layer][block[2]] = tensor
        parameters = math.prod(tensor.dimensions)
        if parameters > 1 << 48:
            raise keys.error("lists a tensor of impossible size")
        weights.append(Weight(tensor.name, _role(tensor, tied), layer, parameters, tensor.size_bytes))
        types[tensor.type_name] += parameters
    if not parts[-1]:
        raise keys.error(f"lists weights for only {sum(map(bool, parts))} of its {count} layers")

    commonest = types.most_common(1)[0][0]
    label = commonest if commonest == "MXFP4" else MIXTURE_LABELS.get(general.size("general.file_type"), commonest)
    model = Blueprint(
        name=name,
        source=source,
        weights=tuple(weights),
        layers=tuple(_layers(keys, architecture, parts)),
        experts=keys.size("expert_count"),
        experts_per_token=keys.size("expert_used_count"),
        precision="16-bit" if label in ("F16", "BF16") else label,
        gguf=True,
        max_context_tokens=keys.size("context_length") or None,
    )
    if keys.size("attention.indexer.top_k"):
        model = model.noting("sparse attention: KV reads are approximate")
    return model


def _role(tensor: Tensor, tied: bool) -> Role:
    if tensor.name == ("token_embd.weight" if tied else "output.weight"):
        return Role.HEAD
    if tensor.name.startswith(_LOOKUPS):
        return Role.LOOKUP
    if "_exps" in tensor.name or re.search(r"\.ffn_(gate|up|down)\.\d+\.", tensor.name):  # early Mixtral files
        return Role.EXPERT
    if len(tensor.dimensions) < 2 or "ffn_gate_inp" in tensor.name or "conv" in tensor.name:
        return Role.PRECISE
    return Role.DENSE


def _layers(keys: Fields, architecture: str, parts: list[dict[str, Tensor]]) -> Iterator[Layer]:
    """The tensors say what kind each layer is, where they can: Ollama sends the per-layer keys as null."""
    projecting = [any(name.startswith(_KV_PROJECTIONS) for name in tensors) for tensors in parts]
    usual_names = any(projecting)
    for index, tensors in enumerate(parts):
        without_kv = bool(keys.items(_KV_HEADS)) and not keys.size(_KV_HEADS, layer=index)
        state = _state_elements(keys, index, tensors)
        if state:
            # Both side by side is rare. A gated delta net has an attn_qkv too, but no attn_output.
            attends = "attn_output.weight" in tensors and "ssm_out.weight" in tensors
        else:
            attends = projecting[index] if usual_names else keys.size("attention.head_count", layer=index) > 0
        attention = _attention(keys, architecture, index, parts) if attends and not without_kv else None
        yield Layer(attention=attention, state_elements=state)


def _state_elements(keys: Fields, index: int, tensors: dict[str, Tensor]) -> int:
    if any(name.startswith("time_mix") for name in tensors):
        return keys.size("wkv.head_size") * keys.size("embedding_length")
    recurrent = (
        any(name.startswith("ssm_") for name in tensors)
        or keys.size("attention.recurrent_layers", layer=index)
        or (index + 1) % (keys.size("full_attention_interval") or 1)
    )
    if not recurrent:
        return 0
    square = keys.size("attention.head_count", layer=index) * keys.size("kda.head_dim") ** 2
    return square or keys.size("ssm.state_size") * keys.size("ssm.inner_size")


def _attention(keys: Fields, architecture: str, index: int, parts: list[dict[str, Tensor]]) -> Attention:
    window = _window(keys, architecture, index, parts)
    heads = keys.size("attention.head_count", layer=index)
    variant = "_swa" if window else ""
    key_size = keys.size(f"attention.key_length{variant}", "attention.key_length")
    if not heads and key_size:
        heads = _outputs(parts[index], "attn_q.weight") // key_size
    heads = heads or keys.required("attention.head_count", layer=index)
    key_size = key_size or keys.required("embedding_length") // heads
    value_size = keys.size(f"attention.value_length{variant}", "attention.value_length") or key_size

    if keys.size("attention.key_length_mla"):
        rank = keys.required("attention.kv_lora_rank")
        sizes = keys.size("attention.key_length_mla"), keys.size("attention.value_length_mla")
        attention = latent_attention(heads, rank, max(key_size - rank, 0), *sizes)
        if top_k := keys.size("attention.indexer.top_k"):
            return replace(attention, window=top_k, index_bytes=2 * keys.size("attention.indexer.key_length"))
        return attention

    kv_heads = keys.size(_KV_HEADS, layer=index)
    if not kv_heads and key_size:
        kv_heads = _outputs(parts[index], "attn_k.weight") // key_size
    borrowed = keys.size("attention.shared_kv_layers")
    first_borrowing = len(parts) - borrowed if borrowed else FIRST_BORROWING_LAYER.get(architecture, len(parts))
    return replace(
        grouped_attention(heads, kv_heads or heads, key_size, value_size),
        window=window,
        chunked=bool(window) and architecture == "llama4",
        borrowed=index >= first_borrowing,
    )


def _window(keys: Fields, architecture: str, index: int, parts: list[dict[str, Tensor]]) -> int | None:
    window = keys.size("attention.sliding_window", "attention.chunk_size")
    if not keys.has("attention.sliding_window"):
        window = window or DEFAULT_WINDOW.get(architecture, 0)
    if not window:
        return None
    if keys.items("attention.sliding_window_pattern"):
        return window if keys.size("attention.sliding_window_pattern", layer=index) else None
    norm, window_key_size = parts[index].get("attn_q_norm.weight"), keys.size("attention.key_length_swa")
    if norm and window_key_size not in (0, keys.size("attention.key_length")):
        return window if norm.dimensions == (window_key_size,) else None
    # With no pattern at all, llama.cpp ignores the window and attends to everything.
    period = keys.size("attention.sliding_window_pattern") or FULL_LAYER_PERIOD.get(architecture, 1)
    return window if (index + 1) % period else None


def _outputs(tensors: dict[str, Tensor], name: str) -> int:
    return tensors[name].dimensions[-1] if name in tensors and tensors[name].dimensions else 0
