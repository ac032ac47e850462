"""vLLM from 0.6 on, and the servers that export its metrics under another prefix or none: Ray Serve, Aphrodite, NIM."""

from msgspec import Struct

from phasetop.collectors.engines.adapter import Connection
from phasetop.collectors.engines.outcomes import replies_of
from phasetop.collectors.engines.vllm_like import START_TIME, MetricNames, VllmLike, label_number, less, share
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Counters, EngineReading, Quirks, Replica, ServerInfo, WaitReason
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Labels, Scrape

_PROMPT = "prompt_tokens_total"
_BY_SOURCE = "prompt_tokens_by_source_total"
_QUERIES = ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total")
_HITS = ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total")
_LIFETIME_HIT_RATE = "gpu_prefix_cache_hit_rate"
_CACHE_CONFIG = "cache_config_info"
_SLEEP = "engine_sleep_state"
_REPLIES, _FINISHED = "http_requests_total", "request_success_total"
_FINISHED_PARENTS = "request_params_n_count"  # a request for n choices finishes n times, but is here once
_WAITING_BY_REASON, _LORA = "num_requests_waiting_by_reason", "lora_requests_info"


class _PromptSplit(Struct):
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
    replica_labels = ("ReplicaId", "engine")  # the first is Ray Serve's
    names = MetricNames(
        prefix="(ray_)?(vllm|aphrodite)[:_]",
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
        others=(
            *(_PROMPT, _BY_SOURCE, *_QUERIES, *_HITS, _LIFETIME_HIT_RATE, _CACHE_CONFIG, _SLEEP),
            *(_REPLIES, _FINISHED, _FINISHED_PARENTS, _WAITING_BY_REASON, _LORA),
        ),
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
        lora_slots = label_number(scrape.labels(_LORA), "max_lora")
        return replace(info, launch=Launch(key_type=kv_type, value_type=kv_type, lora_slots=lora_slots))

    def outcomes(self, counters: Counters, scrape: Scrape) -> Counters:
        """A client that leaves is in no counter of vLLM's: it shows as a successful reply with no finished request."""
        finished = scrape.total(_FINISHED)
        aborted, broken = (scrape.total(_FINISHED, finished_reason=why) or 0.0 for why in ("abort", "error"))
        replies = replies_of(scrape, _REPLIES, "handler", "status")
        if replies is None:  # so refusals and departures are unseen, and only a count above 0 says anything
            return replace(
                counters, ended_requests=finished, failed_requests=broken or None, abandoned_requests=aborted or None
            )
        broken_streams = max(broken - replies.server_errors, 0.0)  # their status was sent before they broke
        counters = replace(counters, ended_requests=replies.total, failed_requests=replies.errors + broken_streams)
        if finished is None:
            return counters
        completed = min(finished, scrape.total(_FINISHED_PARENTS) or finished) - aborted - broken
        return replace(counters, unfinished_replies=replies.successful - broken_streams - completed)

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
        pool = self._pool_tokens(scrape.labels(_CACHE_CONFIG), replica_count)
        return replace(
            replica,
            wait_reason=_wait_reason(replica, scrape),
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

    def _pool_tokens(self, config: Labels, replica_count: int) -> float | None:
        if tokens := label_number(config, "kv_cache_size_tokens"):
            return tokens
        blocks, block_size = label_number(config, "num_gpu_blocks"), label_number(config, "block_size")
        if not blocks or not block_size or label_number(config, "mamba_block_size"):
            return None  # a hybrid model's blocks are larger than it says, and some hold state
        return self.believable_pool(blocks * block_size / replica_count)  # each row holds the blocks of all replicas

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


def _wait_reason(replica: Replica, scrape: Scrape) -> WaitReason | None:
    """What holds back most of the queue, where that is not a lack of slots or KV."""
    deferred = scrape.total(_WAITING_BY_REASON, reason="deferred")
    if not replica.waiting or (deferred is not None and deferred < replica.waiting / 2):
        return None
    if _adapters_are_full(scrape):
        return "lora"
    return "deferred" if deferred else None


def _adapters_are_full(scrape: Scrape) -> bool:
    """Each set of adapters ever seen keeps its series, whose value is the time at which it was last true."""
    labels, _ = max(scrape.series(_LORA), key=lambda series: series[1], default=({}, 0.0))
    running, waiting = (
        set(labels.get(f"{state}_lora_adapters", "").split(",")) - {""} for state in ("running", "waiting")
    )
    limit = label_number(labels, "max_lora")
    return limit is not None and len(running) >= limit and bool(waiting - running)
