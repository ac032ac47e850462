import copy
import json
import random

import pytest

from phasetop.collectors.models.locate import ModelError
from phasetop.monitor.roofline import step_cost as roofline
from tests.collectors.models.builders import ATTENTION, BODY, MLP, TABLE, TINY, kv_bytes, shape_of, write_config
from tests.collectors.models.test_reference_values import ARCHITECTURES

LAYER_KV = 2 * 2 * 16 * 2  # K and V, heads, head size, bytes
MOE = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
EXPERT, ROUTER = 3 * 64 * 32, 64 * 8


@pytest.mark.parametrize(("tied", "tables"), [(True, 1), (False, 2)])
def test_a_step_reads_the_head_but_not_the_embedding(tmp_path, tied, tables):
    shape = shape_of(write_config(tmp_path, tie_word_embeddings=tied))
    assert roofline.weight_bytes(shape) == 2 * (BODY + TABLE)
    assert roofline.stored_weight_bytes(shape) == 2 * (BODY + tables * TABLE)


@pytest.mark.parametrize(
    ("changes", "windows"),
    [
        ({}, [8, 8, 8, 8]),
        ({"use_sliding_window": False}, [None] * 4),
        ({"model_type": "qwen2"}, [None] * 4),
        ({"use_sliding_window": True, "max_window_layers": 3}, [None, None, None, 8]),
        ({"sliding_window_pattern": 2}, [8, None, 8, None]),
        ({"sliding_window_pattern": "LLG"}, [8, 8, None, 8]),
        ({"model_type": "gemma2"}, [8, None, 8, None]),
        ({"model_type": "cohere2"}, [8, 8, 8, None]),
        ({"layer_types": ["full_attention", *["sliding_attention"] * 3], "sliding_window_pattern": 2}, [None, 8, 8, 8]),
        ({"model_type": "llama4_text", "attention_chunk_size": 16}, [16, 16, 16, None]),
    ],
)
def test_each_way_of_stating_windows(tmp_path, changes, windows):
    shape = shape_of(write_config(tmp_path, sliding_window=8, **changes))
    assert [layer.attention.window for layer in shape.layers] == windows


def test_a_multimodal_config_leaves_out_what_its_text_model_assumes(tmp_path):
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024}
    config = {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", **text}, "vision_config": TINY}
    shape = shape_of(write_config(tmp_path, config))
    assert shape.parameters == pytest.approx(3.88e9, rel=0.002)
    assert kv_bytes(shape, 8192) == 4096 * (5 * 8192 + 29 * 1024)


@pytest.mark.parametrize(
    ("changes", "routed"),
    [
        ({}, [1, 1, 1, 1]),
        ({"first_k_dense_replace": 1}, [0, 1, 1, 1]),
        ({"mlp_only_layers": [2]}, [1, 1, 0, 1]),
        ({"decoder_sparse_step": 2}, [0, 1, 0, 1]),
        ({"interleave_moe_layer_step": 4}, [0, 0, 0, 1]),
        ({"moe_layer_freq": [0, 0, 1, 1]}, [0, 0, 1, 1]),
    ],
)
def test_each_way_of_stating_dense_layers_among_experts(tmp_path, changes, routed):
    shape = shape_of(write_config(tmp_path, **MOE, n_shared_experts=1, **changes))
    per_layer = [ATTENTION + (ROUTER + 3 * EXPERT if experts else MLP) for experts in routed]
    assert roofline.weight_bytes(shape) == pytest.approx(2 * (sum(per_layer) + TABLE))


def test_layers_that_share_a_cache_read_it_but_do_not_store_it(tmp_path):
    shape = shape_of(write_config(tmp_path, num_kv_shared_layers=1))
    assert kv_bytes(shape, 10) == 4 * 10 * LAYER_KV
    assert roofline.stored_cache_bytes(shape, roofline.Step(1, 10)) == 3 * 10 * LAYER_KV


def test_sparse_attention_reads_its_top_tokens_and_the_whole_index(tmp_path):
    latent = {"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 16}
    shape = shape_of(write_config(tmp_path, **latent, index_topk=10, index_head_dim=12, index_n_heads=2))
    assert kv_bytes(shape, 100) == 4 * (10 * 80 + 100 * 16)
    assert roofline.stored_cache_bytes(shape, roofline.Step(1, 100)) == 4 * 100 * (80 + 16)


def group(bits, kind, targets=("Linear",), **more):
    return {"targets": list(targets), "weights": {"num_bits": bits, "type": kind, **more}}


def tensors_scheme(ignore=("lm_head",), **groups):
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": list(ignore)}


@pytest.mark.parametrize(
    ("scheme", "attention_bits", "mlp_bits", "head_bits"),
    [
        ({"quant_method": "fp8"}, 8, 8, 16),
        ({"quant_method": "fp8", "modules_to_not_convert": ["self_attn"]}, 16, 8, 16),
        ({"quant_method": "fp8", "ignored_layers": [f"model.layers.{n}.mlp" for n in range(4)]}, 8, 16, 16),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.15625, 4.15625, 16),
        ({"quant_method": "awq", "bits": 4, "group_size": 32, "modules_to_not_convert": ["gate"]}, 4.625, 4.625, 16),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "lm_head": True}, 8, 8, 8),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*attn.*": {}}}, 16, 8, 16),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5, 16),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, 8, 8, 16),
        ({"quant_method": "exl3", "bits": 3.5, "head_bits": 6}, 3.5, 3.5, 6),
        ({"bits": 4, "group_size": 64, "lm_head": {"bits": 8, "group_size": 64}}, 4.5, 4.5, 8.5),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.*.self_attn*"]}, 16, 4.5, 16),
        (tensors_scheme(one=group(8, "float")), 8, 8, 16),
        (tensors_scheme(one=group(4, "int", group_size=128)), 4.125, 4.125, 16),
        (tensors_scheme(["re:.*self_attn.*"], one=group(4, "float", group_size=16)), 16, 4.5, 16),
        (tensors_scheme(one=group(8, "int"), two=group(4, "int", [r"re:.*mlp\.(gate|up|down)_proj$"])), 8, 4, 16),
        ({"quantized_layers": {"lm_head": {"quant_algo": "FP8"}}}, 16, 16, 8),
    ],
)
def test_precision_follows_the_quantisation_config(tmp_path, scheme, attention_bits, mlp_bits, head_bits):
    shape = shape_of(write_config(tmp_path, quantization_config=scheme))
    bits = 4 * (ATTENTION * attention_bits + MLP * mlp_bits) + TABLE * head_bits
    assert roofline.weight_bytes(shape) == pytest.approx(bits / 8)


def test_precision_can_differ_between_experts_and_the_rest(tmp_path):
    listed = {f"model.language_model.layers.{n}.mlp.experts": {"quant_algo": "W4A16_NVFP4"} for n in range(4)}
    listed["model.language_model.layers.0.self_attn.q_proj"] = {"quant_algo": "FP8"}
    side_file = {"quantization": {"quantized_layers": listed, "kv_cache_quant_algo": "FP8"}}
    (write_config(tmp_path, **MOE) / "hf_quant_config.json").write_text(json.dumps(side_file), encoding="utf-8")
    shape = shape_of(tmp_path, key_type="auto", value_type="auto")
    expected = 2 * (4 * (ATTENTION + ROUTER) + TABLE) - 64 * 64 + 4 * 2 * EXPERT * 4.5 / 8
    assert roofline.weight_bytes(shape) == pytest.approx(expected)
    assert kv_bytes(shape, 1) == 4 * LAYER_KV / 2


@pytest.mark.parametrize("changes", [{"quantization_config": {"quant_method": "novel"}}, {"block_configs": [{}]}])
def test_what_has_no_rule_is_marked_rough(tmp_path, changes):
    assert shape_of(write_config(tmp_path, **changes)).rough


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"num_hidden_layers": 10**9}, "the limit is 1,024"),
        ({"num_hidden_layers": 0}, "gives no num_hidden_layers"),
        ({"hidden_size": -64}, "impossible hidden_size"),
        ({"hidden_size": "wide\x1b[2J"}, r'text for hidden_size \("wide\[2J"\)'),
        ({"hidden_size": float("nan")}, "impossible hidden_size"),
        ({"hidden_size": 2**30, "intermediate_size": 2**30}, "sizes given for .* are impossible"),
        ({"num_key_value_heads": 64}, "do not go with"),
        ({**MOE, "num_experts_per_tok": 9}, "9 of 8 experts"),
        ({"layer_types": ["full_attention"]}, "too few layers"),
        ({"layer_types": ["novel"] * 4}, "unknown type 'novel'"),
        ({"is_encoder_decoder": True}, "encoder-decoder"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:(.*)*x"]}}, "too intricate"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:" + "(.|.)" * 40 + "!"]}}, "too intricate"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:["]}}, "no regular expression"),
    ],
)
def test_an_absurd_config_is_refused_with_the_reason(tmp_path, changes, reason):
    with pytest.raises(ModelError, match=reason):
        shape_of(write_config(tmp_path, **changes))


@pytest.mark.parametrize("content", [b"", b'{"hidden_size": 6', b"[]", b"\xff\xfe\x00", b"[" * 100_000])
def test_a_config_that_is_not_a_json_object_is_refused(tmp_path, content):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(ModelError, match=r"config\.json"):
        shape_of(tmp_path)


def test_a_byte_order_mark_is_accepted(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY), encoding="utf-8-sig")
    assert shape_of(tmp_path).parameters == BODY + 2 * TABLE


def test_a_damaged_config_gives_a_usable_shape_or_a_refusal(tmp_path):
    chance = random.Random(3)
    junk = [None, 0, 1, -1, 1.5, 1e308, 10**30, True, "", "x", [], [0], [None], [[1]], {}, {"a": 1}]
    schemes = [{}, {"quant_method": "awq", "bits": 4, "group_size": 8}, tensors_scheme(one=group(4, "int"))]
    refused = 0
    for _ in range(400):
        config = {
            **chance.choice(ARCHITECTURES)["config"],
            "quantization_config": copy.deepcopy(chance.choice(schemes)),
        }
        config["num_hidden_layers"] = 4
        for section in (config["quantization_config"], config, config):
            if section:
                section[chance.choice(list(section))] = chance.choice(junk)
        try:
            shape = shape_of(write_config(tmp_path, config))
        except ModelError:
            refused += 1
        else:
            assert 0 < roofline.weight_bytes(shape) <= roofline.stored_weight_bytes(shape) < 1e15
            assert 0 <= kv_bytes(shape, 1000) < 1e18
    assert 0 < refused < 400


SMALL = {
    "model_type": "novel",
    "hidden_size": 1024,
    "num_hidden_layers": 3,
    "num_attention_heads": 16,
    "vocab_size": 1000,
}
WITH_EXPERTS = SMALL | {"num_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 256}


def test_experts_may_be_narrower_and_in_a_format_of_their_own(tmp_path):
    changes = ({}, {"routed_expert_hidden_size": 512}, {"expert_dtype": "fp4"})
    shapes = [shape_of(write_config(tmp_path, WITH_EXPERTS | change)) for change in changes]
    whole = 64 * 3 * 1024 * 256 * 2
    assert [shape.layers[0].expert_bytes for shape in shapes] == [whole, whole / 2, whole * 4.25 / 16]
    assert not any(shape.rough for shape in shapes)


def test_block_configs_give_each_layer_its_own_sizes(tmp_path):
    blocks = [
        {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 2.625}},
        {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.0}},
        {"attention": {"replace_with_linear": True}, "ffn": {"no_op": True}},
    ]
    shape = shape_of(write_config(tmp_path, SMALL, block_configs=blocks, intermediate_size=None))
    widths = [2 * 1024 + 2 * 256 + 3 * 1792, 3 * 768, 1024]
    assert [layer.dense_bytes for layer in shape.layers] == [2 * 1024 * width for width in widths]
    assert ([layer.attention and layer.attention.kv_heads for layer in shape.layers], shape.rough) == (
        [4, None, None],
        False,
    )


def test_a_size_that_no_rule_reads_makes_the_shape_rough(tmp_path):
    shape = shape_of(write_config(tmp_path, WITH_EXPERTS, engram_table_size=1 << 24))
    assert (shape.rough, "engram_table_size" in shape.notes[0]) == (True, True)
