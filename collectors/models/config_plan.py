"""Which blocks each layer has. Families say so in many ways."""

from enum import Enum, auto

from phasetop.collectors.models.config_blocks import EXPERTS
from phasetop.collectors.models.fields import MAX_LAYERS, Fields
from phasetop.collectors.plain_text import plain_text


class Block(Enum):
    FULL = auto()
    SLIDING = auto()
    CHUNKED = auto()
    LINEAR = auto()
    MAMBA = auto()
    CONVOLUTION = auto()
    MLP = auto()
    EXPERTS = auto()


_LAYER_TYPES = {
    "full_attention": Block.FULL,
    "attention": Block.FULL,
    "deepseek_sparse_attention": Block.FULL,
    "indexed_attention": Block.FULL,
    "sliding_attention": Block.SLIDING,
    "chunked_attention": Block.CHUNKED,
    "linear_attention": Block.LINEAR,
    "mamba": Block.MAMBA,
    "conv": Block.CONVOLUTION,
    "mlp": Block.MLP,
    "moe": Block.EXPERTS,
}
_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
_MAMBA_STATE = ("ssm_state_size", "mamba_d_state", "state_size")


def plan_layers(config: Fields) -> list[tuple[Block, ...]]:
    pattern = [_LETTERS.get(letter, letter) for letter in config.text("hybrid_override_pattern")[: MAX_LAYERS + 1]]
    if pattern or config.text("model_type") == "nemotron_h":
        # Here a layer is a single block, not a mixer and an MLP.
        kinds = pattern or config.items("layers_block_type", "layer_types")
        if not 0 < len(kinds) <= MAX_LAYERS:
            raise config.error(f"must list from 1 to {MAX_LAYERS:,} layers")
        return [(_named(config, kind),) for kind in kinds]
    count = config.layer_count("num_hidden_layers", "n_layer", "num_layers", "n_layers")
    if config.has(*_MAMBA_STATE) and not config.has("num_attention_heads"):
        return [(Block.MAMBA,)] * count
    if config.flag("attention_in_every_layer"):
        return [(Block.MAMBA, Block.FULL, Block.MLP)] * count
    return [
        (_mixer(config, layer), Block.EXPERTS if _has_experts(config, layer) else Block.MLP) for layer in range(count)
    ]


def _named(config: Fields, kind: object) -> Block:
    block = _LAYER_TYPES.get(str(kind))
    if block is None:
        raise config.error(f"has layers of unknown type '{plain_text(kind, 32)}'")
    # Newer versions of transformers call every recurrent layer linear attention.
    return Block.MAMBA if block is Block.LINEAR and config.has(*_MAMBA_STATE) else block


def _mixer(config: Fields, layer: int) -> Block:
    if kinds := config.items("layer_types", "layers_block_type"):
        if layer >= len(kinds):
            raise config.error("lists layer_types for too few layers")
        return _named(config, kinds[layer])
    return _recurrent_mixer(config, layer) or _attention_span(config, layer)


def _recurrent_mixer(config: Fields, layer: int) -> Block | None:
    if interval := config.size("full_attention_interval"):
        return Block.LINEAR if (layer + 1) % interval else None
    if linear := config.section("linear_attn_config").items("kda_layers"):
        return Block.LINEAR if layer + 1 in linear[:MAX_LAYERS] else None
    if config.items("attn_type_list"):
        return None if config.size("attn_type_list", layer=layer) else Block.LINEAR
    if full := config.items("full_attn_idxs"):
        return None if layer in full[:MAX_LAYERS] else Block.CONVOLUTION
    if period := config.size("attn_layer_period"):
        return None if layer % period == config.size("attn_layer_offset") else Block.MAMBA
    if config.has(*_MAMBA_STATE):
        return None if layer in config.items("attn_layer_indices")[:MAX_LAYERS] else Block.MAMBA
    return None


def _attention_span(config: Fields, layer: int) -> Block:
    if config.size("attention_chunk_size") and (interval := config.size("no_rope_layer_interval")):
        if config.items("no_rope_layers"):  # despite its name, 1 marks a layer that has RoPE
            return Block.CHUNKED if config.size("no_rope_layers", layer=layer) else Block.FULL
        return Block.CHUNKED if (layer + 1) % interval else Block.FULL
    if config.values.get("use_sliding_window") is False or not config.size("sliding_window", layer=layer):
        return Block.FULL
    if letters := config.text("sliding_window_pattern"):
        sliding = letters[layer % len(letters)] == "L"
    elif config.items("hybrid_layer_pattern", "sliding_window_pattern"):
        sliding = config.size("hybrid_layer_pattern", "sliding_window_pattern", layer=layer) > 0
    elif period := config.size("_sliding_window_pattern", "sliding_window_pattern", "global_attn_every_n_layers"):
        sliding = (layer + 1) % period > 0
    else:
        sliding = layer >= config.size("max_window_layers")
    return Block.SLIDING if sliding else Block.FULL


def _has_experts(config: Fields, layer: int) -> bool:
    if config.size(*EXPERTS, layer=layer) <= 1 or config.values.get("enable_moe_block") is False:
        return False
    if kinds := config.items("mlp_layer_types"):
        return kinds[layer : layer + 1] != ["dense"]
    if listed := config.items("moe_layers"):
        return layer in listed[:MAX_LAYERS]
    if config.items("moe_layer_freq"):
        return config.size("moe_layer_freq", layer=layer) > 0
    if period := config.size("expert_layer_period"):
        return layer % period == config.size("expert_layer_offset")
    step = config.size("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval") or 1
    return (
        layer >= config.size("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
        and layer not in config.items("mlp_only_layers")[:MAX_LAYERS]
        and (layer + 1) % step == 0
        and layer % (config.size("moe_layer_freq") or 1) == 0
    )
