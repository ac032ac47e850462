"""Small model files for tests."""

import json
import math
import struct

from phasetop.collectors.models.locate import find_shape
from phasetop.collectors.readings.model import ModelHints
from phasetop.monitor.roofline import step_cost as roofline

F32, F16, Q8_0, MXFP4 = 0, 1, 8, 39
BYTES_PER_ELEMENT = {F32: 4, F16: 2, Q8_0: 34 / 32, MXFP4: 17 / 32}
NO_CACHE = {"HF_HUB_CACHE": "/nonexistent"}

# Per layer: attention 64*16*(2*4 + 2*2) = 12,288 and MLP 3*64*128 = 24,576. Each table: 64,000.
TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
}
ATTENTION, MLP, TABLE = 12_288, 24_576, 64_000
BODY = 4 * (ATTENTION + MLP)


def shape_of(given=None, environment=NO_CACHE, **hints):
    return find_shape(ModelHints(given=given and str(given), **hints), environment)


def kv_bytes(shape, tokens):
    return roofline.cache_bytes(shape, roofline.Step(1, tokens)) - roofline.cache_bytes(shape, roofline.Step(1, 0))


def write_config(folder, base=TINY, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**base, **changes}), encoding="utf-8")
    return folder


def write_safetensors(path, tensors):
    """`tensors` maps a name to its dtype, its shape and the bytes of an element. Only the header is written."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape, width) in tensors.items():
        size = math.prod(shape) * width
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)


def gguf_string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    if isinstance(value, str):
        return 8, gguf_string(value)
    if isinstance(value, list):
        items = [_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    return (7, bytes([value])) if isinstance(value, bool) else (4, struct.pack("<I", value))


def gguf_bytes(architecture, keys, tensors):
    """A header alone. `tensors` maps a name to its type and dimensions."""
    values = {"general.architecture": architecture}
    for key, value in keys.items():
        values[key if key.startswith(("general.", "tokenizer.", "split.")) else f"{architecture}.{key}"] = value
    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values))
    for key, value in values.items():
        kind, encoded = _value(value)
        data += gguf_string(key) + struct.pack("<I", kind) + encoded
    offset = 0
    for name, (kind, dimensions) in tensors.items():
        data += gguf_string(name) + struct.pack(f"<I{len(dimensions)}QIQ", len(dimensions), *dimensions, kind, offset)
        offset += int(math.prod(dimensions) * BYTES_PER_ELEMENT.get(kind, 1))
    return data


TINY_KEYS = {"block_count": 4, "embedding_length": 64, "attention.head_count": 4, "attention.head_count_kv": 2}


def tiny_tensors(layers=4, kind=F16):
    """TINY's matrices under their GGUF names."""
    parts = {"attn_q": (64, 64), "attn_k": (64, 32), "attn_v": (64, 32), "attn_output": (64, 64)}
    parts |= {"ffn_gate": (64, 128), "ffn_up": (64, 128), "ffn_down": (128, 64)}
    tensors = {"token_embd.weight": (kind, (64, 1000)), "output.weight": (kind, (64, 1000))}
    return tensors | {f"blk.{n}.{part}.weight": (kind, size) for n in range(layers) for part, size in parts.items()}


def write_gguf(path, architecture="llama", keys=None, tensors=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gguf_bytes(architecture, TINY_KEYS | (keys or {}), tiny_tensors() if tensors is None else tensors))
    return path
