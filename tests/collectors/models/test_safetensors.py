import json

import pytest

from phasetop.monitor.roofline import step_cost as roofline
from tests.collectors.models.builders import ATTENTION, BODY, MLP, TABLE, shape_of, write_config, write_safetensors

TABLES = {"model.embed_tokens.weight": ("BF16", [1000, 64], 2), "lm_head.weight": ("BF16", [1000, 64], 2)}


def in_layers(tensors, count=4):
    return {f"model.layers.{layer}.{name}": tensor for layer in range(count) for name, tensor in tensors.items()}


def test_bytes_come_from_the_headers_and_parameters_from_the_config(tmp_path):
    packed = {"mlp.qweight": ("I32", [(ATTENTION + MLP) // 8], 4), "mlp.scales": ("F16", [500], 2)}
    unread = dict.fromkeys(("visual.blocks.0.mlp.weight", "mtp.layers.0.mlp.weight"), ("BF16", [9999], 2))
    write_config(tmp_path, quantization_config={"quant_method": "novel"})
    write_safetensors(tmp_path / "model.safetensors", TABLES | in_layers(packed, 5) | unread)
    shape = shape_of(tmp_path)
    assert roofline.weight_bytes(shape) == pytest.approx(BODY / 2 + 4000 + 2 * TABLE)
    assert (shape.active_parameters, shape.source, shape.rough) == (BODY, "safetensors headers", False)


@pytest.mark.parametrize("saved", [["model.embed_tokens.weight"], list(TABLES)])
def test_a_tied_table_counts_once(tmp_path, saved):
    write_config(tmp_path, tie_word_embeddings=True)
    tensors = {name: TABLES[name] for name in saved} | in_layers({"mlp.weight": ("BF16", [100], 2)})
    write_safetensors(tmp_path / "model.safetensors", tensors)
    shape = shape_of(tmp_path)
    assert roofline.weight_bytes(shape) == roofline.stored_weight_bytes(shape) == pytest.approx(800 + 2 * TABLE)


@pytest.mark.parametrize(
    "routed",
    [
        {f"mlp.experts.{number}.up_proj.weight": ("BF16", [10, 10], 2) for number in range(8)},
        {"block_sparse_moe.input_linear.weight": ("BF16", [8, 10, 10], 2)},
    ],
)
def test_experts_are_known_by_name_or_by_shape(tmp_path, routed):
    write_config(tmp_path, num_experts=8, num_experts_per_tok=2)
    always = {"mlp.shared_experts.up_proj.weight": ("BF16", [10, 10], 2), "mlp.gate.weight": ("BF16", [8, 64], 2)}
    write_safetensors(tmp_path / "model.safetensors", TABLES | in_layers(routed | always))
    assert roofline.weight_bytes(shape_of(tmp_path)) == pytest.approx(2 * (4 * (200 + 100 + 512) + TABLE))


def test_a_32_bit_checkpoint_counts_as_it_is_loaded(tmp_path):
    tensors = dict.fromkeys(TABLES, ("F32", [1000, 64], 4)) | in_layers({"mlp.weight": ("F32", [ATTENTION + MLP], 4)})
    write_safetensors(write_config(tmp_path) / "model.safetensors", tensors)
    assert roofline.weight_bytes(shape_of(tmp_path)) == pytest.approx(2 * (BODY + TABLE))
    assert roofline.weight_bytes(shape_of(tmp_path, quantisation="float32")) == 4 * (BODY + TABLE)


def test_the_index_picks_the_files_and_a_missing_one_leaves_the_config(tmp_path):
    parts = {"a.safetensors": TABLES, "b.safetensors": in_layers({"mlp.weight": ("BF16", [100], 2)})}
    index = {"weight_map": {name: file for file, tensors in parts.items() for name in tensors}}
    (write_config(tmp_path) / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    for file, tensors in (*parts.items(), ("consolidated.safetensors", parts["b.safetensors"])):
        write_safetensors(tmp_path / file, tensors)
    assert roofline.weight_bytes(shape_of(tmp_path)) == pytest.approx(800 + 2 * TABLE)
    (tmp_path / "b.safetensors").unlink()
    assert roofline.weight_bytes(shape_of(tmp_path)) == 2 * (BODY + TABLE)


@pytest.mark.parametrize("content", [b"version https://git-lfs", b"\xff" * 8, b"\x02" + b"\0" * 7 + b"{}"])
def test_a_broken_header_leaves_the_config_with_a_note(tmp_path, content):
    (write_config(tmp_path) / "model.safetensors").write_bytes(content)
    shape = shape_of(tmp_path)
    assert (shape.source, "incomplete" in shape.notes[0]) == ("config.json", True)
