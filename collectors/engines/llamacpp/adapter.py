"""llama-server, its router mode, and ik_llama.

`/slots` wakes a sleeping model, and so does `/metrics` on older builds. In router mode any request that names a model
loads it, unless it says `autoload=false`.
"""

from typing import Any
from urllib.parse import quote

from phasetop.collectors.discovery.command_line import merged_launch, read_launch
from phasetop.collectors.engines.adapter import SERVER_FIGURES, Adapter, Connection, NotReady
from phasetop.collectors.engines.catalog import NOTHING_LOADED, by_interest, only_embeds, real_name
from phasetop.collectors.engines.llamacpp.counters import NO_TOTALS, LiveCounters
from phasetop.collectors.engines.llamacpp.kv_pool import KvPool
from phasetop.collectors.engines.llamacpp.replies import METRIC_NAMES, SlotState, Totals, read_slots, read_totals
from phasetop.collectors.readings.engine import EngineReading, Quirks, ServerInfo
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import ExpositionReader
from phasetop.collectors.transport.http import Reply
from phasetop.collectors.transport.json_fields import field, objects, whole, words

METRICS_OFF = "llama-server's metrics are off. Start it with --metrics."
_SLOTS_OFF = "It needs /slots. Start llama-server with --slots, and watch it directly."
_TOO_OLD = "Not in this llama.cpp build. Upgrade to one from late 2026."
_NO_CACHE_COUNT = "Not in this llama.cpp build's metrics. Give --proxy PORT to read it from the replies, or upgrade."
_SPARED = "phasetop reads only /slots, as --no-scrape asks."
_ZEROES_GAUGES = (
    "Each scrape of this llama-server zeroes its two *_tokens_seconds gauges. If another scraper needs them, "
    "give --no-scrape."
)
_ASLEEP = "The model is asleep, and phasetop leaves it so. The next request wakes it."


class LlamaCpp(Adapter):
    engine = "llamacpp"
    paths = frozenset({"/health", "/metrics", "/models", "/props", "/slots", "/v1/models"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._reader = ExpositionReader(set(METRIC_NAMES.values()).__contains__, "llamacpp[:_]")
        self._is_router = self._is_ik = False
        self._may_scrape = connection.endpoint.access.may_scrape
        self._query = ""
        self._runs = 0
        self._start_run()

    def _start_run(self) -> None:
        self._runs += 1
        self._ledger, self._pool = LiveCounters(), KvPool()
        self._totals = NO_TOTALS
        self._states: tuple[SlotState, ...] | None = None
        self._has_metrics, self._has_slots = self._may_scrape, True
        self._has_served: set[str] = set()  # a route that has worked is not switched off, so it is asked again
        self._last: EngineReading | None = None

    def read(self) -> EngineReading:
        was_idle = self._last is None or not any(replica.running for replica in self._last.replicas)
        if self.info is None or was_idle or self._is_router:
            self._look_before_scraping()
        assert self.info is not None
        if was_idle and self._last is not None and self._would_keep_it_awake():
            return replace(self._last, time_s=self.connection.endpoint.clock())

        time_s, totals, states = self._scrape()
        if self._ledger.restarted(totals):
            self._start_run()
            self.info = None
            return self.read()
        self._totals, self._states = totals, states
        if totals is NO_TOTALS and states is None:
            raise NotReady("no_metrics", "llama-server exposes no figures. Start it with --metrics --slots.")
        replica = self._ledger.advance(time_s, totals, states)
        self._pool.learn(states or (), self._launch())
        self._is_ik |= any(state.is_ik for state in states or ())
        lacks_metrics = self._may_scrape and not self._has_metrics
        self._last = EngineReading(
            time_s,
            "no_metrics" if lacks_metrics else "ok",
            METRICS_OFF if lacks_metrics else None,
            replace(self.info, flavour="ik_llama") if self._is_ik else self.info,
            (self._pool.fill(replica, totals, states),),
            run_id=str(self._runs),
            quirks=self._quirks(),
        )
        return self._last

    def _look_before_scraping(self) -> None:
        """Ask only the routes that never wake or load anything."""
        props = None
        if self.info is None or not self._is_router:
            props = self.served(self.get("/props")).json()
            self._is_router = field(props, "role") == "router"
        if self._is_router:
            props = self._follow_router(props)
        elif self.info is None or (words(props, "model_path") or self.info.model_path) != self.info.model_path:
            self._query = ""
            self._describe(self.listed_model(self.get("/v1/models").json()), props)
        if field(props, "is_sleeping") is True:
            raise NotReady("sleeping", _ASLEEP)

    def _begin_on_routers_model(self, name: str, arguments: Any, props: Any) -> None:
        self._start_run()
        launch = read_launch(self.engine, [str(each) for each in arguments] if isinstance(arguments, list) else [])
        self._describe(ServerInfo(self.engine, self.title, model=name, launch=launch), props)

    def _follow_router(self, router_props: Any) -> Any:
        listing = self.served(self.get("/models")).json()
        entries = {name: entry for entry in objects(listing, "data") if (name := words(entry, "id"))}
        states = {name: words(entry, "status", "value") for name, entry in entries.items()}
        watched = self.info.model if self.info else None
        loaded = by_interest((name for name in states if states[name] == "loaded"), watched)
        wanted = self.connection.served_model and real_name(self.connection.served_model, listing)
        writers = (name for name in loaded if not only_embeds(field(entries[name], "status", "args")))
        name = next((each for each in loaded if each == wanted) if wanted else writers, None)
        if name is None:
            self.info = ServerInfo(self.engine, self.title, self.info.version if self.info else _build(router_props))
            raise _nothing_loaded(states, wanted)
        self._query = f"?model={quote(name, safe='')}&autoload=false"
        props = self.served(self.get("/props" + self._query)).json()
        if self.info is None or name != watched:
            self._begin_on_routers_model(name, field(entries[name], "status", "args"), props)
        assert self.info is not None
        self.info = replace(self.info, other_models=tuple(other for other in loaded if other != name))
        return props

    def _describe(self, listed: ServerInfo, props: Any) -> None:
        self._has_metrics, self._has_slots = self._may_scrape, True
        self._is_ik = None not in (field(props, "system_prompt"), field(props, "model_name"))
        self.info = replace(
            listed,
            version=_build(props),
            model=listed.model or words(props, "model_alias") or words(props, "model_path"),
            model_path=words(props, "model_path"),
            context_limit=whole(props, "default_generation_settings", "n_ctx") or listed.context_limit,
            launch=replace(listed.launch, slots=whole(props, "total_slots")),
        )

    def _launch(self) -> Launch:
        process = self.connection.local.process
        return merged_launch(self.info.launch if self.info else None, process.launch if process else None)

    def _would_keep_it_awake(self) -> bool:
        """Older builds count a scrape as activity, so one that may sleep is left alone until its CPU stirs."""
        harmless = self._totals.cached_tokens is not None
        return not harmless and self._launch().sleeps_when_idle and self.connection.local.is_working() is False

    def _scrape(self) -> tuple[float, Totals, tuple[SlotState, ...] | None]:
        # Older builds answer only between batches, so there the two are asked at once, to describe the same moment.
        in_turn = self._has_metrics and (self._last is None or self._totals.cached_tokens is not None)
        routes = (("/metrics", self._has_metrics), ("/slots", self._has_slots))
        wanted = [path for path, on in routes if on or path in self._has_served]
        replies = self._ask(wanted[:1] if in_turn else wanted or ["/metrics"] * self._may_scrape + ["/slots"])
        totals = self._read_totals(replies.get("/metrics"))
        states = self._states
        if in_turn and "/slots" in wanted:
            worked = totals.running or (self._last is not None and totals.steps != self._totals.steps)
            # The first look tells the slots' old requests from new ones.
            if worked or totals.cached_tokens is None or states is None:
                replies |= self._ask(["/slots"])
            else:  # asking an idle server would keep it from sleeping
                states = tuple(replace(state, busy=False) for state in states)
        if "/slots" in replies:
            states = read_slots(replies["/slots"].json())
            self._has_slots = replies["/slots"].status == 200
        self._has_served.update(path for path, reply in replies.items() if reply.status == 200)
        return max(reply.received_s for reply in replies.values()), totals, states

    def _read_totals(self, reply: Reply | None) -> Totals:
        self._has_metrics = reply is not None and reply.status == 200
        if reply is None or not self._has_metrics:
            return NO_TOTALS
        totals = read_totals(self.scrape(self._reader, reply, "/metrics"))
        self._has_metrics = totals != NO_TOTALS  # else they are another program's
        return totals if self._has_metrics else NO_TOTALS

    def _ask(self, paths: list[str]) -> dict[str, Reply]:
        replies = self.connection.endpoint.get_patiently([path + self._query for path in paths], self._is_alive)
        if self._is_router and any(reply.status == 400 for reply in replies):
            raise NotReady("sleeping", "The model was just unloaded.")
        return {path: self.served(reply) for path, reply in zip(paths, replies, strict=True)}

    def _is_alive(self) -> bool:
        alive = self.get("/health").status == 200
        if alive:
            self.connection.on_long_batch()
        return alive

    def _quirks(self) -> Quirks:
        why = METRICS_OFF if self._may_scrape else _SPARED
        missing = {} if self._has_metrics else dict.fromkeys(SERVER_FIGURES, why)
        missing["kv_occupancy"] = _TOO_OLD if self._states else _SLOTS_OFF
        missing["cache_hit_rate"] = _NO_CACHE_COUNT
        estimated = {"ttft_mean_s", "prefill_share"}
        if not self._has_metrics:
            estimated |= {"steps_per_s", "prefill_tokens_per_s", "decode_tokens_per_s"}
        if self._totals.cached_tokens is None:
            estimated.add("cache_hit_rate")
        if not self._states:
            estimated |= {"decode_tokens_per_s", "itl_mean_s"}
        if not self._pool.is_certain:
            estimated.add("kv_occupancy")
        side_effect = None if self._totals.cached_tokens is None else _ZEROES_GAUGES
        return Quirks(
            tuple(missing.items()),
            frozenset(estimated),
            side_effect=side_effect,
            misses_last_tokens=not self._has_metrics,
            waits_only_for_slots=True,
        )


def _build(props: Any) -> str | None:
    """A build from outside git numbers itself 1, or by a shallow clone's commits, and then only its hash tells."""
    number, _, commit = (words(props, "build_info") or "").partition("-")
    return (number if len(number) > len("b999") else commit) or None


def _nothing_loaded(states: dict[str, str | None], wanted: str | None) -> NotReady:
    if wanted is not None and wanted not in states:
        return NotReady("no_metrics", f"The router has no such model. Give --served-model one of: {', '.join(states)}")
    relevant = [state for name, state in states.items() if wanted in (None, name)]
    if "loading" in relevant:
        return NotReady("loading", "The router is loading a model. Figures appear when it is ready.")
    if "sleeping" in relevant:
        return NotReady("sleeping", _ASLEEP)
    return NotReady("sleeping", NOTHING_LOADED)
