"""TensorRT-LLM. Its `/metrics` is a queue that reading drains, so only `/prometheus/metrics` is asked for."""

from phasetop.collectors.engines.vllm_like import MetricNames, VllmLike, label_number, less
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Counters, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Scrape

_PROMPT = "prompt_tokens_total"
_CACHED_PER_REQUEST = "prompt_cached_tokens_per_request_sum"
_FINISHED, _ERRORS = "request_success_total", "request_error_total"
_BATCH_LIMIT = "max_batch_size_runtime"
_USED, _MOST, _BLOCK = "kv_cache_used_blocks", "kv_cache_max_blocks", "kv_cache_tokens_per_block"
_MODEL, _PARALLEL, _KV = "model_config_info", "parallel_config_info", "kv_cache_config_info"
_NEEDS_ITERATION_STATS = "Set enable_iter_perf_stats: true in the server's extra options."
_NO_STEPS = "TensorRT-LLM exports no step counter. The probe measures the decode speed."


class TrtLlm(VllmLike):
    engine = "trtllm"
    paths = frozenset({"/prometheus/metrics", "/v1/models", "/version"})
    metrics_paths = ("/prometheus/metrics",)
    metrics_off = (
        "TensorRT-LLM has exported no metrics. Set return_perf_metrics: true and enable_iter_perf_stats: true."
    )
    replica_labels = ()  # only some series carry `dp_rank`, so the ranks add up to one replica
    names = MetricNames(
        prefix="trtllm[:_]",
        gauges={
            "running": ("num_requests_running",),
            "waiting": ("num_requests_waiting",),
            "kv_occupancy": ("kv_cache_utilization",),
        },
        counters={
            "generated_tokens": ("generation_tokens_total",),
            # The counter is absent until the first hit, but the histogram also takes requests without one.
            "prompt_tokens_cached": ("prompt_cached_tokens_total", _CACHED_PER_REQUEST),
            "draft_tokens": ("spec_decode_num_draft_tokens_total",),
            "accepted_tokens": ("spec_decode_num_accepted_tokens_total",),
        },
        histograms={
            "ttft": ("time_to_first_token_seconds",),
            "itl": ("time_per_output_token_seconds",),
            "queue": ("request_queue_time_seconds",),
            "prefill": ("request_prefill_time_seconds",),
            "decode": ("request_decode_time_seconds",),
            "whole": ("e2e_request_latency_seconds",),
        },
        others=(
            *(_PROMPT, _USED, _MOST, _BLOCK, _MODEL, _PARALLEL, _KV, "spec_decode_acceptance_length"),
            *(_FINISHED, _ERRORS, _BATCH_LIMIT),
        ),
    )

    def describe(self, info: ServerInfo, scrape: Scrape) -> ServerInfo:
        model, parallel = scrape.labels(_MODEL), scrape.labels(_PARALLEL)
        kv_type = plain_text(scrape.labels(_KV).get("cache_dtype", "")) or None
        launch = Launch(
            tensor_parallel=label_number(parallel, "tensor_parallel_size"),
            pipeline_parallel=label_number(parallel, "pipeline_parallel_size"),
            key_type=kv_type,
            value_type=kv_type,
        )
        return replace(
            info,
            context_limit=info.context_limit or label_number(model, "max_model_len"),
            device=plain_text(model.get("gpu_type", "")) or None,
            launch=launch,
        )

    def outcomes(self, counters: Counters, scrape: Scrape) -> Counters:
        finished, errors = scrape.total(_FINISHED), scrape.total(_ERRORS)
        if errors is None and _CACHED_PER_REQUEST in scrape:  # a version with that series counts errors too
            errors = 0.0
        return replace(
            counters,
            ended_requests=None if finished is None and errors is None else (finished or 0.0) + (errors or 0.0),
            failed_requests=errors,
            abandoned_requests=scrape.total(_FINISHED, finished_reason="cancelled"),
        )

    def quirks(self, scrape: Scrape) -> Quirks:
        gauges = ("running", "waiting", "kv_occupancy")  # refreshed only when a request ends
        return Quirks(
            missing=(*((figure, _NEEDS_ITERATION_STATS) for figure in gauges), ("steps_per_s", _NO_STEPS)),
            estimated=frozenset({*gauges, "itl_mean_s"}),
            counts_at_request_end=True,
            histograms_start_late=True,
        )

    def replica(self, name: str, scrape: Scrape, replica_count: int) -> Replica:
        replica = self.names.replica(name, scrape)
        block, used, most = scrape.highest(_BLOCK), scrape.total(_USED), scrape.total(_MOST)
        computed = less(scrape.total(_PROMPT), replica.counters.prompt_tokens_cached)
        return replace(
            replica,
            slot_limit=int(max(scrape.total(_BATCH_LIMIT) or 0, 0)) or None,
            kv_pool_tokens=self.believable_pool(most * block if most and block else None),
            context_tokens=used * block if used is not None and block else None,
            tokens_per_step=scrape.highest("spec_decode_acceptance_length") or None,
            counters=replace(replica.counters, prompt_tokens_computed=computed),
        )
