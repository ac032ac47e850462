"""LMDeploy. Its names look like vLLM's, but `iteration_tokens_total` counts outputs and not steps."""

from phasetop.collectors.engines.adapter import Connection
from phasetop.collectors.engines.vllm_like import MetricNames, VllmLike, less
from phasetop.collectors.readings.engine import Counters, Quirks, Replica
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Scrape

_PROMPT, _ENDED_PROMPTS = "prompt_tokens_total", "request_prompt_tokens_sum"
_WAITING_FOR_HANDLE = "num_api_requests_waiting"  # beyond --max-batch-size, so the scheduler has not seen them
_SUCCEEDED, _FAILED = "num_requests_succeeded", "num_requests_failed"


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
            "whole": ("e2e_request_latency_seconds",),
        },
        others=(_PROMPT, _ENDED_PROMPTS, _WAITING_FOR_HANDLE, _SUCCEEDED, _FAILED),
    )

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._generated: dict[str, float] = {}  # by replica, at the last reading

    def outcomes(self, counters: Counters, scrape: Scrape) -> Counters:
        """LMDeploy has one count for errors and for clients that left, and calls them all failed."""
        succeeded, failed = scrape.total(_SUCCEEDED), scrape.total(_FAILED)
        if succeeded is None or failed is None:
            return counters
        return replace(counters, ended_requests=succeeded + failed, failed_requests=failed)

    def quirks(self, scrape: Scrape) -> Quirks:
        # The gauges are refreshed every 10 s.
        return Quirks(estimated=frozenset({"running", "waiting", "kv_occupancy"}), itl_is_per_step=True)

    def replica(self, name: str, scrape: Scrape, replica_count: int) -> Replica:
        replica = self.names.replica(name, scrape)
        cached = replica.counters.prompt_tokens_cached
        # Cached tokens are counted when a request ends, so they pair with the prompt lengths taken at that moment.
        prompt = scrape.total(_ENDED_PROMPTS, _PROMPT) if cached else scrape.total(_PROMPT, _ENDED_PROMPTS)
        outside = scrape.total(_WAITING_FOR_HANDLE)
        return replace(
            replica,
            running=self._running(replica),
            waiting=replica.waiting if outside is None else outside + (replica.waiting or 0.0),
            counters=replace(replica.counters, prompt_tokens_computed=less(prompt, cached)),
        )

    def _running(self, replica: Replica) -> float | None:
        """A request that is making tokens runs, although the gauge has yet to show it."""
        generated, first, ended = replica.counters.generated_tokens, replica.latencies.ttft, replica.latencies.decode
        if generated is None or first is None or ended is None:
            return replica.running
        before, self._generated[replica.name] = self._generated.get(replica.name, generated), generated
        return 1.0 if not replica.running and generated > before and first.count > ended.count else replica.running
