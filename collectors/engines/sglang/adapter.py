"""SGLang. Its `/health` generates a token and several of its GET routes act, so the allow-list matters most here."""

from typing import Any

from phasetop.collectors.engines.adapter import SERVER_FIGURES, Adapter, Connection
from phasetop.collectors.engines.sglang import metrics
from phasetop.collectors.engines.sglang.frontend import Frontend
from phasetop.collectors.engines.sglang.loads import LoadReport, SchedulerLedger, read_loads
from phasetop.collectors.engines.sglang.running import RunningCount
from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import Scrape
from phasetop.collectors.transport.json_fields import field, whole, words

_METRICS_OFF = "SGLang's metrics are off. Start it with --enable-metrics."
_NO_LOADS = "It needs /v1/loads: SGLang 0.5.23 or later, watched directly, with its API key if it has one."
_LOADS = "/v1/loads?include=core,spec,lora"
_LOADS_PATIENCE_S = 0.25  # older versions answer only when the scheduler is between steps
_LOADS_FRESH_S = 2.5  # after this, the gauges of `/metrics` are the newer ones


class Sglang(Adapter):
    engine = "sglang"
    paths = frozenset({"/metrics", "/v1/loads", "/v1/models", "/server_info", "/get_server_info"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._reader = metrics.reader()
        self._loads_route = self.side_route(_LOADS, _LOADS_PATIENCE_S)
        self._has_loads = True
        self._report: LoadReport | None = None
        self._run_id: str | None = None
        self._start_run()

    def _start_run(self) -> None:
        self._frontend, self._running = Frontend(), RunningCount()
        self._ledgers: dict[str, SchedulerLedger] = {}

    def read(self) -> EngineReading:
        reply = self.served(self.get("/metrics"))
        has_metrics = reply.status == 200
        scrape = self.scrape(self._reader, reply, "/metrics") if has_metrics and reply.text.strip() else Scrape()
        self._has_loads |= self.info is None
        report = self._load_report(reply.received_s, is_needed=not has_metrics)
        if report and report.run_id != self._run_id:
            self._run_id, self.info = report.run_id, None
            self._start_run()
        if self.needs_describing():
            self.info = self._describe()
        assert self.info is not None
        self.info = _completed(self.info, scrape, report)

        is_live = metrics.LIVE_TOKENS in scrape or self._report is not None
        replicas = self._schedulers(scrape, report, is_live)
        if has_metrics:
            first = next(iter(replicas), "0")
            replicas[first] = self._frontend.added_to(replicas.get(first, Replica(first)), scrape, is_live)
            if report and len(replicas) == 1:
                replicas[first] = self._running.corrected(replicas[first], scrape, report)
        return EngineReading(
            reply.received_s,
            "ok" if has_metrics else "no_metrics",
            None if has_metrics else _METRICS_OFF,
            self.info,
            tuple(replicas.values()),
            run_id=self._run_id,
            quirks=self._quirks(has_metrics, is_live),
        )

    def _load_report(self, now_s: float, is_needed: bool) -> LoadReport | None:
        if is_needed:
            self._report = read_loads(self.served(self.get(_LOADS)))
        elif self._has_loads and (reply := self._loads_route.ask()):
            self._has_loads = reply.status not in (401, 403, 404)
            self._report = read_loads(reply) or self._report
            if self._report and self._report.time_s == reply.received_s:
                return self._report
        return self._report if self._report and now_s - self._report.time_s <= _LOADS_FRESH_S else None

    def _schedulers(self, scrape: Scrape, report: LoadReport | None, is_live: bool) -> dict[str, Replica]:
        assert self.info is not None
        replicas = metrics.scheduler_replicas(scrape, is_live, self.info.launch.slots)
        loads = report.loads if report else {}
        self._ledgers = {name: self._ledgers.get(name) or SchedulerLedger() for name in loads} or self._ledgers
        for name, load in loads.items():
            replica = replicas.get(name, Replica(name, slot_limit=self.info.launch.slots))
            replicas[name] = self._ledgers[name].added_to(replica, load)
        return replicas

    def _describe(self) -> ServerInfo:
        reply = self.description("/server_info")
        # Older versions put secrets in this reply, so only these fields are taken from it.
        about = (self.description("/get_server_info") if reply.status == 404 else reply).json()
        kv_type, asked, sharers = words(about, "kv_cache_dtype"), whole(about, "max_running_requests"), _sharers(about)
        in_force = whole(about, "internal_states", 0, "effective_max_running_requests_per_dp")
        launch = Launch(
            tensor_parallel=whole(about, "tp_size"),
            pipeline_parallel=whole(about, "pp_size"),
            data_parallel=whole(about, "dp_size"),
            quantisation=words(about, "quantization"),
            key_type=kv_type,
            value_type=kv_type,
            slots=in_force or (max(asked // sharers, 1) if asked else None),
            eager=any(field(about, flag) is True for flag in ("disable_cuda_graph", "disable_decode_cuda_graph")),
        )
        info = self.listed_model(self.description("/v1/models").json(), words(about, "version"))
        return replace(
            info,
            model_path=words(about, "model_path") or info.model_path,
            launch=launch,
            asked_slots=asked,
            slot_sharers=sharers if about else None,
            largest_graph_batch=None if launch.eager else _largest_graph_batch(about),
        )

    def _quirks(self, has_metrics: bool, is_live: bool) -> Quirks:
        # The scheduler reports every 15 or 40 decode steps, and a pipeline's stage sees only its own micro-batch.
        estimated = {"running"}
        if not has_metrics:  # `/v1/loads` skips the decode step after each prefill
            estimated |= {"decode_tokens_per_s", "steps_per_s", "prefill_share"}
        if self._frontend.has_late_first_tokens:
            estimated.add("ttft_mean_s")
        figures, reason = (
            (("prefill_share", "steps_per_s"), _NO_LOADS) if has_metrics else (SERVER_FIGURES, _METRICS_OFF)
        )
        return Quirks(
            missing=tuple((figure, reason) for figure in figures),
            estimated=frozenset(estimated),
            counts_at_request_end=not is_live,
            histograms_start_late=True,
        )


def _completed(info: ServerInfo, scrape: Scrape, report: LoadReport | None) -> ServerInfo:
    """With what the figures' own routes tell, as the others may be slow or need a key."""
    if info.model is None:
        info = replace(info, model=metrics.model_name(scrape))
    if report is None:
        return info
    load = next(iter(report.loads.values()))
    slots, lora_slots = load.slot_limit or info.launch.slots, load.lora_slots
    if (report.device, slots, lora_slots) == (info.device, info.launch.slots, info.launch.lora_slots):
        return info
    return replace(info, device=report.device, launch=replace(info.launch, slots=slots, lora_slots=lora_slots))


def _sharers(about: Any) -> int:
    """Under data-parallel attention the ranks divide --max-running-requests. Plain replicas each have all of it."""
    in_older_spelling = whole(about, "dp_size") if field(about, "enable_dp_attention") is True else None
    return max(whole(about, "attn_dp_size") or 1, in_older_spelling or 1)


def _largest_graph_batch(about: Any) -> int | None:
    decode = field(about, "cuda_graph_config", "decode")
    if decode is None:
        return whole(about, "cuda_graph_max_bs")
    return None if words(decode, "backend") == "disabled" else whole(decode, "max_bs")
