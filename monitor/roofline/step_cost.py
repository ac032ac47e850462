"""The bytes and FLOPs of a forward pass, from a model's shape."""

from msgspec import Struct

from phasetop.collectors.readings.model import Attention, Layer, ModelShape

STATE_FLOPS_PER_ELEMENT = 6  # decay, update and read-out, a multiply and an add each


class Step(Struct, frozen=True):
    """One decode pass."""

    batch: float = 1.0
    context_tokens: float = 0.0  # occupied, for each sequence
    verified: float = 1.0  # tokens processed for each sequence: 1 plus its drafts

    @property
    def tokens(self) -> float:
        return self.batch * self.verified


def expert_share(shape: ModelShape, tokens: float) -> float:
    """The share of routed experts that `tokens` tokens touch. Past one token it is an upper bound.

    It assumes even, independent routing, and real text sends neighbouring tokens to the same experts.
    """
    if not shape.experts:
        return 0.0
    untouched: float = (1 - shape.experts_per_token / shape.experts) ** max(tokens, 1.0)
    return 1 - untouched


def weight_bytes(shape: ModelShape, tokens: float = 1.0) -> float:
    """The weights that a pass over `tokens` tokens reads."""
    share = expert_share(shape, tokens)
    return shape.head_bytes + sum(layer.dense_bytes + layer.expert_bytes * share for layer in shape.layers)


def stored_weight_bytes(shape: ModelShape) -> float:
    return shape.head_bytes + shape.lookup_bytes + sum(layer.dense_bytes + layer.expert_bytes for layer in shape.layers)


def layer_cache_bytes(shape: ModelShape, layer: Layer, context_tokens: float, ranks: int = 1) -> float:
    """KV read, and recurrent state read and written, by one layer for one sequence, summed over tensor ranks."""
    moved = 2 * layer.state_elements * shape.state_element_bytes
    if attention := layer.attention:
        read = _token_bytes(shape, attention) * _attended(attention, context_tokens)
        moved += (read + attention.index_bytes * context_tokens) * _copies(attention, ranks)
    return moved


def cache_bytes(shape: ModelShape, step: Step, ranks: int = 1) -> float:
    return step.batch * sum(layer_cache_bytes(shape, layer, step.context_tokens, ranks) for layer in shape.layers)


def stored_cache_bytes(shape: ModelShape, step: Step, ranks: int = 1) -> float:
    """The memory that the batch's KV and state take, in an engine that frees what leaves a window."""
    return step.batch * sum(layer_stored_cache_bytes(shape, each, step.context_tokens, ranks) for each in shape.layers)


def layer_stored_cache_bytes(shape: ModelShape, layer: Layer, tokens: float, ranks: int = 1) -> float:
    held = layer.state_elements * shape.state_element_bytes
    if (attention := layer.attention) and not attention.borrowed:
        if attention.window and not attention.index_bytes:
            tokens = min(tokens, attention.window)
        held += (_token_bytes(shape, attention) + attention.index_bytes) * tokens * _copies(attention, ranks)
    return held


def step_flops(shape: ModelShape, step: Step) -> float:
    per_token = 2 * (shape.active_parameters + shape.head_parameters)
    for layer in shape.layers:
        per_token += STATE_FLOPS_PER_ELEMENT * layer.state_elements
        if attention := layer.attention:
            per_token += attention.decode_flops_per_pair * _attended(attention, step.context_tokens)
    return per_token * step.tokens


def prefill_flops(shape: ModelShape, new_tokens: float, cached_tokens: float = 0.0) -> float:
    """The FLOPs of one prompt: attention is causal, the head runs once, and cached tokens earn nothing."""
    flops = 2 * shape.active_parameters * new_tokens + 2 * shape.head_parameters
    for layer in shape.layers:
        flops += STATE_FLOPS_PER_ELEMENT * layer.state_elements * new_tokens
        if attention := layer.attention:
            pairs = _pairs(attention, cached_tokens + new_tokens) - _pairs(attention, cached_tokens)
            flops += attention.prefill_flops_per_pair * pairs
    return flops


def _token_bytes(shape: ModelShape, attention: Attention) -> float:
    return attention.key_elements * shape.key_element_bytes + attention.value_elements * shape.value_element_bytes


def _copies(attention: Attention, ranks: int) -> float:
    """With more ranks than KV heads, each head is held and read by several ranks."""
    return max(1.0, ranks / attention.kv_heads)


def _attended(attention: Attention, context_tokens: float) -> float:
    if attention.window is None or context_tokens <= attention.window:
        return context_tokens
    if attention.chunked:
        return context_tokens % attention.window or attention.window
    return attention.window


def _pairs(attention: Attention, tokens: float) -> float:
    """Query-key pairs among the first `tokens` positions."""
    window = attention.window
    if window is None or tokens <= window:
        return _triangle(tokens)
    if attention.chunked:
        chunks, rest = divmod(tokens, window)
        return chunks * _triangle(window) + _triangle(rest)
    return _triangle(window) + (tokens - window) * window


def _triangle(tokens: float) -> float:
    return tokens * (tokens + 1) / 2
