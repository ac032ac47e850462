"""A model reduced to what a forward pass reads and computes, and the clues that lead to it."""

from collections.abc import Mapping

from msgspec import Struct


class Attention(Struct, frozen=True):
    """One layer's KV cache and the arithmetic on it."""

    kv_heads: int  # the most ways that tensor parallelism can split the cache
    key_elements: int  # per token, over all heads
    value_elements: int  # 0 under latent attention, which caches one vector for both
    prefill_flops_per_pair: int  # for one query token against one cached token
    decode_flops_per_pair: int
    window: int | None = None  # the most tokens that a query attends to
    chunked: bool = False  # the window does not slide: it empties at each multiple of its length
    index_bytes: int = 0  # sparse attention: read for every token to choose the `window`; nothing is evicted
    borrowed: bool = False  # reads an earlier layer's cache and stores none


class Layer(Struct, frozen=True):
    dense_bytes: float = 0.0  # weights that every step reads
    expert_bytes: float = 0.0  # all routed experts, of which a step reads some
    attention: Attention | None = None
    state_elements: int = 0  # recurrent state of one sequence


class ModelShape(Struct, frozen=True):
    """The text model alone: no vision tower, no draft layers."""

    name: str
    source: str  # a few words, such as "GGUF header"
    rough: bool  # the bytes may be off by tens of percent
    layers: tuple[Layer, ...]
    parameters: float
    active_parameters: float  # multiplied for each token: the body, without embedding or head
    head_parameters: float = 0.0
    head_bytes: float = 0.0
    lookup_bytes: float = 0.0  # embedding tables: they take memory, but a step reads only a row
    experts: int = 0
    experts_per_token: int = 0
    precision: str = "16-bit"
    precision_assumed: bool = False  # nothing said how the served weights are stored
    gguf: bool = False
    kv_known: bool = True  # False where the layers' attention could not be found out
    kv_type: str = "16-bit"
    key_element_bytes: float = 2.0
    value_element_bytes: float = 2.0
    state_element_bytes: float = 4.0
    max_context_tokens: int | None = None
    notes: tuple[str, ...] = ()  # assumptions, the most important first, each under 70 characters


class ModelHints(Struct, frozen=True):
    """What the user and the server say about the model."""

    given: str | None = None  # --model: a GGUF file, a folder, a config.json or a name
    path: str | None = None  # from the server: a path on its machine, or a hub id
    name: str | None = None  # the served name
    local: bool = False  # the server's paths are valid here
    folder: str | None = None  # the server's working directory
    quantisation: str | None = None
    quantisation_is_users: bool = False  # from --quant, so it overrides even the precision that a file records
    key_type: str | None = None
    value_type: str | None = None
    kv_type_is_users: bool = False  # from --kv-type, so an unknown spelling is an error
    weight_bytes: int | None = None  # of the whole served model
    parameters: int | None = None
    ollama_show: Mapping[str, object] | None = None  # the parsed /api/show reply
