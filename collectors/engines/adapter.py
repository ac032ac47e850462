"""What every engine's adapter shares."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Struct, field

from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.engines.side_route import SideRoute
from phasetop.collectors.readings.engine import EngineReading, Quirks, ServerInfo, Status
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.exposition import ExpositionReader, NotMetrics, Scrape
from phasetop.collectors.transport.http import TIMEOUT_S, Endpoint, Reply
from phasetop.collectors.transport.json_fields import objects, whole, words

# The figures that come from the server, by their JSON names.
SERVER_FIGURES = (
    "decode_tokens_per_s",
    "prefill_tokens_per_s",
    "prefill_share",
    "ttft_mean_s",
    "itl_mean_s",
    "running",
    "waiting",
    "kv_occupancy",
    "cache_hit_rate",
    "steps_per_s",
)
_MOST_MODELS_NAMED = 8
_DESCRIPTION_PATIENCE_S = 1.0


class NotReady(Exception):
    """The server answered, but not with figures."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status


class Connection(Struct, frozen=True):
    endpoint: Endpoint
    served_model: str | None = None
    local: LocalServer = field(default_factory=LocalServer)
    on_long_batch: Callable[[], None] = lambda: None


class Adapter(ABC):
    """Reads one server. It may ask for `paths` and nothing else: other routes generate, load, wake or flush."""

    engine: ClassVar[str]
    paths: ClassVar[frozenset[str]]
    lists_every_model: ClassVar[bool] = True  # and serves no other

    def __init__(self, connection: Connection, title: str) -> None:
        self.connection = connection
        self.title = title
        self.info: ServerInfo | None = None  # cleared to have it read again
        self.model_description: Mapping[str, object] | None = None  # where the server describes its tensors
        self._describing_routes: dict[str, SideRoute] = {}
        self._descriptions: dict[str, Reply | None] = {}

    @abstractmethod
    def read(self) -> EngineReading:
        """Look once. Raises NotReady or TransportError."""

    def read_past_gateway(self) -> EngineReading:
        """`read`, but where a gateway withholds the metrics, that is the cause in place of the engine's flags."""
        try:
            reading = self.read()
        except NotReady as state:
            if state.status == "no_metrics" and (obstacle := self._metrics_obstacle()):
                raise NotReady("no_metrics", obstacle) from state
            raise
        if reading.status != "no_metrics" or not (obstacle := self._metrics_obstacle()):
            return reading
        missing = tuple((name, obstacle if why == reading.message else why) for name, why in reading.quirks.missing)
        return replace(reading, message=obstacle, quirks=replace(reading.quirks, missing=missing))

    def _metrics_obstacle(self) -> str | None:
        has_metrics = any(path.endswith("/metrics") for path in self.paths)
        return self.connection.endpoint.metrics_obstacle if has_metrics else None

    def get(self, path: str, timeout_s: float = TIMEOUT_S) -> Reply:
        if path.partition("?")[0] not in self.paths:
            raise AssertionError(f"{path} is not on the allow-list of {self.engine}")
        return self.connection.endpoint.get(path, timeout_s)

    def side_route(self, path: str, patience_s: float) -> SideRoute:
        return SideRoute(functools.partial(self.get, path), patience_s)

    def needs_describing(self) -> bool:
        """Whether `info` is to be made again: it was cleared, or a route that describes the server has yet to reply."""
        if self.info is None:
            self._descriptions.clear()
        return self.info is None or None in self._descriptions.values()

    def description(self, path: str) -> Reply:
        """The reply of a route that is read once. One that is late has status 0 until it comes."""
        if path not in self._describing_routes:
            self._describing_routes[path] = self.side_route(path, _DESCRIPTION_PATIENCE_S)
        reply = self._descriptions[path] = self._descriptions.get(path) or self._describing_routes[path].ask()
        return reply or Reply(0, "", 0.0, 0.0)

    def served(self, reply: Reply) -> Reply:
        return require_service(reply, self.connection.endpoint)

    def scrape(self, reader: ExpositionReader, reply: Reply, path: str) -> Scrape:
        try:
            return reader.read(reply.text)
        except NotMetrics as error:
            where = self.connection.endpoint.address.label + path
            raise NotReady("no_metrics", f"The reply of {where} {error}. Check the URL and any proxy.") from error

    def choose(self, names: Sequence[str]) -> str | None:
        """The model to watch: the user's, else the first."""
        wanted = self.connection.served_model
        if wanted is None:
            return names[0] if names else None
        return next((name for name in names if wanted in (name, name.removesuffix(":latest"))), None)

    def listed_model(self, models: Any, version: str | None = None) -> ServerInfo:
        """What an OpenAI-style model list says."""
        entries = {name: entry for entry in objects(models, "data") if (name := words(entry, "id"))}
        name = self.choose(list(entries)) or self.connection.served_model
        if entries and name not in entries and self.lists_every_model:
            listed = ", ".join(list(entries)[:_MOST_MODELS_NAMED])
            raise NotReady("no_metrics", f"The server has no such model. Give --served-model one of: {listed}")
        entry = entries.get(name or "", {})
        base = entries.get(words(entry, "parent") or "", entry)  # a LoRA adapter runs on its parent's weights
        return ServerInfo(
            self.engine,
            self.title,
            version,
            model=name,
            other_models=tuple(other for other in entries if other != name),
            model_path=words(base, "root"),
            context_limit=whole(base, "max_model_len") or whole(base, "meta", "n_ctx"),
            weight_bytes=whole(base, "meta", "size"),
            parameters=whole(base, "meta", "n_params"),
        )


def require_service(reply: Reply, endpoint: Endpoint) -> Reply:
    """Raise for the statuses that mean the same on every route. A missing route is for the caller to judge."""
    if reply.status == 503 and "loading" in reply.text[:1000].lower():
        raise NotReady("loading", "The server is loading its model. Figures appear when it is ready.")
    if refusal := endpoint.refusal(reply):
        raise NotReady(*refusal)
    return reply


def all_missing(reason: str) -> Quirks:
    return Quirks(missing=tuple((figure, reason) for figure in SERVER_FIGURES))
