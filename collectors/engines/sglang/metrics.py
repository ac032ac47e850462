"""SGLang's `/metrics`: the names, and the part that each replica's scheduler reports."""

from phasetop.collectors.engines.vllm_like import MetricNames, label_number
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Counters, Replica
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import ExpositionReader, Labels, Scrape

LIVE_TOKENS = "realtime_tokens_total"
_PASSES, _VERIFICATIONS = "cuda_graph_passes_total", "realtime_spec_verify_calls_total"
_DEVICE_TIME = ("forward_execution_seconds_total", "gpu_execution_seconds_total")
_SIGNS_OF_A_SCHEDULER = ("num_running_reqs", "num_queue_reqs", LIVE_TOKENS)
_SCHEDULER = MetricNames(
    prefix="sglang[:_]",
    gauges={"running": ("num_running_reqs",), "waiting": ("num_queue_reqs",), "kv_occupancy": ("token_usage",)},
    counters={"preemptions": ("num_retracted_requests_total",)},
    histograms={"queue": ("queue_time_seconds",)},
    others=(
        *(LIVE_TOKENS, _PASSES, _VERIFICATIONS, *_DEVICE_TIME),
        *("max_total_num_tokens", "num_used_tokens", "decode_sum_seq_lens", "spec_accept_length"),
    ),
)

# The HTTP server reports these, once for all replicas.
PROMPT, CACHED, GENERATED = "prompt_tokens_total", "cached_tokens_total", "generation_tokens_total"
FINISHED, ABORTED = "num_requests_total", "num_aborted_requests_total"
RECEIVED, REPLIES = "http_requests_total", "http_responses_total"
FRONTEND_HISTOGRAMS = {
    "ttft": ("time_to_first_token_seconds",),
    "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
    "whole": ("e2e_request_latency_seconds",),
}


def reader() -> ExpositionReader:
    return replace(
        _SCHEDULER,
        histograms={**_SCHEDULER.histograms, **FRONTEND_HISTOGRAMS},
        others=(*_SCHEDULER.others, PROMPT, CACHED, GENERATED, FINISHED, ABORTED, RECEIVED, REPLIES),
    ).reader()


def model_name(scrape: Scrape) -> str | None:
    return plain_text(scrape.labels("num_running_reqs", GENERATED).get("model_name", "")) or None


def scheduler_replicas(scrape: Scrape, is_live: bool, slot_limit: int | None) -> dict[str, Replica]:
    """`is_live` says that this version counts tokens as they are made. Those that prefill makes are not in yet."""
    replicas = {}
    for name, group in sorted(scrape.grouped(_replica_name).items(), key=lambda item: (len(item[0]), item[0])):
        if group.series(*_SIGNS_OF_A_SCHEDULER):
            replicas[name] = _replica(name, _lowest_rank(group), is_live, slot_limit)
    return replicas


def _replica_name(labels: Labels) -> str:
    rank = labels.get("dp_rank", "0")
    return plain_text(f"{labels['worker_addr']}/{rank}" if "worker_addr" in labels else rank)


def _rank(labels: Labels) -> tuple[int, int]:
    return label_number(labels, "pp_rank") or 0, label_number(labels, "tp_rank") or 0


def _rank_name(labels: Labels) -> str:
    return str(_rank(labels))


def _priority(labels: Labels) -> str:
    return labels.get("priority", "")


def _lowest_rank(scrape: Scrape) -> Scrape:
    """The other ranks of a replica repeat its figures."""
    lowest = min((labels for labels, _ in scrape.series(*_SIGNS_OF_A_SCHEDULER)), key=_rank)
    return scrape.grouped(_rank_name)[_rank_name(lowest)]


def _replica(name: str, scrape: Scrape, is_live: bool, slot_limit: int | None) -> Replica:
    replica = _SCHEDULER.replica(name, scrape)
    # With priority scheduling the empty priority is the total of a queue gauge, and the others are its parts.
    totals = scrape.grouped(_priority).get("", Scrape())
    running = totals.total("num_running_reqs")
    counters = _live_counters(replica.counters, scrape) if is_live else replica.counters
    return replace(
        replica,
        running=running,
        waiting=totals.total("num_queue_reqs"),
        slot_limit=slot_limit,
        kv_pool_tokens=scrape.highest("max_total_num_tokens"),
        context_tokens=scrape.highest("decode_sum_seq_lens", "num_used_tokens") if running else 0.0,
        tokens_per_step=scrape.highest("spec_accept_length") or None,
        counters=_with_device_time(counters, scrape),
    )


def _live_counters(counters: Counters, scrape: Scrape) -> Counters:
    """A counter is absent until it first moves."""
    generated = scrape.total(LIVE_TOKENS, mode="decode") or 0.0
    counters = replace(
        counters,
        preemptions=counters.preemptions or 0.0,
        generated_tokens=generated,
        prompt_tokens_computed=scrape.total(LIVE_TOKENS, mode="prefill_compute") or 0.0,
        prompt_tokens_cached=scrape.total(LIVE_TOKENS, mode="prefill_cache") or 0.0,
    )
    if generated and _PASSES not in scrape:
        return counters
    speculates = bool(scrape.highest("spec_accept_length"))
    return replace(
        counters,
        steps=scrape.total(_PASSES) or 0.0,
        sequence_steps=scrape.total(_VERIFICATIONS) or (None if speculates else generated),
        graph_decode_steps=scrape.total(_PASSES, mode="decode_cuda_graph") or 0.0,
        eager_decode_steps=scrape.total(_PASSES, mode="decode_none") or 0.0,
    )


def _with_device_time(counters: Counters, scrape: Scrape) -> Counters:
    busy = [(labels.get("category", ""), seconds) for labels, seconds in scrape.series(*_DEVICE_TIME)]
    if not busy:
        return counters
    prefill_s = sum(seconds for kind, seconds in busy if kind.endswith(("extend", "mixed")) and "draft" not in kind)
    working_s = sum(seconds for kind, seconds in busy if not kind.endswith("idle"))
    return replace(counters, prefill_busy_s=prefill_s, decode_busy_s=working_s - prefill_s)
