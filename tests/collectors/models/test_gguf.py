import random
import struct

import gguf
import numpy
import pytest

from phasetop.collectors.models.formats import GGML_BITS, GGML_NAMES
from phasetop.collectors.models.gguf_header import read_header
from phasetop.collectors.models.locate import ModelError
from phasetop.monitor.roofline import step_cost as roofline
from tests.collectors.models.builders import (
    ATTENTION,
    BODY,
    F16,
    F32,
    MLP,
    MXFP4,
    Q8_0,
    TABLE,
    TINY_KEYS,
    gguf_bytes,
    gguf_string,
    kv_bytes,
    shape_of,
    tiny_tensors,
    write_gguf,
)

LAYER_KV = 2 * 2 * 16 * 2


def without(tensors, *parts):
    return {name: tensor for name, tensor in tensors.items() if not any(part in name for part in parts)}


def as_ollama_shows(architecture, keys, tensors):
    info = {f"{architecture}.{key}": None if isinstance(value, list) else value for key, value in keys.items()}
    listed = [{"name": name, "type": GGML_NAMES[kind], "shape": list(size)} for name, (kind, size) in tensors.items()]
    return {"model_info": {"general.architecture": architecture, **info}, "tensors": listed}


@pytest.fixture(params=["file", "ollama"])
def read(request, tmp_path):
    """The same model as a file and as Ollama describes it, with its arrays left out."""

    def read(architecture="llama", keys=None, tensors=None):
        if request.param == "file":
            return shape_of(write_gguf(tmp_path / "model.gguf", architecture, keys, tensors))
        return shape_of(ollama_show=as_ollama_shows(architecture, TINY_KEYS | (keys or {}), tensors or tiny_tensors()))

    return read


def test_type_sizes_agree_with_the_gguf_package():
    theirs = {kind.value: 8 * size / block for kind, (block, size) in gguf.GGML_QUANT_SIZES.items()}
    shared = theirs.keys() & GGML_NAMES.keys()
    assert len(shared) > 30
    assert {number: GGML_BITS[GGML_NAMES[number]] for number in shared} == {number: theirs[number] for number in shared}


def test_a_file_written_by_the_gguf_package_is_read_as_it_reads_it(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_block_count(1)
    writer.add_token_list(["é" * 70 + str(number) for number in range(2000)])  # more than one chunk
    writer.add_token_scores([0.5] * 2000)
    writer.add_chat_template("x" * 5000)
    writer.add_rope_freq_base(10000.0)
    writer.add_head_count_kv([2, 0])
    for name in ("Q4_K", "Q6_K", "Q8_0", "MXFP4", "IQ2_XS"):
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(f"blk.0.{name}", numpy.zeros((3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), "u1"), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    header = read_header(tmp_path / "model.gguf")
    theirs = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    assert [(ours.name, ours.dimensions, ours.size_bytes) for ours in header.tensors] == [
        (tensor.name, tuple(tensor.shape), tensor.n_bytes) for tensor in theirs
    ]
    assert header.values["llama.attention.head_count_kv"] == [2, 0]
    assert header.complete


def test_a_step_reads_the_body_and_the_head(read):
    shape = read(tensors=tiny_tensors(kind=Q8_0))
    assert roofline.weight_bytes(shape) == (BODY + TABLE) * 34 / 32
    assert (shape.precision, shape.active_parameters, kv_bytes(shape, 1)) == ("Q8_0", BODY, 4 * LAYER_KV)


def test_a_tied_embedding_is_the_head(read):
    tensors = tiny_tensors()
    del tensors["output.weight"]
    shape = read(tensors=tensors)
    assert roofline.weight_bytes(shape) == roofline.stored_weight_bytes(shape) == 2 * (BODY + TABLE)


def test_vision_draft_layers_and_lookup_tables_are_not_read(read):
    extra = dict.fromkeys(("v.blk.0.attn_q.weight", "mm.0.weight", "per_layer_token_embd.weight"), (F16, (64, 64)))
    shape = read(keys={"block_count": 5, "nextn_predict_layers": 1}, tensors=tiny_tensors(5) | extra)
    assert (roofline.weight_bytes(shape), len(shape.layers)) == (2 * (BODY + TABLE), 4)


def test_only_routed_experts_are_read_in_part(read):
    tensors = tiny_tensors()
    for layer in range(4):
        tensors[f"blk.{layer}.ffn_up_exps.weight"] = (MXFP4, (64, 32, 8))
        tensors[f"blk.{layer}.ffn_up_shexp.weight"] = (F16, (64, 32))
        tensors[f"blk.{layer}.ffn_gate_inp.weight"] = (F32, (64, 8))
    shape = read(keys={"expert_count": 8, "expert_used_count": 2}, tensors=tensors)
    per_layer = 2 * (ATTENTION + MLP) + 2 * 64 * 32 * 17 / 32 + 2 * 64 * 32 + 4 * 64 * 8
    assert roofline.weight_bytes(shape) == 4 * per_layer + 2 * TABLE


@pytest.mark.parametrize(
    ("architecture", "keys", "windows"),
    [
        ("gpt-oss", {}, [8, None, 8, None]),
        ("cohere2", {}, [8, 8, 8, None]),
        ("gemma3", {"attention.sliding_window_pattern": 3}, [8, 8, None, 8]),
        ("phi3", {}, [None] * 4),
    ],
)
def test_windows_follow_the_pattern_or_the_architecture(read, architecture, keys, windows):
    shape = read(architecture, {"attention.sliding_window": 8, **keys})
    assert [layer.attention.window for layer in shape.layers] == windows


def test_layers_can_differ_in_window_head_size_and_kv_heads(read):
    keys = {
        "attention.sliding_window": 8,
        "attention.sliding_window_pattern": [False, True, True, False],
        "attention.head_count_kv": [1, 2, 2, 1],
        **{f"attention.{part}_length": 32 for part in ("key", "value")},
        **{f"attention.{part}_length_swa": 16 for part in ("key", "value")},
    }
    norms = {f"blk.{layer}.attn_q_norm.weight": (F32, (size,)) for layer, size in enumerate((32, 16, 16, 32))}
    shape = read("gemma4", keys, tiny_tensors() | norms)
    assert [(layer.attention.window, layer.attention.kv_heads) for layer in shape.layers] == [
        (None, 1), (8, 2), (8, 2), (None, 1)
    ]  # fmt: skip
    assert kv_bytes(shape, 100) == 2 * 128 * 100 + 2 * 128 * 8


def test_latent_attention_caches_one_vector(read):
    sizes = {"key_length": 576, "value_length": 512, "key_length_mla": 192, "value_length_mla": 128}
    sizes |= {"kv_lora_rank": 512, "head_count_kv": 1}
    shape = read("deepseek2", {f"attention.{key}": size for key, size in sizes.items()})
    assert kv_bytes(shape, 1) == 4 * 576 * 2
    assert shape.layers[0].attention.prefill_flops_per_pair == 2 * 4 * (192 + 128)


def test_recurrent_layers_have_a_state_and_no_cache(read):
    tensors = without(tiny_tensors(), "blk.0.attn", "blk.1.attn", "blk.2.attn")
    for layer in (0, 1):
        tensors |= {f"blk.{layer}.{part}.weight": (F16, (64, 64)) for part in ("attn_qkv", "ssm_out")}
    keys = {"ssm.state_size": 16, "ssm.inner_size": 128, "attention.head_count_kv": [0, 0, 0, 2]}
    shape = read("nemotron_h", keys, tensors)
    assert [layer.state_elements for layer in shape.layers] == [2048, 2048, 0, 0]
    assert kv_bytes(shape, 1) == LAYER_KV


def test_every_part_of_a_split_model_is_counted_whichever_is_named(tmp_path):
    tensors = list(tiny_tensors().items())
    write_gguf(tmp_path / "m-00001-of-00002.gguf", keys={"split.count": 2}, tensors=dict(tensors[:9]))
    second = tmp_path / "m-00002-of-00002.gguf"
    second.write_bytes(gguf_bytes("llama", {"split.count": 2}, dict(tensors[9:])))
    assert roofline.weight_bytes(shape_of(second)) == roofline.weight_bytes(shape_of(tmp_path)) == 2 * (BODY + TABLE)
    second.unlink()
    with pytest.raises(ModelError, match="Cannot read m-00002-of-00002"):
        shape_of(tmp_path)


def test_a_type_newer_than_the_reader_is_sized_by_its_offsets(tmp_path):
    tensors = tiny_tensors() | {"blk.0.attn_q.weight": (200, (64, 64))}  # written at one byte an element
    shape = shape_of(write_gguf(tmp_path / "model.gguf", tensors=tensors))
    assert roofline.weight_bytes(shape) == 2 * (BODY + TABLE) - 64 * 64


def test_a_file_cut_after_its_header_is_read_with_a_note(tmp_path):
    assert "cut off" in shape_of(write_gguf(tmp_path / "model.gguf")).notes[0]


def test_a_file_cut_inside_its_header_is_refused(tmp_path):
    data = gguf_bytes("llama", {**TINY_KEYS, "tokenizer.ggml.tokens": ["a", "bc"] * 9}, tiny_tensors())
    for length in range(4, len(data), 11):
        (tmp_path / "model.gguf").write_bytes(data[:length])
        with pytest.raises(ModelError, match="cut off"):
            shape_of(tmp_path / "model.gguf")


ONE_KEY = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + gguf_string("key")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"<html>", "not a GGUF file"),
        (b"GGUF" + struct.pack(">I", 3), "little-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 60), "keys"),
        (ONE_KEY + struct.pack("<IQ", 8, 1 << 63), "cut off"),
        (ONE_KEY + struct.pack("<IIQ", 9, 8, 1 << 40), "strings"),
        (ONE_KEY + struct.pack("<IIQQ", 9, 8, 2, (1 << 64) - 1), "cut off"),
        (ONE_KEY + struct.pack("<IIQ", 9, 4, 1 << 62), "cut off"),
        (ONE_KEY + struct.pack("<IIQ", 9, 9, 1), "unknown type"),
        (gguf_bytes("llama", {**TINY_KEYS, "block_count": 1 << 30}, tiny_tensors()), "the limit is"),
        (gguf_bytes("llama", {**TINY_KEYS, "block_count": 9}, tiny_tensors()), "only 4 of its 9 layers"),
        (gguf_bytes("llama", TINY_KEYS, {"blk.0.x": (F16, (1 << 60, 4))}), "impossible size"),
        (gguf_bytes("clip", {}, tiny_tensors()), "gives no block_count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_file_is_refused_with_the_reason(tmp_path, data, reason):
    (tmp_path / "model.gguf").write_bytes(data)
    with pytest.raises(ModelError, match=reason):
        shape_of(tmp_path / "model.gguf")


def test_a_damaged_file_gives_a_usable_shape_or_a_refusal(tmp_path):
    chance = random.Random(5)
    keys = {**TINY_KEYS, "block_count": 1, "attention.head_count_kv": [2], "tokenizer.ggml.tokens": ["a", "b"]}
    intact = gguf_bytes("llama", keys, tiny_tensors(1))
    refused = 0
    for _ in range(600):
        data = bytearray(intact)
        for _ in range(2):
            data[chance.randrange(len(data))] = chance.choice((0, 1, 6, 8, 9, 127, 255))
        (tmp_path / "model.gguf").write_bytes(data)
        try:
            shape = shape_of(tmp_path / "model.gguf")
        except ModelError:
            refused += 1
        else:
            assert 0 < roofline.weight_bytes(shape) < 1e15
    assert 0 < refused < 600


@pytest.mark.parametrize("entry", [None, {"name": "x", "type": "F16", "shape": [-1]}, {"type": "NEW", "shape": [1]}])
def test_an_absurd_reply_from_ollama_is_refused(entry):
    reply = as_ollama_shows("llama", TINY_KEYS, tiny_tensors())
    reply["tensors"].append(entry)
    with pytest.raises(ModelError, match="Ollama's description"):
        shape_of(name="mine", ollama_show=reply)


def test_an_ollama_that_lists_no_tensors_gives_a_rough_size():
    reply = {"model_info": {"general.parameter_count": 8_000_000_000}, "details": {"quantization_level": "Q8_0"}}
    shape = shape_of(name="mine:latest", ollama_show=reply)
    assert (shape.rough, roofline.weight_bytes(shape)) == (True, 8.5e9)
