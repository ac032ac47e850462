"""Text Generation Inference. `/`, `/health` and `/ping` all call the shards, so none is asked for."""

import math

from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady
from phasetop.collectors.readings.engine import (
    Counters,
    EngineReading,
    Histogram,
    Latencies,
    Quirks,
    Replica,
    ServerInfo,
)
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import ExpositionReader, Scrape
from phasetop.collectors.transport.json_fields import whole, words

_CALLS = "batch_inference_duration"
_TURNS = "request_skipped_tokens_count"
_QUICKEST_RESTART_S = 8.0
_NOTHING = Histogram(0.0, 0.0)
_QUIRKS = Quirks(
    missing=(
        ("kv_occupancy", "This TGI does not export the size of its pool."),
        ("cache_hit_rate", "TGI exports no prefix cache counters. The probe's cache test measures it."),
    ),
    # Its pool counts reserved tokens, and its prompt lengths include cached ones.
    estimated=frozenset({"ttft_mean_s", "kv_occupancy", "prefill_tokens_per_s", "itl_mean_s"}),
)


class Tgi(Adapter):
    engine = "tgi"
    paths = frozenset({"/info", "/metrics"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._reader = ExpositionReader(lambda name: name.startswith(("batch_", "queue_", "request_")), "tgi_")
        self._last: Replica | None = None
        self._used_s = -math.inf  # when it last had the series that its first request makes

    def read(self) -> EngineReading:
        reply = self.served(self.get("/metrics"))
        if self.needs_describing():
            about = self.description("/info").json()
            model = words(about, "model_id")
            limit = whole(about, "max_total_tokens")
            self.info = ServerInfo(
                self.engine, self.title, words(about, "version"), model, model_path=model, context_limit=limit
            )
        if reply.status != 200:
            raise NotReady("no_metrics", f"TGI's /metrics answers with HTTP {reply.status}. Check any proxy's routes.")
        # Series appear on first use, so an unused server's reply is empty.
        scrape = self.scrape(self._reader, reply, "/metrics") if reply.text.strip() else Scrape()
        if reply.text.strip() and "tgi_" not in reply.text:
            raise NotReady("no_metrics", "Its /metrics has none of TGI's series. Check the URL and --engine.")
        if _TURNS in scrape:
            self._used_s = reply.received_s
        elif reply.received_s - self._used_s < _QUICKEST_RESTART_S:
            raise NotReady("no_metrics", "TGI's /metrics lacks series that it had. Look at its log, or its proxy's.")
        self._last = _replica(scrape, self._last)
        return EngineReading(reply.received_s, "ok", None, self.info, (self._last,), quirks=_QUIRKS)


def _calls(scrape: Scrape, method: str) -> Histogram | None:
    return scrape.where(lambda labels: labels.get("method") == method).histogram(_CALLS, "batch_forward_duration")


def _outcomes(scrape: Scrape) -> Counters:
    unsuccessful = scrape.total("request_failure") or 0.0
    dropped = scrape.total("request_failure", err="dropped") or 0.0
    return Counters(
        ended_requests=(scrape.total("request_success") or 0.0) + unsuccessful,
        failed_requests=max(unsuccessful - dropped, 0.0),
        abandoned_requests=dropped,
    )


def _replica(scrape: Scrape, last: Replica | None) -> Replica:
    prefill, decode = _calls(scrape, "prefill") or _NOTHING, _calls(scrape, "decode") or _NOTHING
    queue = scrape.histogram("request_queue_duration") or _NOTHING
    whole_request = scrape.histogram("request_duration") or _NOTHING
    turns = scrape.total(_TURNS) or 0.0  # one for each request in each emitting step
    accepted = scrape.total("request_skipped_tokens_sum") or 0.0
    reserved, pool = scrape.total("batch_current_max_tokens"), scrape.total("batch_max_total_tokens")
    replica = Replica(
        running=scrape.total("batch_current_size") or 0.0,
        waiting=scrape.total("queue_size") or 0.0,
        kv_occupancy=min((reserved or 0.0) / pool, 1.0) if pool and pool > 0 else None,
        kv_pool_tokens=pool,
        counters=replace(
            _outcomes(scrape),
            generated_tokens=turns + accepted,
            prompt_tokens_computed=scrape.total("request_input_length_sum") or 0.0,
            steps=prefill.count + decode.count,
            sequence_steps=turns,
            prefill_busy_s=prefill.sum,
            decode_busy_s=decode.sum,
            decode_steps=decode.count,
        ),
        latencies=Latencies(queue=queue, prefill=prefill, itl=decode, whole=whole_request),
    )
    return _per_token(replica, last) if accepted else replica


def _per_token(replica: Replica, last: Replica | None) -> Replica:
    """Under speculation a decode call gives several tokens, so its duration is no longer the ITL."""
    now, before = replica.counters, last.counters if last else Counters()
    turns = (now.sequence_steps or 0.0) - (before.sequence_steps or 0.0)
    tokens = (now.generated_tokens or 0.0) - (before.generated_tokens or 0.0)
    calls = (now.decode_steps or 0.0) - (before.decode_steps or 0.0)
    so_far = (last.latencies.itl if last and calls >= 0 else None) or _NOTHING
    gaps = max(calls, 0.0) * (tokens / turns if turns > 0 else 1.0)
    itl = Histogram(now.decode_busy_s or 0.0, so_far.count + gaps)
    return replace(replica, latencies=replace(replica.latencies, itl=itl))
