"""All that a probe found. Every figure is worked out from the finished requests, so a partial result is a result."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from msgspec import Struct, field

from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.stream import Failure, FailureKind
from phasetop.monitor.formats.stats import median
from phasetop.monitor.probe.results.concurrency import Concurrency, Interference, find_concurrency, find_interference
from phasetop.monitor.probe.results.sample import LEAST_TIMED_TOKENS, Sample
from phasetop.monitor.probe.results.speeds import Decode, Floor, Quick, find_floor, find_quick, having
from phasetop.monitor.probe.results.sweeps import (
    CacheTrial,
    DepthSweep,
    PromptSweep,
    find_cache_trial,
    find_depth_sweep,
    find_prompt_sweep,
)
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.bandwidth import bandwidth_view
from phasetop.monitor.roofline.step_cost import Step
from phasetop.monitor.snapshot.bandwidth import BandwidthView, Load
from phasetop.monitor.snapshot.hardware import DeviceView
from phasetop.monitor.snapshot.server import ProbeSpeeds, Snapshot

Sanity = Literal["ok", "garbled", "inconclusive"]
Answer = Literal["right", "wrong", "unfinished"]

SINGLE_TESTS = ("quick", "prompt", "depth", "cache", "concurrency", "interference")


class ProbeResult(Struct, frozen=True, dict=True):
    test: str
    server: Snapshot
    budget_s: float
    model: str | None = None
    started_at: str | None = None  # UTC, in ISO 8601
    elapsed_s: float = 0.0
    context_limit: int | None = None
    samples: tuple[Sample, ...] = ()
    failures: tuple[Failure, ...] = ()  # one for each request that failed
    stopped_by: Failure | None = None
    answer: Answer | None = None  # to the sanity question
    load_s: float | None = None
    reloaded: bool = False  # the model was loaded again in mid-probe
    speculative: bool = False
    contention: Mapping[str, bool | None] = field(default_factory=dict)  # by test; None is "cannot be told"
    notes: tuple[tuple[str, str], ...] = ()  # a test, and how it had to differ from its plan
    cancelled: bool = False
    finished: bool = False
    disturbances: tuple[str, ...] | None = None  # by other programs; None where the server's machine is not seen
    phasetop_version: str | None = None
    system: str | None = None  # that the probe was sent from

    @property
    def tests(self) -> tuple[str, ...]:
        return SINGLE_TESTS if self.test == "all" else (self.test,)

    @cached_property
    def floor(self) -> Floor | None:
        return find_floor(self.samples)

    @cached_property
    def quick(self) -> Quick | None:
        return find_quick(self.samples)

    @cached_property
    def prompt(self) -> PromptSweep | None:
        return find_prompt_sweep(self.samples, self.context_limit)

    @cached_property
    def depth(self) -> DepthSweep | None:
        return find_depth_sweep(self.samples)

    @cached_property
    def cache(self) -> CacheTrial | None:
        return find_cache_trial(self.samples)

    @cached_property
    def concurrency(self) -> Concurrency | None:
        return find_concurrency(self.samples)

    @cached_property
    def interference(self) -> Interference | None:
        return find_interference(self.samples)

    @property
    def without_figures(self) -> tuple[str, ...]:
        found = (self.quick, self.prompt, self.depth, self.cache, self.concurrency, self.interference)
        return tuple(name for name, each in zip(SINGLE_TESTS, found, strict=True) if name in self.tests and not each)

    @property
    def failure_counts(self) -> dict[FailureKind, int]:
        return dict(Counter(each.kind for each in self.failures))

    @property
    def failed(self) -> bool:
        """It was stopped by the server, measured nothing, or got garbage. Cancelling is not failing."""
        if self.cancelled or not self.finished:
            return False
        return bool(self.stopped_by) or self.without_figures == self.tests or self.sanity == "garbled"

    @property
    def message(self) -> str | None:
        """Why it is not a whole result."""
        if self.cancelled:
            kept = self.without_figures != self.tests
            return "Cancelled. The finished results are kept." if kept else "Cancelled before any result."
        if not self.failed:
            return None
        if self.stopped_by:
            return self.stopped_by.message
        if self.without_figures != self.tests:
            return "The output is garbled, so its speed means nothing. Check the model file, its quant and the build."
        if self.failures:
            return self.failures[-1].message
        if self.notes:
            return self.notes[-1][1]
        return f"Nothing could be measured within {self.budget_s:g} s. Give a larger --budget."

    @property
    def contended(self) -> bool | None:
        verdicts = set(self.contention.values())
        return True if True in verdicts else False if verdicts == {False} else None

    @cached_property
    def sanity(self) -> Sanity:
        judged = [each for each in self.samples if each.tag.role == "warm_up" or each.chunks >= LEAST_TIMED_TOKENS]
        broken = sum(each.flaw in ("garbage", "stuck") for each in judged)
        # A model that is made to write past its end token may stick on one, and be sound.
        garbage = sum(each.flaw == "garbage" for each in judged)
        if 2 * (garbage if self.answer == "right" else broken) > len(judged):
            return "garbled"
        return "ok" if self.answer == "right" else "inconclusive"

    @property
    def warm_up_s(self) -> float | None:
        """The first request's wait, less the loading of the model."""
        first = having(self.samples, None, "warm_up")
        return max(first[0].ttft_s - (self.load_s or 0.0), 0.0) or None if first else None

    @property
    def hardware(self) -> str | None:
        serving = self.server.hardware.serving
        names = Counter(each.name for each in [each for each in serving if each.kind == "gpu"] or serving)
        return " + ".join(name if many == 1 else f"{many} × {name}" for name, many in names.items()) or None

    @property
    def host(self) -> DeviceView | None:
        return next((each for each in self.server.hardware.devices if each.kind == "cpu"), None)

    @property
    def flags(self) -> tuple[str, ...] | None:
        """Those that bear on speed. None where the server's command line cannot be seen."""
        info = self.server.info
        return info.launch.flags if info and info.launch.read else None

    @cached_property
    def ceilings(self) -> BandwidthView:
        """The quick test's speeds against what the hardware could do."""
        quick = self.quick
        if quick is None:
            return BandwidthView()
        decode = quick.decode if quick.decode and quick.decode.counted else None
        # Tokens that arrive together may come from one pass, or from a buffer. Only drafting beats the ceiling.
        view = self._against_ceiling(quick, decode, 1.0)
        if decode and (self.speculative or ((view.decode_utilisation or 0.0) > 1 and decode.tokens_per_burst > 1.25)):
            return self._against_ceiling(quick, decode, max(decode.tokens_per_burst, 1.0))
        return view

    def _against_ceiling(self, quick: Quick, decode: Decode | None, per_step: float) -> BandwidthView:
        server = self.server
        steps_per_s = decode.tokens_per_s.median / per_step if decode else 0.0
        cached = quick.cold_cached_tokens or 0.0
        load = Load(
            steps_per_s=steps_per_s,
            batch=1.0,
            tokens_per_step=per_step,
            verified_per_step=per_step,
            context_tokens=quick.prompt_tokens + (decode.output_tokens / 2 if decode else 0.0),
            decode_step_s=1 / steps_per_s if steps_per_s else None,
            prefill_speed_tokens_per_s=median(quick.prefill_tokens_per_s),
            prompt_tokens=quick.prompt_tokens - cached,
            cached_tokens=cached,
            replicas=max(len(server.replicas), 1),
        )
        launch, gpu_share = (server.info.launch, server.info.gpu_share) if server.info else (Launch(), None)
        return bandwidth_view(load, server.shape, None, server.hardware, launch, gpu_share)

    @property
    def depth_bytes_per_s(self) -> tuple[float | None, float | None]:
        """How fast the weights are read, and how fast the KV cache: the depth test tells the two apart."""
        sweep, shape = self.depth, self.server.shape
        if not (sweep and sweep.base_s and sweep.slope_s and shape) or self.speculative:
            return None, None
        near, far = (Step(context_tokens=sweep.points[end].context_tokens) for end in (0, -1))
        added = roofline.cache_bytes(shape, far) - roofline.cache_bytes(shape, near)
        added_s = (far.context_tokens - near.context_tokens) * sweep.slope_s
        return roofline.weight_bytes(shape) / sweep.base_s, added / added_s if shape.kv_known and added_s else None

    def speeds(self) -> ProbeSpeeds | None:
        """The quick test's medians, to stand in for figures that the server does not expose."""
        quick = self.quick
        if quick is None or self.sanity == "garbled":
            return None
        decode = quick.decode if quick.decode and quick.decode.counted else None
        return ProbeSpeeds(
            ttft_s=quick.ttft_s.median,
            prefill_tokens_per_s=median(quick.prefill_tokens_per_s),
            decode_tokens_per_s=decode.tokens_per_s.median if decode else None,
            prompt_tokens=quick.prompt_tokens,
            output_tokens=decode.output_tokens if decode else None,
            cached_ttft_s=median(quick.cached_ttft_s),
            first_answer_s=median(quick.first_answer_s),
            load_s=self.load_s,
        )


class ProbeProgress(Struct, frozen=True):
    share_done: float
    step: str
    partial: ProbeResult
