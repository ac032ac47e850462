"""What a simulated server is made of: a model, a card, and the flags that it was started with."""

from msgspec import Struct

from phasetop.collectors.readings.process import Launch

BLOCK_TOKENS = 16


class Model(Struct, frozen=True):
    """A dense transformer with grouped attention and a gated feed-forward block. The defaults are Llama 3.1 8B."""

    name: str = "meta-llama/Llama-3.1-8B-Instruct"
    layers: int = 32
    width: int = 4096
    feed_forward_width: int = 14336
    heads: int = 32
    kv_heads: int = 8
    head_width: int = 128
    vocabulary: int = 128256
    element_bytes: float = 2.0

    @property
    def body_parameters(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_width * self.width
        return self.layers * (attention + 3 * self.width * self.feed_forward_width)

    @property
    def step_weight_bytes(self) -> float:
        """The body and the output head. Of the embedding table a step reads only a row per token."""
        return (self.body_parameters + self.vocabulary * self.width) * self.element_bytes

    @property
    def stored_weight_bytes(self) -> float:
        return (self.body_parameters + 2 * self.vocabulary * self.width) * self.element_bytes

    @property
    def kv_bytes_per_token(self) -> float:
        return 2 * self.layers * self.kv_heads * self.head_width * self.element_bytes

    @property
    def flops_per_token(self) -> int:
        return 2 * self.body_parameters

    @property
    def flops_per_attended_pair(self) -> int:
        return 4 * self.layers * self.heads * self.head_width


class Card(Struct, frozen=True):
    """A GPU in its case. The defaults are a well-cooled RTX 4090."""

    name: str = "NVIDIA GeForce RTX 4090"
    hardware_class: str = "NVIDIA GDDR"
    memory_bytes: int = 24 << 30
    bytes_per_s: float = 1008e9
    flops_per_s: float = 165.2e12
    link_bytes_per_s: float = 25e9
    bandwidth_efficiency: float = 0.84  # of the kernels alone; whole steps reach 75 to 80%
    matmul_efficiency: float = 0.8
    attention_efficiency: float = 0.65
    boost_clock_hz: float = 2730e6
    max_clock_hz: float = 3105e6
    power_limit_watts: float = 450.0
    default_power_limit_watts: float = 450.0
    ambient_c: float = 28.0
    degrees_per_watt: float = 0.12  # what the cooler leaves behind, once the temperature has settled
    slowdown_c: float = 84.0


class EngineSettings(Struct, frozen=True):
    slots: int = 64
    step_token_budget: int = 2048
    long_prefill_tokens: int | None = None  # the most that one prompt may take of a step's budget
    kv_pool_tokens: int = 45056
    context_limit: int = 32768
    prefix_caching: bool = True
    cpu_offload_bytes: int = 0
    draft_tokens: int = 0  # speculated in each decode turn
    draft_acceptance: float = 0.6  # the chance of each draft token, once those before it are accepted
    reasoning_tokens: int = 0  # thought before each chat answer
    byte_counters: bool = False  # vLLM's --enable-mfu-metrics
    frontend_s: float = 0.003  # from a request's arrival until the scheduler sees it
    step_overhead_s: float = 0.0008
    jitter: float = 0.015  # a step takes up to this share more or less; 0 makes the times exact

    @property
    def launch(self) -> Launch:
        return Launch(slots=self.slots, cpu_offload_bytes=self.cpu_offload_bytes or None, read=True)

    @property
    def longest_request_tokens(self) -> int:
        """A request that the pool could never hold would wait for ever."""
        return min(self.context_limit, self.kv_pool_tokens // BLOCK_TOKENS * BLOCK_TOKENS)
