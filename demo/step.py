"""What the engine has done: one forward pass, and one finished request."""

from msgspec import Struct

from phasetop.demo.cost import Work
from phasetop.demo.request import Request
from phasetop.demo.scheduler import Batch


class Step(Struct, frozen=True):
    """One forward pass."""

    batch: Batch
    work: Work
    seconds: float
    decode_s: float  # what it would have taken without its prefill
    read_bytes: float
    written_bytes: float
    flops: float


class FinishedRequest(Struct, frozen=True):
    arrived_s: float
    queue_s: float  # until it was first scheduled
    prefill_s: float
    decode_s: float
    ttft_s: float
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    preemptions: int
    finish_reason: str

    @classmethod
    def of(cls, request: Request, frontend_s: float) -> "FinishedRequest":
        assert request.scheduled_s is not None
        first_s, last_s = request.outputs[0][0], request.outputs[-1][0]
        return cls(
            arrived_s=request.arrived_s,
            queue_s=max(request.scheduled_s - request.arrived_s - frontend_s, 0.0),
            prefill_s=first_s - request.scheduled_s,
            decode_s=last_s - first_s,
            ttft_s=first_s - request.arrived_s,
            prompt_tokens=request.prompt_tokens,
            cached_tokens=request.cached_tokens,
            generated_tokens=request.generated_tokens,
            preemptions=request.preemptions,
            finish_reason=request.finish_reason,
        )
