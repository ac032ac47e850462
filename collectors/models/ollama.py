"""A model from Ollama's /api/show reply, which repeats the GGUF header without the sizes."""

import math
from collections.abc import Mapping

from phasetop.collectors.models.blueprint import Blueprint
from phasetop.collectors.models.fields import MAX_SIZE, Fields
from phasetop.collectors.models.formats import GGML_BITS
from phasetop.collectors.models.gguf_header import MAX_RANK, MAX_TENSORS, Header, Tensor
from phasetop.collectors.models.gguf_model import from_header
from phasetop.collectors.plain_text import plain_text

ORIGIN = "Ollama's description of the model"


def read_show(reply: Mapping[str, object], name: str) -> Blueprint:
    show = Fields(reply, ORIGIN)
    listed = show.items("tensors")
    if len(listed) > MAX_TENSORS:
        raise show.error(f"lists over {MAX_TENSORS:,} tensors")
    tensors = tuple(_tensor(entry, show) for entry in listed)
    return from_header(Header(dict(show.section("model_info").values), tensors), name, "Ollama", ORIGIN)


def as_config(reply: Mapping[str, object]) -> dict[str, object]:
    """The keys under their config.json names, for older versions of Ollama, which list no tensors."""
    info = Fields(reply, ORIGIN).section("model_info")
    architecture = info.text("general.architecture")
    names = {
        "hidden_size": "embedding_length",
        "num_hidden_layers": "block_count",
        "intermediate_size": "feed_forward_length",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
        "head_dim": "attention.key_length",
        "vocab_size": "vocab_size",
        "max_position_embeddings": "context_length",
        "num_experts": "expert_count",
        "num_experts_per_tok": "expert_used_count",
        "moe_intermediate_size": "expert_feed_forward_length",
        "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    }
    config = {name: value for name, key in names.items() if (value := info.values.get(f"{architecture}.{key}"))}
    return {"model_type": architecture, **config}


def _tensor(entry: object, show: Fields) -> Tensor:
    fields = Fields(entry if isinstance(entry, Mapping) else {}, ORIGIN)
    listed = fields.items("shape")
    dimensions = tuple(size for size in listed[:MAX_RANK] if isinstance(size, int) and 0 <= size <= MAX_SIZE)
    if len(dimensions) != len(listed):
        raise show.error("lists a tensor of impossible shape")
    type_name = fields.text("type").upper()
    if type_name not in GGML_BITS:
        raise show.error(f"lists a tensor of unknown type '{plain_text(type_name, 16)}'")
    return Tensor(fields.text("name")[:200], dimensions, type_name, math.prod(dimensions) * GGML_BITS[type_name] / 8)
