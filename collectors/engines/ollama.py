"""Ollama. It has no metrics: the figures come from its runner, which from 0.30 on is a llama-server."""

import re
from typing import Any

from msgspec import Struct

from phasetop.collectors.discovery.local_server import Child
from phasetop.collectors.discovery.model_lists import ollama_generates
from phasetop.collectors.engines.adapter import SERVER_FIGURES, Adapter, Connection, NotReady, all_missing
from phasetop.collectors.engines.catalog import NOTHING_LOADED, by_interest
from phasetop.collectors.engines.llamacpp.adapter import METRICS_OFF
from phasetop.collectors.engines.managers import ChildReader
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.process import Runner
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.json_fields import field, objects, whole, words

_REMOTE = "Ollama's API has no live figures. Run phasetop on its machine, use --proxy, or run `phasetop probe`."
_OLD_RUNNER = "Ollama before 0.30 does not report it. Use --proxy, or run `phasetop probe`."
_RUNNER_METRICS_OFF = "It needs the runner's metrics. Start Ollama with LLAMA_ARG_ENDPOINT_METRICS=1."
_QUEUE_HIDDEN = "Ollama does not report its queue. Set --requests on, or use --proxy."
_ONLY_EMBEDDERS = "Only embedding models are loaded, and phasetop loads no other. The next request for text does."
_SHOW_AGAIN_S = 5.0  # after a failure
_MOST_LOADED = 32
_ARRAY_KEYS = ("attention.head_count_kv", "attention.sliding_window_pattern", "attention.recurrent_layers")


class _Card(Struct, frozen=True):
    """What `/api/show` says of a model."""

    digest: str | None
    asked_s: float
    blob: str | None
    generates: bool
    description: dict[str, object] | None


class Ollama(Adapter):
    engine = "ollama"
    paths = frozenset({"/api/version", "/api/ps", "/api/show"})  # the last is a POST, and loads nothing

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._children = ChildReader(connection)
        self._cards: dict[str, _Card] = {}
        self._expiries: dict[str, str | None] = {}
        self._watched: str | None = None

    def read(self) -> EngineReading:
        reply = self.served(self.get("/api/ps"))
        if reply.json() is None:
            raise NotReady("no_metrics", "The reply of /api/ps is not Ollama's. Check the URL and any proxy.")
        version = self.info.version if self.info else words(self.get("/api/version").json(), "version")
        entries = objects(reply.json(), "models")[:_MOST_LOADED]
        loaded = {name: entry for entry in entries if (name := words(entry, "name"))}
        self._cards = {name: self._card(name, words(entry, "digest")) for name, entry in loaded.items()}
        runners = self._runners_by_model()
        name = self._watched = self._model_to_watch(loaded, runners)
        local = self.connection.local
        self.info = ServerInfo(
            self.engine,
            self.title,
            version,
            other_models=tuple(other for other in loaded if other != name),
            asked_slots=local.process.launch.slots if local.process else None,
        )
        if name is None:
            raise self._why_none(loaded)

        size, on_gpu = whole(loaded[name], "size"), whole(loaded[name], "size_vram")
        self.model_description = self._cards[name].description
        self.info = replace(
            self.info,
            model=name,
            model_path=self._cards[name].blob,
            context_limit=whole(loaded[name], "context_length"),
            memory_bytes=size,
            gpu_share=min(on_gpu / size, 1.0) if size and on_gpu is not None else None,
        )
        if name not in runners:
            load_id = f"{name} {size} {self.info.context_limit}"
            return EngineReading(reply.received_s, "ok", None, self.info, run_id=load_id, quirks=all_missing(_REMOTE))
        reading = self._children.read(runners[name])
        return self._from_cpu(reply.received_s, runners[name]) if reading is None else self._from_runner(reading)

    def _model_to_watch(self, loaded: dict[str, dict[str, Any]], runners: dict[str, Child]) -> str | None:
        # Where its runner is out of sight, a model's expiry tells of its use: it moves when a request ends.
        before, self._expiries = self._expiries, {name: words(entry, "expires_at") for name, entry in loaded.items()}
        busy = {name for name, runner in runners.items() if runner.local.is_working()}
        busy |= {name for name in loaded if before and name not in runners and before.get(name) != self._expiries[name]}
        wanted = self.connection.served_model
        return self.choose(
            by_interest([name for name in loaded if wanted or self._cards[name].generates], self._watched, busy)
        )

    def _why_none(self, loaded: dict[str, dict[str, Any]]) -> NotReady:
        # A model is missing from the list while it loads, but its runner is already there.
        if sum(bool(child.engine.model_path) for child in self.connection.local.children) > len(loaded):
            return NotReady("loading", "Ollama is loading a model. Figures appear when it is ready.")
        return NotReady("sleeping", _ONLY_EMBEDDERS if loaded and not self.connection.served_model else NOTHING_LOADED)

    def _runners_by_model(self) -> dict[str, Child]:
        local = self.connection.local
        names = {path: name for name, card in self._cards.items() for path in (card.blob, name) if path}
        models = {child.engine.pid: names.get(child.engine.model_path or "") for child in local.children}
        if len(models) == len(self._cards) == 1:
            models = dict(zip(models, self._cards, strict=True))
        local.runners = tuple(Runner(each.port, each.pid, models[each.pid]) for each in local.runners)
        return {name: child for child in local.children if (name := models[child.engine.pid])}

    def _from_runner(self, reading: EngineReading) -> EngineReading:
        assert self.info is not None and reading.info is not None
        self.info = replace(self.info, launch=reading.info.launch, weight_bytes=reading.info.weight_bytes)
        missing = {name: _RUNNER_METRICS_OFF if why == METRICS_OFF else why for name, why in reading.quirks.missing}
        # Requests wait in Ollama, so the runner's queue is always empty.
        missing["waiting"] = _QUEUE_HIDDEN
        return replace(
            reading,
            status="ok",
            message=None,
            info=self.info,
            replicas=tuple(replace(replica, waiting=None) for replica in reading.replicas),
            quirks=replace(reading.quirks, missing=tuple(missing.items())),
        )

    def _from_cpu(self, time_s: float, runner: Child) -> EngineReading:
        working = runner.local.is_working()
        return EngineReading(
            time_s,
            "ok",
            None,
            self.info,
            (Replica(running=None if working is None else float(working)),),
            run_id=str(runner.engine.pid),
            quirks=Quirks(
                all_missing(_OLD_RUNNER if runner.engine.address else _REMOTE).missing, frozenset(SERVER_FIGURES)
            ),
            process=runner.local.process,
        )

    def _card(self, name: str, digest: str | None) -> _Card:
        now_s, card = self.connection.endpoint.clock(), self._cards.get(name)
        if card and card.digest == digest and (card.description or now_s < card.asked_s + _SHOW_AGAIN_S):
            return card
        shown = self._show(name, verbose=False)
        facts = field(shown, "model_info")
        # Arrays come only with `verbose`, which also sends the whole vocabulary.
        if isinstance(facts, dict) and any(key.endswith(_ARRAY_KEYS) and facts[key] is None for key in facts):
            shown = self._show(name, verbose=True) or shown
        blob = re.search(r"^FROM (.+)$", str(field(shown, "modelfile")), re.MULTILINE)
        path = plain_text(blob[1], 1024) if blob else None
        return _Card(digest, now_s, path, ollama_generates(name, shown), _without_text(shown))

    def _show(self, name: str, verbose: bool) -> Any:
        return self.connection.endpoint.post("/api/show", {"model": name, "verbose": verbose}).json()


def _without_text(shown: Any) -> dict[str, object] | None:
    """Only the model's shape is kept: the reply also holds the system prompt and the vocabulary."""
    facts = field(shown, "model_info")
    if not isinstance(facts, dict):
        return None
    kept = {key: value for key, value in facts.items() if not key.startswith("tokenizer.")}
    return {"model_info": kept, **{key: shown[key] for key in ("tensors", "details") if key in shown}}
