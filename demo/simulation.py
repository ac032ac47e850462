"""The engine, its GPU and its users on one virtual clock."""

import heapq
import itertools
import math
from collections import deque
from random import Random

from phasetop.demo.cost import CostModel, Work
from phasetop.demo.gpu import Gpu
from phasetop.demo.metrics import Metrics
from phasetop.demo.request import Request
from phasetop.demo.scenarios import Scenario
from phasetop.demo.scheduler import Output, Scheduler
from phasetop.demo.step import FinishedRequest, Step
from phasetop.demo.traffic import User, unique_text

_WORKSPACE_BYTES = 1700 << 20  # the CUDA context, graphs and activations
_REMEMBERED_REQUESTS = 200


class Simulation:
    """Starts warmed up, so `now_s` begins at the scenario's `warm_up_s`. Its owner keeps threads apart."""

    def __init__(self, scenario: Scenario) -> None:
        model, settings = scenario.model, scenario.engine
        self.scenario = scenario
        self.now_s = 0.0
        self._random = Random(scenario.seed)
        self._cost = CostModel(model, scenario.card, settings)
        self.coefficients = self._cost.coefficients
        self.scheduler = Scheduler(settings, self._random)
        self.metrics = Metrics(model.name, settings)
        pool_bytes = settings.kv_pool_tokens * model.kv_bytes_per_token
        weight_bytes = max(model.stored_weight_bytes - settings.cpu_offload_bytes, 0)
        self.gpu = Gpu(scenario.card, int(weight_bytes + pool_bytes) + _WORKSPACE_BYTES)
        self.finished: deque[Request] = deque(maxlen=_REMEMBERED_REQUESTS)
        self._arrivals: list[tuple[float, int, Request]] = []
        self._arrival_numbers = itertools.count()
        self._step: Step | None = None
        self._step_ends_s = 0.0
        self._start_users()
        self.advance_to(scenario.warm_up_s)

    def submit(self, request: Request) -> None:
        due_s = request.arrived_s + self.scenario.engine.frontend_s
        heapq.heappush(self._arrivals, (due_s, next(self._arrival_numbers), request))

    @property
    def next_event_s(self) -> float:
        """No request gets a token before this."""
        if self._step is not None:
            return self._step_ends_s
        return self._arrivals[0][0] if self._arrivals else math.inf

    def advance_to(self, time_s: float) -> None:
        while (event_s := self.next_event_s) <= time_s:
            self._pass_time(event_s)
            if self._step is not None:
                self._record(self._step, self.scheduler.complete(self._step.batch, self.now_s))
            self._begin_step()
        self._pass_time(time_s)

    def _start_users(self) -> None:
        longest_tokens = self.scenario.engine.longest_request_tokens
        for habits in self.scenario.traffic:
            system = unique_text(self._random, habits.system_tokens)
            for _ in range(habits.count):
                # With a generator each, users ask the same things however the server treats the others.
                random = Random(self._random.getrandbits(64))
                User(habits, system, random, longest_tokens, self.submit).ask_after_pause(0.0)

    def _pass_time(self, time_s: float) -> None:
        if time_s > self.now_s:
            self.gpu.run(time_s - self.now_s)
            self.now_s = time_s

    def _begin_step(self) -> None:
        while self._arrivals and self._arrivals[0][0] <= self.now_s:
            _, _, request = heapq.heappop(self._arrivals)
            if not request.aborted:
                self.scheduler.waiting.append(request)
        batch = self.scheduler.schedule(self.now_s)
        if not batch.turns:
            self._step = None
            self.gpu.load(None)
            return
        cost, work, clock_share = self._cost, batch.work(), self.gpu.choose_clock()
        time = cost.time(work, clock_share)
        decode_s = cost.time(Work(work.decode_tokens, work.decode_context_tokens), clock_share).total_s
        stretch = 1 + self.scenario.engine.jitter * self._random.uniform(-1, 1)
        self._step = Step(
            batch,
            work,
            seconds=time.total_s * stretch,
            decode_s=decode_s * stretch if work.decode_tokens else 0.0,
            read_bytes=cost.read_bytes(work),
            written_bytes=cost.written_bytes(work),
            flops=cost.flops(work),
        )
        self._step_ends_s = self.now_s + self._step.seconds
        self.gpu.load(time)

    def _record(self, step: Step, outputs: list[Output]) -> None:
        self.metrics.record_step(step, outputs, self.scheduler, self.now_s)
        for request in (output.request for output in outputs if output.request.finished):
            self.finished.append(request)
            self.metrics.record_finish(FinishedRequest.of(request, self.scenario.engine.frontend_s))
            if request.on_finish is not None:
                request.on_finish(self.now_s)
