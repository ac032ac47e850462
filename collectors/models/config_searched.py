"""Layers that a search of architectures made each different, as `block_configs` lists them (Nemotron, DeciLM)."""

from collections.abc import Mapping

from phasetop.collectors.models import config_blocks as blocks
from phasetop.collectors.models.config_blocks import Matrix
from phasetop.collectors.models.config_plan import Block
from phasetop.collectors.models.fields import MAX_LAYERS, Fields

_WIDTH_MULTIPLE = 256
_MOST_MULTIPLE = 1024


def is_searched(config: Fields) -> bool:
    """Other families use the same key for other things."""
    listed = config.items("block_configs")[:MAX_LAYERS]
    parts = [block.get("ffn") if isinstance(block, Mapping) else None for block in listed]
    return bool(parts) and all(isinstance(part, Mapping) and not part.get("moe") for part in parts)


def searched_layer(config: Fields, index: int) -> tuple[Fields, tuple[Block, ...], list[Matrix]]:
    """That layer's own settings, its blocks, and the plain matrices that stand in for blocks."""
    listed = config.items("block_configs")
    block = listed[index] if index < len(listed) else None
    if not isinstance(block, Mapping):
        raise config.error("lists block_configs for too few layers")
    attention, mlp = (Fields(block, config.origin).section(name) for name in ("attention", "ffn"))
    width, heads = config.required(*blocks.WIDTH), config.required(*blocks.HEADS)
    window = attention.size("window_length")
    own = {
        "num_key_value_heads": attention.size("num_key_value_heads")
        or heads // (attention.size("n_heads_in_group") or 1),
        "intermediate_size": mlp.size("intermediate_size") or _mlp_width(mlp, width),
        "sliding_window": window,
    }
    parts = ((attention, Block.SLIDING if window else Block.FULL), (mlp, Block.MLP))
    kinds = tuple(kind for part, kind in parts if not part.flag("no_op", "replace_with_linear"))
    plain = [Matrix("linear", width * width) for part, _ in parts if part.flag("replace_with_linear")]
    return Fields({**config.values, **own}, config.origin, config.asked), kinds, plain


def _mlp_width(mlp: Fields, width: int) -> int:
    multiple = mlp.values.get("ffn_mult")
    if not isinstance(multiple, int | float) or not 0 < multiple < _MOST_MULTIPLE:
        return 0
    return -(-int(2 * multiple * width / 3) // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
