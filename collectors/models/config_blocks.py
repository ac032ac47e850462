"""The matrices and the cache of each kind of block, from a config.json's sizes."""

from collections.abc import Iterator
from typing import NamedTuple

from phasetop.collectors.models.blueprint import Role, grouped_attention, latent_attention
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.readings.model import Attention
from phasetop.collectors.readings.records import replace

WIDTH = ("hidden_size", "n_embd", "d_model", "n_embed", "dim")
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
EXPERTS_PER_TOKEN = (
    "num_experts_per_tok", "top_k_experts", "experts_per_token", "num_experts_per_token", "moe_k", "moe_topk",
    "moe_top_k",
)  # fmt: skip


class Matrix(NamedTuple):
    name: str  # within its layer, as checkpoints spell it
    parameters: int
    role: Role = Role.DENSE


def attention_block(config: Fields, layer: int, sliding: bool, borrowed: bool) -> tuple[list[Matrix], Attention]:
    width, heads = config.required(*WIDTH), config.required(*HEADS, layer=layer)
    if config.size("kv_lora_rank"):
        return _latent_block(config, width, heads)
    size = config.size("head_dim", "attention_head_dim", "kv_channels") or width // heads
    kv_heads = _kv_heads(config, layer) or heads
    values_are_keys = not sliding and config.flag("attention_k_eq_v")
    if sliding:
        size = config.size("swa_head_dim") or size
        kv_heads = config.size("swa_num_key_value_heads") or kv_heads
    else:
        size = config.size("global_head_dim") or size
        kv_heads = (config.size("num_global_key_value_heads") if values_are_keys else 0) or kv_heads
    # Newer versions of transformers write such differences out layer by layer.
    own = config.section("per_layer_config").section(str(layer), f"{layer:02}", f"{layer:03}")
    size, kv_heads = own.size("head_dim") or size, own.size("num_key_value_heads") or kv_heads
    value_size = config.size("v_head_dim") or size
    if not size or kv_heads > heads:
        raise config.error(f"has {heads:,} heads, which do not go with its other sizes")

    gates = 2 if config.flag("attn_output_gate") else 1
    matrices = [
        Matrix("self_attn.q_proj", width * heads * size * gates),
        Matrix("self_attn.o_proj", heads * value_size * width),
    ]
    if not borrowed:
        matrices.append(Matrix("self_attn.k_proj", width * kv_heads * size))
    if not borrowed and not values_are_keys:
        matrices.append(Matrix("self_attn.v_proj", width * kv_heads * value_size))
    return matrices, replace(grouped_attention(heads, kv_heads, size, value_size), borrowed=borrowed)


def _kv_heads(config: Fields, layer: int) -> int:
    if config.flag("multi_query") and not config.flag("new_decoder_architecture"):
        return 1
    keys = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "multi_query_group_num", "num_attention_groups")
    return config.size(*keys, layer=layer)


def _latent_block(config: Fields, width: int, heads: int) -> tuple[list[Matrix], Attention]:
    rank, query_rank = config.size("kv_lora_rank"), config.size("q_lora_rank")
    plain, rope = config.required("qk_nope_head_dim"), config.size("qk_rope_head_dim")
    value_size = config.size("v_head_dim") or width // heads
    matrices = [
        Matrix("self_attn.kv_a_proj_with_mqa", width * (rank + rope)),
        Matrix("self_attn.kv_b_proj", rank * heads * (plain + value_size)),
        Matrix("self_attn.o_proj", heads * value_size * width),
    ]
    if query_rank:
        matrices.append(Matrix("self_attn.q_a_proj", width * query_rank))
        matrices.append(Matrix("self_attn.q_b_proj", query_rank * heads * (plain + rope)))
    else:
        matrices.append(Matrix("self_attn.q_proj", width * heads * (plain + rope)))
    attention = latent_attention(heads, rank, rope, plain + rope, value_size)
    if top_k := config.size("index_topk"):
        index_heads, index_size = config.size("index_n_heads"), config.required("index_head_dim")
        indexer = query_rank * index_heads * index_size + width * (index_size + index_heads)
        matrices.append(Matrix("self_attn.indexer", indexer))
        attention = replace(attention, window=top_k, index_bytes=index_size + 4)  # FP8 keys and one scale
    return matrices, attention


def linear_block(config: Fields) -> tuple[list[Matrix], int]:
    """Linear attention, and the elements of its state."""
    width = config.required(*WIDTH)
    if not config.has("linear_num_value_heads"):
        return _square_linear_block(config, width)
    key_size, value_heads = config.required("linear_key_head_dim"), config.required("linear_num_value_heads")
    keys = config.required("linear_num_key_heads") * key_size
    values = value_heads * config.required("linear_value_head_dim")
    if config.text("model_type") == "qwen3_next":
        inputs = {"qkvz": 2 * keys + 2 * values, "ba": 2 * value_heads}
    else:
        inputs = {"qkv": 2 * keys + values, "z": values, "a": value_heads, "b": value_heads}
    return [
        *(Matrix(f"linear_attn.in_proj_{name}", width * outputs) for name, outputs in inputs.items()),
        Matrix("linear_attn.out_proj", values * width),
        Matrix("linear_attn.conv1d", (2 * keys + values) * config.size("linear_conv_kernel_dim"), Role.PRECISE),
    ], values * key_size


def _square_linear_block(config: Fields, width: int) -> tuple[list[Matrix], int]:
    """Kimi's delta attention, whose two gates are low-rank, and MiniMax's lightning attention, with one full gate."""
    delta = config.section("linear_attn_config")
    heads = delta.size("num_heads") or config.size("linear_num_heads") or config.required(*HEADS)
    size = delta.size("head_dim") or config.size("linear_head_dim", "head_dim") or width // heads
    inner = heads * size
    low_rank = delta.values or config.has("linear_num_heads")
    gates = 2 * size * (width + inner) + width * heads if low_rank else width * inner
    matrices = [Matrix(f"self_attn.{name}_proj", width * inner) for name in "qkvo"]
    return [*matrices, Matrix("self_attn.gates", gates)], inner * size


def mamba_block(config: Fields) -> tuple[list[Matrix], int]:
    """A state-space mixer, and the elements of its state."""
    width = config.required(*WIDTH)
    state = config.required("ssm_state_size", "mamba_d_state", "state_size")
    kernel = config.size("conv_kernel", "mamba_d_conv")
    heads = config.size("mamba_num_heads", "mamba_n_heads", "num_heads")
    inner = config.size("mamba_d_ssm") or heads * config.size("mamba_head_dim")
    inner = inner or config.required("mamba_expand", "expand") * width
    if heads:
        convolved = inner + 2 * config.size("n_groups", "mamba_n_groups") * state
        matrices = [Matrix("mixer.in_proj", width * (inner + convolved + heads))]
    else:  # the first Mamba, which has no heads
        convolved = inner
        automatic = config.text("mamba_dt_rank", "time_step_rank")
        rank = (0 if automatic else config.size("mamba_dt_rank", "time_step_rank")) or -(-width // 16)
        matrices = [Matrix("mixer.in_proj", 2 * width * inner), Matrix("mixer.x_proj", inner * (2 * rank + 3 * state))]
    return [
        *matrices,
        Matrix("mixer.out_proj", inner * width),
        Matrix("mixer.conv1d", convolved * kernel, Role.PRECISE),
    ], inner * state


def convolution_block(config: Fields) -> list[Matrix]:
    width = config.required(*WIDTH)
    return [Matrix("conv.in_proj", 3 * width * width), Matrix("conv.out_proj", width * width)]


def mlp_block(config: Fields, layer: int, borrowed: bool = False) -> list[Matrix]:
    width = config.required(*WIDTH)
    keys = (
        "intermediate_size_mlp", "dense_intermediate_size", "block_ff_dim", "intermediate_size", "ffn_dim",
        "ffn_hidden_size", "n_inner", "hidden_dim",
    )  # fmt: skip
    if config.text("model_type") == "granitemoehybrid":
        inner = config.required("shared_intermediate_size")
    elif config.flag("ungated"):
        inner = config.size(*keys, layer=layer) or 4 * width
    else:
        inner = config.size(*keys, layer=layer) or config.required("intermediate_size")
    if config.flag("block_auto_adjust_ff_dim"):
        multiple = config.size("block_multiple_of") or 1
        inner = -(-(2 * inner // 3) // multiple) * multiple
    if config.text("model_type") == "qwen":  # the first Qwen states the sum of its two input matrices
        inner //= 2
    if borrowed and config.flag("use_double_wide_mlp"):
        inner *= 2
    return list(_projections(config, _mlp_name(config), width * inner))


def expert_block(config: Fields, layer: int) -> list[Matrix]:
    width, experts, name = config.required(*WIDTH), config.required(*EXPERTS, layer=layer), _mlp_name(config)
    inner = config.required("moe_intermediate_size", "expert_intermediate_size", "intermediate_size", layer=layer)
    latent = config.size("moe_latent_size", "routed_expert_hidden_size")
    router = "router" if config.text("model_type") in ("gpt_oss", "llama4") else "gate"
    matrices = [
        Matrix(f"{name}.{router}", width * experts, Role.PRECISE),
        # Expert 0 stands for all of them.
        *_projections(config, f"{name}.experts.0", experts * (latent or width) * inner, Role.EXPERT),
    ]
    if latent:
        matrices.append(Matrix(f"{name}.latent_proj", 2 * width * latent))

    copies = config.size("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert")
    shared = config.size(
        "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size"
    )
    shared = shared or inner * (1 if config.text("model_type") == "llama4" else copies)
    if shared:
        matrices += _projections(config, f"{name}.shared_expert{'s' if copies else ''}", width * shared)
    if config.flag("enable_moe_block"):  # Gemma 4 runs its dense MLP beside the experts
        matrices += mlp_block(config, layer)
    return matrices


def _mlp_name(config: Fields) -> str:
    return config.text("mlp_name")[:40] or "mlp"


def _projections(config: Fields, name: str, parameters: int, role: Role = Role.DENSE) -> Iterator[Matrix]:
    for part in ("up", "down") if config.flag("ungated") else ("gate", "up", "down"):
        yield Matrix(f"{name}.{part}_proj", parameters, role)
