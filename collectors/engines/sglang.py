"""SGLang. Its `/health` generates a token and several of its GET routes act, so the allow-list matters most here."""

from dataclasses import replace
from typing import Any

from phasetop.collectors.engines.adapter import SERVER_FIGURES, Adapter, Connection
from phasetop.collectors.engines.vllm_like import MetricNames, label_number, less
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Counters, EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.exposition import Labels, Scrape
from phasetop.collectors.transport.json_fields import amount, objects, whole, words

_METRICS_OFF = "SGLang's metrics are off. Start it with --enable-metrics."
_LIVE_TOKENS = "realtime_tokens_total"
_PASSES = "cuda_graph_passes_total"
_DEVICE_TIME = ("forward_execution_seconds_total", "gpu_execution_seconds_total")
_PROMPT, _CACHED, _GENERATED = "prompt_tokens_total", "cached_tokens_total", "generation_tokens_total"

# Reported by each replica's scheduler.
_SCHEDULER = MetricNames(
    prefix="sglang[:_]",
    gauges={"running": ("num_running_reqs",), "waiting": ("num_queue_reqs",), "kv_occupancy": ("token_usage",)},
    counters={"preemptions": ("num_retracted_requests_total",)},
    histograms={"queue": ("queue_time_seconds",)},
    others=(
        *(_LIVE_TOKENS, _PASSES, *_DEVICE_TIME, _PROMPT, _CACHED, _GENERATED),
        *("max_total_num_tokens", "num_used_tokens", "decode_sum_seq_lens", "spec_accept_length"),
    ),
)
# Reported once for the whole server.
_FRONTEND = {
    "ttft": ("time_to_first_token_seconds",),
    "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
}


class Sglang(Adapter):
    engine = "sglang"
    paths = frozenset({"/metrics", "/v1/loads", "/v1/models", "/server_info", "/get_server_info"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._reader = replace(_SCHEDULER, histograms={**_SCHEDULER.histograms, **_FRONTEND}).reader()
        self._has_loads = True

    def read(self) -> EngineReading:
        if self.info is None:
            self.info, self._has_loads = self._describe(), True
        reply = self.served(self.get("/metrics"))
        has_metrics = reply.status == 200
        scrape = self.scrape(self._reader, reply, "/metrics") if has_metrics and reply.text.strip() else Scrape()
        loads = self._loads(needed=not has_metrics)
        if self.info.model is None:
            model = plain_text(scrape.labels("num_running_reqs", _GENERATED).get("model_name", ""))
            self.info = replace(self.info, model=model or None)
        if self.info.device is None and (device := words(loads, "accelerator")):
            self.info = replace(self.info, device=device)

        is_live = _LIVE_TOKENS in scrape or loads is not None
        replicas = _scheduler_replicas(scrape, is_live)
        for load in objects(loads, "loads"):
            name = str(whole(load, "dp_rank") or 0)
            replicas[name] = _with_load(replicas.get(name, Replica(name)), load)
        if has_metrics:
            first = next(iter(replicas), "0")
            replicas[first] = _with_frontend(replicas.get(first, Replica(first)), scrape, is_live)
        started = amount(loads, "process_start_time")
        return EngineReading(
            reply.received_s,
            "ok" if has_metrics else "no_metrics",
            None if has_metrics else _METRICS_OFF,
            self.info,
            tuple(replicas.values()),
            run_id=str(started) if started else None,
            quirks=self._quirks(has_metrics, is_live),
        )

    def _loads(self, needed: bool) -> Any:
        if not self._has_loads:
            return None
        reply = self.get("/v1/loads?include=core,spec")
        if needed:
            self.served(reply)
        self._has_loads = needed or reply.status not in (401, 403, 404)
        return reply.json() if objects(reply.json(), "loads") else None

    def _describe(self) -> ServerInfo:
        reply = self.get("/server_info")
        # Older versions put secrets in this reply, so only these fields are taken from it.
        about = (self.get("/get_server_info") if reply.status == 404 else reply).json()
        kv_type = words(about, "kv_cache_dtype")
        launch = Launch(
            tensor_parallel=whole(about, "tp_size"),
            pipeline_parallel=whole(about, "pp_size"),
            data_parallel=whole(about, "dp_size"),
            quantisation=words(about, "quantization"),
            key_type=kv_type,
            value_type=kv_type,
            slots=whole(about, "max_running_requests"),
        )
        info = self.listed_model(self.get("/v1/models").json(), words(about, "version"))
        return replace(info, model_path=words(about, "model_path") or info.model_path, launch=launch)

    def _quirks(self, has_metrics: bool, is_live: bool) -> Quirks:
        in_stages = self.info is not None and (self.info.launch.pipeline_parallel or 1) > 1
        too_old = "This SGLang has no phase times or step counter. They need 0.5.23, and its API key if it has one."
        figures, reason = (("prefill_share", "steps_per_s"), too_old) if has_metrics else (SERVER_FIGURES, _METRICS_OFF)
        return Quirks(
            missing=tuple((figure, reason) for figure in figures),
            estimated=frozenset({"running"} if in_stages else ()),  # one stage sees only its own micro-batch
            counts_at_request_end=not is_live,
            histograms_start_late=True,
        )


def _replica_name(labels: Labels) -> str:
    rank = labels.get("dp_rank", "0")
    return plain_text(f"{labels['worker_addr']}/{rank}" if "worker_addr" in labels else rank)


def _rank(labels: Labels) -> tuple[int, int]:
    return label_number(labels, "pp_rank") or 0, label_number(labels, "tp_rank") or 0


def _scheduler_replicas(scrape: Scrape, is_live: bool) -> dict[str, Replica]:
    replicas = {}
    for name, group in sorted(scrape.grouped(_replica_name).items(), key=lambda item: (len(item[0]), item[0])):
        if any(group.series(sign) for sign in ("num_running_reqs", "num_queue_reqs", _LIVE_TOKENS)):
            replicas[name] = _scheduler_replica(name, _lowest_rank(group), is_live)
    return replicas


def _lowest_rank(scrape: Scrape) -> Scrape:
    """The other ranks of a replica repeat its figures."""
    signs = scrape.series("num_running_reqs", "num_queue_reqs", _LIVE_TOKENS)
    lowest = min(_rank(labels) for labels, _ in signs)
    return scrape.where(lambda labels: _rank(labels) == lowest)


def _scheduler_replica(name: str, scrape: Scrape, is_live: bool) -> Replica:
    replica = _SCHEDULER.replica(name, scrape)
    # With priority scheduling the empty priority is the total of a queue gauge, and the others are its parts.
    totals = _SCHEDULER.replica(name, scrape.where(lambda labels: not labels.get("priority")))
    counters = replace(replica.counters, preemptions=replica.counters.preemptions or (0.0 if is_live else None))
    if is_live:  # a counter is absent until it first moves
        generated = scrape.total(_LIVE_TOKENS, mode="decode") or 0.0
        counters = replace(
            counters,
            generated_tokens=generated,
            prompt_tokens_computed=scrape.total(_LIVE_TOKENS, mode="prefill_compute") or 0.0,
            prompt_tokens_cached=scrape.total(_LIVE_TOKENS, mode="prefill_cache") or 0.0,
            steps=scrape.total(_PASSES) or (None if generated else 0.0),
        )
    if timed := scrape.series(*_DEVICE_TIME):
        busy = [(labels.get("category", ""), seconds) for labels, seconds in timed]
        prefill_s = sum(seconds for kind, seconds in busy if kind.endswith(("extend", "mixed")) and "draft" not in kind)
        working_s = sum(seconds for kind, seconds in busy if not kind.endswith("idle"))
        counters = replace(counters, prefill_busy_s=prefill_s, decode_busy_s=working_s - prefill_s)
    return replace(
        replica,
        running=totals.running,
        waiting=totals.waiting,
        kv_pool_tokens=scrape.highest("max_total_num_tokens"),
        context_tokens=scrape.highest("decode_sum_seq_lens", "num_used_tokens") if totals.running else 0.0,
        tokens_per_step=scrape.highest("spec_accept_length") or None,
        counters=counters,
    )


def _with_load(replica: Replica, load: dict[str, Any]) -> Replica:
    """`/v1/loads` is fresher than the gauges, and has the engine's own time in each phase."""
    counters = replica.counters
    if (prefill_us := amount(load, "total_prefill_busy_us")) is not None:
        steps, batches, decode_us, _, _, tokens = (amount(load, "decode_moments", index) or 0.0 for index in range(6))
        counters = replace(counters, prefill_busy_s=prefill_us / 1e6, decode_busy_s=decode_us / 1e6, decode_steps=steps)
        if counters.steps is None:
            counters = replace(counters, steps=steps + (amount(load, "total_prefill_steps") or 0.0))
        if counters.generated_tokens is None:
            counters = replace(
                counters,
                generated_tokens=tokens,
                sequence_steps=batches,
                prompt_tokens_computed=amount(load, "total_prefill_uncached_tokens"),
            )
    used, pool = amount(load, "num_used_tokens"), amount(load, "max_total_num_tokens")
    fullest = max(amount(load, "token_usage") or 0.0, used / pool) if used is not None and pool else None
    return replace(
        replica,
        running=amount(load, "num_running_reqs"),
        waiting=amount(load, "num_waiting_reqs"),
        kv_occupancy=replica.kv_occupancy if fullest is None else min(fullest, 1.0),
        kv_pool_tokens=pool or replica.kv_pool_tokens,
        context_tokens=replica.context_tokens or used,
        tokens_per_step=amount(load, "speculative", "accept_length") or replica.tokens_per_step,
        counters=counters,
    )


def _with_frontend(replica: Replica, scrape: Scrape, is_live: bool) -> Replica:
    # A request that does not stream is flushed every 50 tokens, which makes its first token look late.
    streaming = scrape.where(lambda labels: labels.get("is_streaming") == "true")
    ttft = streaming.histogram(*_FRONTEND["ttft"]) or scrape.histogram(*_FRONTEND["ttft"])
    latencies = replace(replica.latencies, ttft=ttft, itl=scrape.histogram(*_FRONTEND["itl"]))
    if is_live:
        return replace(replica, latencies=latencies)
    cached = scrape.total(_CACHED)
    counters = Counters(
        generated_tokens=scrape.total(_GENERATED),
        prompt_tokens_computed=less(scrape.total(_PROMPT), cached),
        prompt_tokens_cached=cached,
    )
    return replace(replica, counters=counters, latencies=latencies)
