"""The series of vLLM 0.35, each moving when vLLM's does: all at the end of a step, and some only at a request's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from phasetop.demo.scheduler import Output, Scheduler
from phasetop.demo.settings import BLOCK_TOKENS, EngineSettings
from phasetop.demo.step import FinishedRequest, Step

_START_TIME_S = 1.79e9  # fixed, so that the same seed gives the same text


def _edges(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))


_TTFT_EDGES = _edges(".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560")
_GAP_EDGES = _edges(".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80")
_REQUEST_EDGES = _edges(".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680")
_STEP_EDGES = _edges("1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384")
_REQUEST_TIMES = (
    "e2e_request_latency_seconds",
    "request_queue_time_seconds",
    "request_inference_time_seconds",
    "request_prefill_time_seconds",
    "request_decode_time_seconds",
)
_REQUEST_SIZES = ("request_prompt_tokens", "request_generation_tokens", "request_prefill_kv_computed_tokens")
_COUNTERS = (
    "estimated_flops_per_gpu_total",
    "estimated_read_bytes_per_gpu_total",
    "estimated_write_bytes_per_gpu_total",
    "prefix_cache_queries_total",
    "prefix_cache_hits_total",
    "num_preemptions_total",
    "prompt_tokens_total",
    "prompt_tokens_cached_total",
    "generation_tokens_total",
)
_DRAFT_COUNTERS = (
    "spec_decode_num_drafts_total",
    "spec_decode_num_draft_tokens_total",
    "spec_decode_num_accepted_tokens_total",
)


class _Histogram:
    def __init__(self, edges: Sequence[float]) -> None:
        self._edges = edges
        self._counts = [0] * (len(edges) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._edges, value)] += 1
        self._sum += value

    def lines(self, name: str, labels: str) -> Iterator[str]:
        yield f"# TYPE vllm:{name} histogram"
        for edge, count in zip((*self._edges, "+Inf"), accumulate(self._counts), strict=True):
            yield f'vllm:{name}_bucket{{{labels},le="{edge}"}} {count}.0'
        yield f"vllm:{name}_count{{{labels}}} {sum(self._counts)}.0"
        yield f"vllm:{name}_sum{{{labels}}} {self._sum}"


class Metrics:
    def __init__(self, model_name: str, settings: EngineSettings) -> None:
        self._settings = settings
        self._labels = f'engine="0",model_name="{model_name}"'
        self._running = self._waiting = 0
        self._kv_occupancy = 0.0
        self._counters = dict.fromkeys(_COUNTERS + (_DRAFT_COUNTERS if settings.draft_tokens else ()), 0.0)
        self._finished: dict[str, float] = dict.fromkeys(("stop", "length", "abort", "error", "repetition"), 0.0)
        self._accepted_at: defaultdict[int, float] = defaultdict(float)
        sizes = [float(digit * 10**power) for power in range(7) for digit in (1, 2, 5)]
        size_edges = [size for size in sizes if size <= settings.context_limit]
        self._histograms = {
            "iteration_tokens_total": _Histogram(_STEP_EDGES),
            "time_to_first_token_seconds": _Histogram(_TTFT_EDGES),
            "inter_token_latency_seconds": _Histogram(_GAP_EDGES),
            "request_time_per_output_token_seconds": _Histogram(_GAP_EDGES),
            **{name: _Histogram(_REQUEST_EDGES) for name in _REQUEST_TIMES},
            **{name: _Histogram(size_edges) for name in _REQUEST_SIZES},
        }

    def record_step(self, step: Step, outputs: list[Output], scheduler: Scheduler, now_s: float) -> None:
        counters = self._counters
        self._running, self._waiting = len(scheduler.running), len(scheduler.waiting)
        self._kv_occupancy = scheduler.pool.occupancy
        counters["num_preemptions_total"] += step.batch.preemptions
        if self._settings.prefix_caching:
            for request in step.batch.admitted:
                counters["prefix_cache_queries_total"] += request.prompt_tokens
                counters["prefix_cache_hits_total"] += request.cached_tokens
        if self._settings.byte_counters:
            counters["estimated_flops_per_gpu_total"] += step.flops
            counters["estimated_read_bytes_per_gpu_total"] += step.read_bytes
            counters["estimated_write_bytes_per_gpu_total"] += step.written_bytes
        if outputs:  # a prefill chunk that emits nothing is no iteration
            self._record_outputs(outputs, now_s)

    def record_finish(self, request: FinishedRequest) -> None:
        """Never called for a client that hung up: vLLM does not count even its abort."""
        self._finished[request.finish_reason] += 1
        observed = {
            "e2e_request_latency_seconds": request.ttft_s + request.decode_s,
            "request_queue_time_seconds": request.queue_s,
            "request_inference_time_seconds": request.prefill_s + request.decode_s,
            "request_prefill_time_seconds": request.prefill_s,
            "request_decode_time_seconds": request.decode_s,
            "request_time_per_output_token_seconds": request.decode_s / max(request.generated_tokens - 1, 1),
            "request_prompt_tokens": request.prompt_tokens,
            "request_generation_tokens": request.generated_tokens,
            "request_prefill_kv_computed_tokens": request.prompt_tokens - request.cached_tokens,
        }
        for name, value in observed.items():
            self._histograms[name].observe(value)

    def exposition(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _record_outputs(self, outputs: list[Output], now_s: float) -> None:
        counters, gaps = self._counters, self._histograms["inter_token_latency_seconds"]
        generated = computed = 0
        for request, tokens, drafted, gap_s in outputs:
            generated += tokens
            if gap_s is None:  # the whole prompt is counted now, however many steps it took
                computed += request.prompt_tokens - request.cached_tokens
                counters["prompt_tokens_total"] += request.prompt_tokens
                counters["prompt_tokens_cached_total"] += request.cached_tokens
                self._histograms["time_to_first_token_seconds"].observe(now_s - request.arrived_s)
            else:
                gaps.observe(gap_s)
            if drafted:
                counters["spec_decode_num_drafts_total"] += 1
                counters["spec_decode_num_draft_tokens_total"] += drafted
                counters["spec_decode_num_accepted_tokens_total"] += tokens - 1
                for position in range(tokens - 1):
                    self._accepted_at[position] += 1
        counters["generation_tokens_total"] += generated
        self._histograms["iteration_tokens_total"].observe(generated + computed)

    def _lines(self) -> Iterator[str]:
        yield "# TYPE process_start_time_seconds gauge"
        yield f"process_start_time_seconds {_START_TIME_S}"
        yield from self._single("num_requests_running", self._running)
        yield from self._single("num_requests_waiting", self._waiting)
        yield from self._split("num_requests_waiting_by_reason", "reason", {"capacity": self._waiting, "deferred": 0})
        yield from self._split(
            "engine_sleep_state", "sleep_state", {"awake": 1, "weights_offloaded": 0, "discard_all": 0}
        )
        yield from self._single("kv_cache_usage_perc", self._kv_occupancy)
        for name, value in self._counters.items():
            yield from self._single(name, value)
        cached = self._counters["prompt_tokens_cached_total"]
        computed = self._counters["prompt_tokens_total"] - cached
        sources = {"local_compute": computed, "local_cache_hit": cached, "external_kv_transfer": 0.0}
        yield from self._split("prompt_tokens_by_source_total", "source", sources)
        yield from self._split("request_success_total", "finished_reason", self._finished)
        if positions := {str(position): self._accepted_at[position] for position in range(self._settings.draft_tokens)}:
            yield from self._split("spec_decode_num_accepted_tokens_per_pos_total", "position", positions)
        for name, histogram in self._histograms.items():
            yield from histogram.lines(name, self._labels)
        yield from self._cache_config()

    def _single(self, name: str, value: float) -> Iterator[str]:
        yield _type_line(name)
        yield f"vllm:{name}{{{self._labels}}} {float(value)}"

    def _split(self, name: str, label: str, values: dict[str, float]) -> Iterator[str]:
        yield _type_line(name)
        for key, value in values.items():
            yield f'vllm:{name}{{{self._labels},{label}="{key}"}} {float(value)}'

    def _cache_config(self) -> Iterator[str]:
        blocks = self._settings.kv_pool_tokens // BLOCK_TOKENS
        config = {
            "block_size": BLOCK_TOKENS,
            "cache_dtype": "auto",
            "enable_prefix_caching": self._settings.prefix_caching,
            "engine": 0,
            "kv_cache_size_tokens": blocks * BLOCK_TOKENS,
            "num_gpu_blocks": blocks + 1,  # vLLM keeps one block back as padding
            "sliding_window": None,
        }
        labels = ",".join(f'{name}="{value}"' for name, value in config.items())
        yield _type_line("cache_config_info")
        yield f"vllm:cache_config_info{{{labels}}} 1.0"


def _type_line(name: str) -> str:
    return f"# TYPE vllm:{name} {'counter' if name.endswith('_total') else 'gauge'}"
