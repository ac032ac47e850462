"""A model from the sizes in its config.json, by the rules of its architecture."""

import re

from phasetop.collectors.models import config_blocks as blocks
from phasetop.collectors.models.blueprint import Blueprint, Role, Weight
from phasetop.collectors.models.config_blocks import Matrix
from phasetop.collectors.models.config_families import text_settings
from phasetop.collectors.models.config_plan import Block, plan_layers
from phasetop.collectors.models.config_precision import with_checkpoint_precision
from phasetop.collectors.models.config_searched import is_searched, searched_layer
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.formats import kv_element_bytes
from phasetop.collectors.readings.model import Layer
from phasetop.collectors.readings.records import replace

_VOCABULARY = ("vocab_size", "padded_vocab_size")
_CONTEXT = ("max_position_embeddings", "n_positions", "seq_length", "max_seq_len")
# Architectures with parts that no rule here covers announce them with these keys.
_UNCOVERED = ("compress_ratios", "zero_expert_num", "hybrid_layer_ids", "ffn_config", "block_types")
_SIZE_LIKE = re.compile(r"(_size|_dims?|_rank|_width|_heads?|_experts?|_layers?)$")
# Sizes that others imply, that shape no weight or cache, or that belong to draft layers and other towers.
_HARMLESS = re.compile(
    r"^(head_dim|qk_head_dim|intermediate_size|num_hidden_layers|num_key_value_heads|num_kv_heads|mamba_d_head"
    r"|time_step_rank|word_embed_proj_dim|block_size|max_window_layers|global_attn_every_n_layers|ep_size|tp_size)$"
    r"|chunk|kernel|rotary|rope|window|group_size|batch|vocab|nextn|mtp|vision|image|patch|audio|^mm_"
)


def from_config(config: Fields, name: str, source: str, quantisation: Fields | None = None) -> Blueprint:
    """`quantisation` is the content of an hf_quant_config.json, where the checkpoint has one."""
    if config.flag("is_encoder_decoder"):
        raise config.error("describes an encoder-decoder model, which has no rule here")
    text = text_settings(config)
    plan = plan_layers(text)
    weights, layers = _tables(text, len(plan)), []
    searched = is_searched(text)
    for index, planned in enumerate(plan):
        own, kinds, plain = searched_layer(text, index) if searched else (text, planned, [])
        matrices, layer = _layer(own, index, kinds, borrowed=index >= len(plan) - text.size("num_kv_shared_layers"))
        matrices += plain
        weights += [_weight(f"layers.{index}.{part}", role, index, size) for part, size, role in matrices]
        layers.append(layer)

    model = Blueprint(
        name=name,
        source=source,
        weights=tuple(weights),
        layers=tuple(layers),
        experts=text.size(*blocks.EXPERTS, layer=len(plan) - 1),
        experts_per_token=text.size(*blocks.EXPERTS_PER_TOKEN, layer=len(plan) - 1),
        state_element_bytes=kv_element_bytes(text.text("mamba_ssm_cache_dtype", "mamba_ssm_dtype")) or 4.0,
        max_context_tokens=text.size(*_CONTEXT) or None,
    )
    if text.size("index_topk"):
        model = model.noting("sparse attention: KV reads are approximate")
    if unknown := _sizes_not_understood(text):
        model = replace(model.noting(f"{unknown[0][:36]} has no rule here: sizes are rough"), rough=True)
    elif text.has(*_UNCOVERED) or (text.has("block_configs") and not searched):
        model = replace(model.noting("parts of this architecture have no rule here: sizes are rough"), rough=True)
    return with_checkpoint_precision(model, config, text, quantisation)


def _sizes_not_understood(config: Fields) -> list[str]:
    return [
        key
        for key, value in config.values.items()
        if type(value) is int and value > 1 and key not in config.asked
        if _SIZE_LIKE.search(key) and not _HARMLESS.search(key)
    ]


def _weight(name: str, role: Role, layer: int, parameters: int) -> Weight:
    return Weight(name, role, layer, parameters, 2 * parameters)


def _tables(config: Fields, layers: int) -> list[Weight]:
    width = config.required(*blocks.WIDTH)
    table = config.required(*_VOCABULARY) * width
    weights = [_weight("lm_head", Role.HEAD, 0, table)]
    if not config.flag("tie_word_embeddings", "tie_embedding"):
        weights.append(_weight("embed_tokens", Role.LOOKUP, 0, table))
    if config.flag("learned_positions"):
        weights.append(_weight("embed_positions", Role.LOOKUP, 0, config.size(*_CONTEXT) * width))
    if per_layer := config.size("hidden_size_per_layer_input") * layers:
        rows = config.size("vocab_size_per_layer_input", *_VOCABULARY)
        weights.append(_weight("embed_tokens_per_layer", Role.LOOKUP, 0, rows * per_layer))
        weights.append(_weight("per_layer_model_projection", Role.DENSE, 0, width * per_layer))
    if streams := config.size("altup_num_inputs"):
        weights.append(_weight("altup_projections", Role.DENSE, 0, 2 * (streams - 1) * width * width))
    return weights


def _layer(config: Fields, index: int, kinds: tuple[Block, ...], borrowed: bool) -> tuple[list[Matrix], Layer]:
    matrices: list[Matrix] = []
    attention, state = None, 0
    for kind in kinds:
        if kind is Block.MLP:
            added = blocks.mlp_block(config, index, borrowed)
        elif kind is Block.EXPERTS:
            added = blocks.expert_block(config, index)
        elif kind is Block.CONVOLUTION:
            added = blocks.convolution_block(config)
        elif kind is Block.LINEAR:
            added, state = blocks.linear_block(config)
        elif kind is Block.MAMBA:
            added, state = blocks.mamba_block(config)
        else:
            added, attention = blocks.attention_block(config, index, kind is Block.SLIDING, borrowed)
            if kind is Block.SLIDING and config.values.get("use_sliding_window") is not False:
                attention = replace(attention, window=config.size("sliding_window", layer=index) or None)
            elif kind is Block.CHUNKED:
                attention = replace(attention, window=config.size("attention_chunk_size") or None, chunked=True)
        matrices += added
    if side_width := config.size("hidden_size_per_layer_input") + config.size("laurel_rank"):
        matrices.append(Matrix("per_layer_projection", 2 * config.required(*blocks.WIDTH) * side_width))
    return matrices, Layer(attention=attention, state_elements=state)
