"""Continuous batching as vLLM does it: running requests first, then waiting ones, within a budget of tokens."""

from collections import deque
from random import Random
from typing import NamedTuple

from msgspec import Struct, field

from phasetop.demo.cost import Work
from phasetop.demo.kv_pool import KvPool
from phasetop.demo.request import Request
from phasetop.demo.settings import EngineSettings


class Output(NamedTuple):
    request: Request
    tokens: int
    drafted: int
    gap_s: float | None  # since the request's previous output; None for its first


class Batch(Struct):
    turns: list[tuple[Request, int]] = field(default_factory=list)  # each with the tokens that it computes
    admitted: list[Request] = field(default_factory=list)  # for the first time
    preemptions: int = 0

    def work(self) -> Work:
        decode_tokens = decode_context = prefill_tokens = prefill_context = 0
        pairs, emits = 0.0, False
        for request, tokens in self.turns:
            end = request.computed_tokens + tokens
            emits = emits or end >= request.length
            if request.decoding:
                decode_tokens += tokens
                decode_context += request.length
            else:
                prefill_tokens += tokens
                prefill_context += end
                pairs += (end**2 - request.computed_tokens**2) / 2
        return Work(decode_tokens, decode_context, prefill_tokens, prefill_context, pairs, emits)


class Scheduler:
    def __init__(self, settings: EngineSettings, random: Random) -> None:
        self._settings = settings
        self._random = random
        self.pool = KvPool(settings.kv_pool_tokens, settings.prefix_caching)
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []

    def schedule(self, now_s: float) -> Batch:
        batch = Batch()
        budget = self._settings.step_token_budget
        for request in self.running:  # preemption takes from the end, so the loop never reaches a victim
            tokens = self._next_tokens(request, budget)
            if not tokens or not self._make_room(request, tokens, batch):
                break
            batch.turns.append((request, tokens))
            budget -= tokens
        # After a preemption a newcomer would only take the blocks that were just freed.
        while self.waiting and budget and not batch.preemptions and len(self.running) < self._settings.slots:
            request = self.waiting[0]
            if not self.pool.admit(request):
                break
            self.running.append(self.waiting.popleft())
            if request.scheduled_s is None:
                request.scheduled_s, request.cached_tokens = now_s, request.computed_tokens
                batch.admitted.append(request)
            tokens = self._next_tokens(request, budget)
            self.pool.grow(request, tokens)
            batch.turns.append((request, tokens))
            budget -= tokens
        return batch

    def complete(self, batch: Batch, now_s: float) -> list[Output]:
        outputs = [output for request, tokens in batch.turns if (output := self._take_turn(request, tokens, now_s))]
        for request in [request for request in self.running if request.finished or request.aborted]:
            self.running.remove(request)
            self.pool.release(request)
        if any(request.aborted for request in self.waiting):
            self.waiting = deque(request for request in self.waiting if not request.aborted)
        return outputs

    def _next_tokens(self, request: Request, budget: int) -> int:
        if request.decoding:
            return min(1 + self._settings.draft_tokens, request.reply_tokens - request.generated_tokens, budget)
        return min(request.length - request.computed_tokens, self._settings.long_prefill_tokens or budget, budget)

    def _make_room(self, request: Request, tokens: int, batch: Batch) -> bool:
        """Preempt the newest requests until this one fits, or is itself the newest."""
        while not self.pool.grow(request, tokens):
            victim = self.running.pop()
            self.pool.release(victim)
            victim.decoding = False
            victim.preemptions += 1
            batch.preemptions += 1
            self.waiting.appendleft(victim)
            if victim is request:
                return False
        return True

    def _take_turn(self, request: Request, tokens: int, now_s: float) -> Output | None:
        drafted = tokens - 1 if request.decoding else 0
        accepted = 0
        while accepted < drafted and self._random.random() < self._settings.draft_acceptance:
            accepted += 1
        self.pool.fill(request, tokens - drafted + accepted)
        if request.aborted or request.computed_tokens < request.length:
            return None
        gap_s = now_s - request.outputs[-1][0] if request.outputs else None
        request.decoding = True
        request.generated_tokens += 1 + accepted
        request.outputs.append((now_s, 1 + accepted))
        return Output(request, 1 + accepted, drafted, gap_s)
