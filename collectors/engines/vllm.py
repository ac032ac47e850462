"""vLLM from 0.6 on, and the servers that export its metrics under another prefix or none: Aphrodite and NIM."""

from dataclasses import dataclass, replace

from phasetop.collectors.engines.adapter import Connection
from phasetop.collectors.engines.vllm_like import START_TIME, MetricNames, VllmLike, label_number, less, share
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.exposition import Scrape

_PROMPT = "prompt_tokens_total"
_BY_SOURCE = "prompt_tokens_by_source_total"
_QUERIES = ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total")
_HITS = ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total")
_LIFETIME_HIT_RATE = "gpu_prefix_cache_hit_rate"
_CACHE_CONFIG = "cache_config_info"
_SLEEP = "engine_sleep_state"


@dataclass(slots=True)
class _PromptSplit:
    """Cached prompt tokens before 0.16, which has no counter for them.

    Hits cannot simply be subtracted: they move at admission and the prompt at its first token, they are in blocks up
    to 0.8.5, and a request that waits for blocks is looked up again. Their ratio to the queries survives all three.
    """

    prompt: float
    queries: float
    hits: float
    cached: float = 0.0
    hit_rate: float = 0.0

    def advance(self, prompt: float, queries: float, hits: float, idle: bool) -> None:
        arrived, open_queries, open_hits = prompt - self.prompt, queries - self.queries, hits - self.hits
        if open_queries > 0:
            self.hit_rate = min(max(open_hits / open_queries, 0.0), 1.0)
        self.cached += arrived * self.hit_rate
        settled = 1.0 if idle or open_queries <= arrived else arrived / open_queries
        self.prompt = prompt
        self.queries += open_queries * settled
        self.hits += open_hits * settled


class Vllm(VllmLike):
    engine = "vllm"
    paths = frozenset({"/metrics", "/v1/metrics", "/v1/models", "/version"})
    metrics_paths = ("/metrics", "/v1/metrics")
    metrics_off = "The server exports no engine metrics. Start it without --disable-log-stats."
    names = MetricNames(
        prefix="(vllm|aphrodite)[:_]",
        gauges={
            "running": ("num_requests_running",),
            "waiting": ("num_requests_waiting",),
            "kv_occupancy": ("kv_cache_usage_perc", "gpu_cache_usage_perc"),
        },
        counters={
            "generated_tokens": ("generation_tokens_total",),
            "steps": ("iteration_tokens_total_count",),
            "preemptions": ("num_preemptions_total",),
            "drafts": ("spec_decode_num_drafts_total",),
            "draft_tokens": ("spec_decode_num_draft_tokens_total",),
            "accepted_tokens": ("spec_decode_num_accepted_tokens_total",),
            "read_bytes": ("estimated_read_bytes_per_gpu_total",),
        },
        histograms={
            "ttft": ("time_to_first_token_seconds",),
            "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
            "queue": ("request_queue_time_seconds",),
            "prefill": ("request_prefill_time_seconds",),
            "decode": ("request_decode_time_seconds",),
            "whole": ("e2e_request_latency_seconds",),
            "step_tokens": ("iteration_tokens_total",),
        },
        others=(_PROMPT, _BY_SOURCE, *_QUERIES, *_HITS, _LIFETIME_HIT_RATE, _CACHE_CONFIG, _SLEEP),
    )

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._splits: dict[str, _PromptSplit] = {}
        self._asleep = False

    def read(self) -> EngineReading:
        reading = super().read()
        if reading.status == "ok" and self._asleep:
            return replace(reading, status="sleeping", message="The engine is asleep. POST /wake_up wakes it.")
        return reading

    def describe(self, info: ServerInfo, scrape: Scrape) -> ServerInfo:
        kv_type = plain_text(scrape.labels(_CACHE_CONFIG).get("cache_dtype", "")) or None
        return replace(info, launch=Launch(key_type=kv_type, value_type=kv_type))

    def quirks(self, scrape: Scrape) -> Quirks:
        self._asleep = scrape.total(_SLEEP, sleep_state="awake") == 0
        exact_split = _BY_SOURCE in scrape or _caching_is_off(scrape)
        return Quirks(
            estimated=frozenset() if exact_split else frozenset({"prefill_tokens_per_s", "cache_hit_rate"}),
            itl_is_per_step=True,
            # Several API servers share one registry, which has no process metrics.
            steps_may_repeat=START_TIME not in scrape,
        )

    def replica(self, name: str, scrape: Scrape, replica_count: int) -> Replica:
        replica = self.names.replica(name, scrape)
        prompt = scrape.total(_PROMPT)
        computed = scrape.total(_BY_SOURCE, source="local_compute")
        if computed is not None:
            cached = less(scrape.total(_BY_SOURCE), computed)
        else:
            cached = 0.0 if _caching_is_off(scrape) else self._cached_tokens(replica, scrape, prompt)
            computed = less(prompt, cached)
        pool = _pool_tokens(scrape, replica_count)
        return replace(
            replica,
            kv_pool_tokens=pool,
            context_tokens=None if pool is None or replica.kv_occupancy is None else pool * replica.kv_occupancy,
            cache_hit_rate=share(scrape.highest(_LIFETIME_HIT_RATE)),
            counters=replace(
                replica.counters,
                prompt_tokens_computed=computed,
                prompt_tokens_cached=cached,
                prompt_tokens_admitted=None if _caching_is_off(scrape) else scrape.total(_QUERIES[0]),
            ),
        )

    def _cached_tokens(self, replica: Replica, scrape: Scrape, prompt: float | None) -> float | None:
        queries, hits = scrape.total(*_QUERIES), scrape.total(*_HITS)
        if prompt is None or queries is None or hits is None:
            return None
        split = self._splits.get(replica.name)
        if split is None or prompt < split.prompt:
            split = self._splits[replica.name] = _PromptSplit(0.0, 0.0, 0.0)
            split.advance(prompt, queries, hits, idle=True)
        else:
            split.advance(prompt, queries, hits, idle=replica.running == 0)
        return split.cached


def _caching_is_off(scrape: Scrape) -> bool:
    return scrape.labels(_CACHE_CONFIG).get("enable_prefix_caching") == "False"


def _pool_tokens(scrape: Scrape, replica_count: int) -> float | None:
    config = scrape.labels(_CACHE_CONFIG)
    if tokens := label_number(config, "kv_cache_size_tokens"):
        return tokens
    blocks, block_size = label_number(config, "num_gpu_blocks"), label_number(config, "block_size")
    # Under data parallelism each engine's row holds the blocks of all.
    return blocks * block_size / replica_count if blocks and block_size else None
