"""LMDeploy. Its names look like vLLM's, but `iteration_tokens_total` counts outputs and not steps."""

from dataclasses import replace

from phasetop.collectors.engines.vllm_like import MetricNames, VllmLike, less
from phasetop.collectors.readings.engine import Quirks, Replica
from phasetop.collectors.transport.exposition import Scrape

# Cached tokens are counted when a request ends, so they pair with the prompt lengths taken at the same moment.
_PROMPT = ("request_prompt_tokens_sum", "prompt_tokens_total")


class LmDeploy(VllmLike):
    engine = "lmdeploy"
    paths = frozenset({"/metrics", "/v1/models", "/version"})
    metrics_off = "LMDeploy exports no metrics. Start it without --disable-metrics (older: with --enable-metrics)."
    names = MetricNames(
        prefix="lmdeploy[:_]",
        gauges={
            "running": ("num_requests_running",),
            "waiting": ("num_requests_waiting",),
            "kv_occupancy": ("gpu_cache_usage_perc",),
        },
        counters={
            "generated_tokens": ("generation_tokens_total",),
            "prompt_tokens_cached": ("cached_tokens_total",),
            "drafts": ("spec_decode_num_drafts_total",),
            "draft_tokens": ("spec_decode_num_draft_tokens_total",),
            "accepted_tokens": ("spec_decode_num_accepted_tokens_total",),
        },
        histograms={
            "ttft": ("time_to_first_token_seconds",),
            "itl": ("iter_token_latency",),
            "queue": ("request_queue_time_seconds",),
            "prefill": ("request_prefill_time_seconds",),
            "decode": ("request_decode_time_seconds",),
        },
        others=_PROMPT,
    )

    def quirks(self, scrape: Scrape) -> Quirks:
        # The gauges are refreshed every 10 s.
        return Quirks(estimated=frozenset({"running", "waiting", "kv_occupancy"}), itl_is_per_step=True)

    def replica(self, name: str, scrape: Scrape, replica_count: int) -> Replica:
        replica = self.names.replica(name, scrape)
        computed = less(scrape.total(*_PROMPT), replica.counters.prompt_tokens_cached)
        return replace(replica, counters=replace(replica.counters, prompt_tokens_computed=computed))
