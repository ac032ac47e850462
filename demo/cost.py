"""How long a forward pass takes, from the bytes that it reads and the arithmetic that it does."""

from msgspec import Struct

from phasetop.demo.settings import Card, EngineSettings, Model

# Down to this share of its clock the cores still ask for memory as fast as it can answer.
_MEMORY_BOUND_CLOCK_SHARE = 0.8


class Work(Struct, frozen=True):
    """The contents of one step."""

    decode_tokens: int = 0  # drafts included
    decode_context_tokens: int = 0
    prefill_tokens: int = 0
    prefill_context_tokens: int = 0
    attended_pairs: float = 0.0  # by the prefill tokens
    emits: bool = True


class StepTime(Struct, frozen=True):
    total_s: float
    memory_s: float
    compute_s: float
    link_s: float


class Coefficients(Struct, frozen=True):
    """The exact speed of a lone request at full clock, without jitter, speculation or offload."""

    ttft_fixed_s: float
    ttft_s_per_token: float
    ttft_s_per_token_squared: float
    step_fixed_s: float
    step_s_per_context_token: float

    def prefill_s(self, prompt_tokens: float, cached_tokens: float = 0) -> float:
        """The part of the wait that grows with the prompt."""
        linear_s = self.ttft_s_per_token * (prompt_tokens - cached_tokens)
        return linear_s + self.ttft_s_per_token_squared * (prompt_tokens**2 - cached_tokens**2)

    def ttft_s(self, prompt_tokens: float, cached_tokens: float = 0) -> float:
        return self.ttft_fixed_s + self.prefill_s(prompt_tokens, cached_tokens)

    def step_s(self, context_tokens: float) -> float:
        """The context is the prompt and the tokens generated before this step."""
        return self.step_fixed_s + self.step_s_per_context_token * context_tokens


class CostModel:
    def __init__(self, model: Model, card: Card, settings: EngineSettings) -> None:
        self._model = model
        self._settings = settings
        bytes_per_s = card.bytes_per_s * card.bandwidth_efficiency
        offloaded_bytes = min(settings.cpu_offload_bytes, model.step_weight_bytes)
        self._link_s = offloaded_bytes / card.link_bytes_per_s
        self._weights_s = (model.step_weight_bytes - offloaded_bytes) / bytes_per_s
        self._context_token_s = model.kv_bytes_per_token / bytes_per_s
        self._token_s = model.flops_per_token / (card.flops_per_s * card.matmul_efficiency)
        self._pair_s = model.flops_per_attended_pair / (card.flops_per_s * card.attention_efficiency)

    def time(self, work: Work, clock_share: float) -> StepTime:
        memory_speed = min(clock_share / _MEMORY_BOUND_CLOCK_SHARE, 1.0)
        memory_s = (self._weights_s + work.decode_context_tokens * self._context_token_s) / memory_speed
        tokens = work.decode_tokens + work.prefill_tokens
        compute_s = (tokens * self._token_s + work.attended_pairs * self._pair_s) / clock_share
        # Nothing waits for the result of a chunk that emits no token, so its fixed costs hide behind its arithmetic.
        # That also keeps a lone prompt's wait an exact quadratic, however many chunks it takes.
        on_card_s = self._settings.step_overhead_s + memory_s + compute_s if work.emits else max(memory_s, compute_s)
        return StepTime(on_card_s + self._link_s, memory_s, compute_s, self._link_s)

    def read_bytes(self, work: Work) -> float:
        context_tokens = work.decode_context_tokens + work.prefill_context_tokens
        return self._model.step_weight_bytes + context_tokens * self._model.kv_bytes_per_token

    def written_bytes(self, work: Work) -> float:
        return (work.decode_tokens + work.prefill_tokens) * self._model.kv_bytes_per_token

    def flops(self, work: Work) -> float:
        pairs = work.attended_pairs + work.decode_context_tokens
        tokens = work.decode_tokens + work.prefill_tokens
        return tokens * self._model.flops_per_token + pairs * self._model.flops_per_attended_pair

    @property
    def coefficients(self) -> Coefficients:
        empty_step_s = self._settings.step_overhead_s + self._weights_s + self._link_s
        return Coefficients(
            ttft_fixed_s=self._settings.frontend_s + empty_step_s,
            ttft_s_per_token=self._token_s,
            ttft_s_per_token_squared=self._pair_s / 2,
            step_fixed_s=empty_step_s + self._token_s,
            step_s_per_context_token=self._context_token_s,
        )
