"""Engines whose metrics follow vLLM's pattern. Each supplies a table of names."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct

from phasetop.collectors.engines.adapter import Adapter, Connection, all_missing
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import Counters, EngineReading, Latencies, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import ExpositionReader, Labels, Scrape
from phasetop.collectors.transport.json_fields import words

START_TIME = "process_start_time_seconds"
MAX_REPLICAS = 1024
_MEAN_ONLY = ("queue", "prefill", "decode")  # no figure uses their buckets, which are a third of all that is read

Names = Mapping[str, tuple[str, ...]]  # our field: the engine's names for it, newest first, without the prefix


class MetricNames(Struct, frozen=True):
    prefix: str  # a pattern
    gauges: Names  # fields of Replica
    counters: Names  # fields of Counters
    histograms: Names  # fields of Latencies
    others: tuple[str, ...] = ()  # read by the adapter itself

    def reader(self) -> ExpositionReader:
        wanted = {name for table in (self.gauges, self.counters) for names in table.values() for name in names}
        for field, names in self.histograms.items():
            parts = ("_sum", "_count") if field in _MEAN_ONLY else ("_sum", "_count", "_bucket")
            wanted |= {name + part for name in names for part in parts}
        return ExpositionReader((wanted | {*self.others, START_TIME}).__contains__, self.prefix)

    def replica(self, name: str, scrape: Scrape) -> Replica:
        fullest = scrape.highest(*self.gauges.get("kv_occupancy", ()))
        return Replica(
            name,
            running=scrape.total(*self.gauges.get("running", ())),
            waiting=scrape.total(*self.gauges.get("waiting", ())),
            kv_occupancy=share(fullest),
            counters=Counters(**{field: scrape.total(*names) for field, names in self.counters.items()}),
            latencies=Latencies(**{field: scrape.histogram(*names) for field, names in self.histograms.items()}),
        )


def share(value: float | None) -> float | None:
    return value if value is not None and 0 <= value <= 1 else None


def label_number(labels: Labels, name: str) -> int | None:
    """A whole number in an info series, where Python's None is spelt out."""
    text = labels.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 16 else None


def less(total: float | None, part: float | None) -> float | None:
    return None if total is None else total - (part or 0.0)


class VllmLike(Adapter):
    names: ClassVar[MetricNames]
    metrics_off: ClassVar[str]  # how to turn the metrics on
    replica_labels: ClassVar[tuple[str, ...]] = ("engine",)
    metrics_paths: ClassVar[tuple[str, ...]] = ("/metrics",)

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._reader = self.names.reader()
        self._run_id: str | None = None
        self._metrics_path = self.metrics_paths[0]

    @abstractmethod
    def quirks(self, scrape: Scrape) -> Quirks: ...

    def replica(self, name: str, scrape: Scrape, replica_count: int) -> Replica:
        return self.names.replica(name, scrape)

    def describe(self, info: ServerInfo, scrape: Scrape) -> ServerInfo:
        return info

    def outcomes(self, counters: Counters, scrape: Scrape) -> Counters:
        """Add how the whole server's requests ended to the counters of its first replica."""
        return counters

    def read(self) -> EngineReading:
        time_s, scrape = self._scrape()
        named = scrape.labels(*self.names.gauges["running"], *self.names.counters["generated_tokens"])
        model = plain_text(named.get("model_name", "")) or None
        started = scrape.total(START_TIME)
        run_id = f"{started} {model}" if started and model else None
        if run_id and run_id != self._run_id:
            self._run_id, self.info = run_id, None
        if self.needs_describing():
            version = words(self.description("/version").json(), "version")
            info = self.listed_model(self.description("/v1/models").json(), version)
            # The model list needs the key, and the metrics do not.
            self.info = self.describe(replace(info, model=info.model or model), scrape)

        replicas = self._replicas(scrape)
        if not replicas:
            quirks = all_missing(self.metrics_off)
            return EngineReading(time_s, "no_metrics", self.metrics_off, self.info, quirks=quirks)
        return EngineReading(time_s, "ok", None, self.info, replicas, run_id, self.quirks(scrape))

    def believable_pool(self, tokens: float | None) -> float | None:
        """A size worked out from blocks. These engines do not start with a pool that one request could overfill."""
        least = self.info.context_limit if self.info else None
        return tokens if tokens and tokens >= (least or 0) else None

    def _scrape(self) -> tuple[float, Scrape]:
        for path in dict.fromkeys((self._metrics_path, *self.metrics_paths)):
            reply = self.served(self.get(path))
            if reply.status == 200:
                self._metrics_path = path
                return reply.received_s, self.scrape(self._reader, reply, path)
        return reply.received_s, Scrape()

    def _replicas(self, scrape: Scrape) -> tuple[Replica, ...]:
        signs = [*self.names.gauges.values(), self.names.counters["generated_tokens"]]
        signs += [tuple(f"{name}_count" for name in self.names.histograms["ttft"])]
        carriers = [labels for names in signs for labels, _ in scrape.series(*names)]
        wanted = self.connection.served_model
        if wanted and any(labels.get("model_name") == wanted for labels in carriers):
            scrape = scrape.where(lambda labels: labels.get("model_name", wanted) == wanted)
        keys = sorted({self._replica_key(labels) for labels in carriers}, key=lambda key: (len(key), key))
        groups = {keys[0]: scrape} if len(keys) == 1 else scrape.grouped(self._replica_key)
        keys = [key for key in keys[:MAX_REPLICAS] if key in groups]
        replicas = [self.replica(plain_text(key), groups[key], len(keys)) for key in keys]
        if replicas:
            replicas[0] = replace(replicas[0], counters=self.outcomes(replicas[0].counters, scrape))
        return tuple(replicas)

    def _replica_key(self, labels: Labels) -> str:
        return "/".join([labels[name] for name in self.replica_labels if name in labels])
