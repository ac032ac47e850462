"""The demo's simulation, with totals of what really happened in it. Its metrics do not tell much of that."""

from dataclasses import astuple, dataclass, replace

from phasetop.demo.scenarios import Scenario
from phasetop.demo.scheduler import Output
from phasetop.demo.simulation import Simulation
from phasetop.demo.step import Step


@dataclass(slots=True)
class Truth:
    """Totals over the steps that have ended."""

    elapsed_s: float = 0.0
    steps: int = 0
    busy_s: float = 0.0
    prefill_steps_s: float = 0.0  # the whole of every step that held any prefill
    prefill_s: float = 0.0  # the same, less the decode that rode along
    read_bytes: float = 0.0
    prefill_tokens: int = 0  # really computed, so with recomputation after a preemption
    prompt_tokens_computed: int = 0  # once for each prompt, at its first token
    prompt_tokens_cached: int = 0
    generated_tokens: int = 0
    first_tokens: int = 0
    ttft_sum_s: float = 0.0
    gap_sum_s: float = 0.0
    preemptions: int = 0
    finished_requests: int = 0

    def record(self, step: Step, outputs: list[Output], now_s: float) -> None:
        self.steps += 1
        self.busy_s += step.seconds
        if step.work.prefill_tokens:
            self.prefill_steps_s += step.seconds
            self.prefill_s += step.seconds - step.decode_s
        self.read_bytes += step.read_bytes
        self.prefill_tokens += step.work.prefill_tokens
        self.preemptions += step.batch.preemptions
        for request, tokens, _, gap_s in outputs:
            self.generated_tokens += tokens
            self.finished_requests += request.finished
            if gap_s is not None:
                self.gap_sum_s += gap_s
            else:
                self.first_tokens += 1
                self.ttft_sum_s += now_s - request.arrived_s
                self.prompt_tokens_computed += request.prompt_tokens - request.cached_tokens
                self.prompt_tokens_cached += request.cached_tokens

    def since(self, earlier: "Truth") -> "Truth":
        return Truth(*(after - before for after, before in zip(astuple(self), astuple(earlier), strict=True)))

    @property
    def decode_s(self) -> float:
        return self.busy_s - self.prefill_s

    @property
    def prefill_share(self) -> float | None:
        return _ratio(self.prefill_s, self.busy_s)

    @property
    def prefill_steps_share(self) -> float | None:
        return _ratio(self.prefill_steps_s, self.busy_s)

    @property
    def ttft_mean_s(self) -> float | None:
        return _ratio(self.ttft_sum_s, self.first_tokens)

    @property
    def itl_mean_s(self) -> float | None:
        return _ratio(self.gap_sum_s, self.generated_tokens - self.first_tokens)

    @property
    def cache_hit_rate(self) -> float | None:
        return _ratio(self.prompt_tokens_cached, self.prompt_tokens_cached + self.prompt_tokens_computed)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


class AuditedSimulation(Simulation):
    def __init__(self, scenario: Scenario) -> None:
        self._truth = Truth()
        super().__init__(scenario)

    def truth(self) -> Truth:
        """The totals so far, warm-up included. `later.since(earlier)` gives those of a span."""
        return replace(self._truth, elapsed_s=self.now_s)

    def _record(self, step: Step, outputs: list[Output]) -> None:
        self._truth.record(step, outputs, self.now_s)
        super()._record(step, outputs)
