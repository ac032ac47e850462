"""Ollama. It has no metrics: the figures come from its runner, which from 0.30 on is a llama-server."""

import re
from dataclasses import replace
from typing import Any

from phasetop.collectors.discovery.processes import EngineProcess
from phasetop.collectors.engines.adapter import SERVER_FIGURES, Adapter, Connection, NotReady, all_missing
from phasetop.collectors.engines.llamacpp.adapter import METRICS_OFF
from phasetop.collectors.engines.managers import NOTHING_LOADED, ChildReader
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.engine import EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.transport.json_fields import field, objects, whole, words

_REMOTE = "Ollama's API has no live figures. Run phasetop on its machine, or press p to probe."
_OLD_RUNNER = "Press p to probe. Live figures need Ollama 0.30."
_RUNNER_METRICS_OFF = "It needs the runner's metrics. Start Ollama with LLAMA_ARG_ENDPOINT_METRICS=1."
_SHOW_AGAIN_S = 5.0  # after a failure
_ARRAY_KEYS = ("attention.head_count_kv", "attention.sliding_window_pattern", "attention.recurrent_layers")


class Ollama(Adapter):
    engine = "ollama"
    paths = frozenset({"/api/version", "/api/ps", "/api/show"})  # the last is a POST, and loads nothing

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._children = ChildReader(connection)
        self._described: tuple[str, str | None] | None = None
        self._show_again_s = 0.0
        self._blob: str | None = None

    def read(self) -> EngineReading:
        reply = self.served(self.get("/api/ps"))
        if reply.json() is None:
            raise NotReady("no_metrics", "The reply of /api/ps is not Ollama's. Check the URL and any proxy.")
        version = self.info.version if self.info else words(self.get("/api/version").json(), "version")
        loaded = {name: entry for entry in objects(reply.json(), "models") if (name := words(entry, "name"))}
        watched = self.info.model if self.info else None
        name = self.choose(sorted(loaded, key=lambda each: each != watched))
        others = tuple(other for other in loaded if other != name)
        if name is None:
            self.info = ServerInfo(self.engine, self.title, version, other_models=others)
            # A model is missing from the list while it loads, but its runner is already there.
            if len(self.connection.local.children(change=None)) > len(loaded):
                raise NotReady("loading", "Ollama is loading a model. Figures appear when it is ready.")
            raise NotReady("sleeping", NOTHING_LOADED)

        entry = loaded[name]
        self._describe(name, words(entry, "digest"))
        size, on_gpu = whole(entry, "size"), whole(entry, "size_vram")
        self.info = ServerInfo(
            self.engine,
            self.title,
            version,
            model=name,
            other_models=others,
            model_path=self._blob,
            context_limit=whole(entry, "context_length"),
            memory_bytes=size,
            gpu_share=min(on_gpu / size, 1.0) if size and on_gpu is not None else None,
        )
        load_id = f"{name} {size} {self.info.context_limit}"
        runner = self._runner(load_id, alone=len(loaded) == 1)
        if runner is None:
            return EngineReading(reply.received_s, "ok", None, self.info, run_id=load_id, quirks=all_missing(_REMOTE))
        reading = self._children.read(runner)
        return self._from_cpu(reply.received_s, runner) if reading is None else self._from_runner(reading)

    def _from_runner(self, reading: EngineReading) -> EngineReading:
        assert self.info is not None and reading.info is not None
        self.info = replace(self.info, launch=reading.info.launch, weight_bytes=reading.info.weight_bytes)
        missing = tuple(
            (name, _RUNNER_METRICS_OFF if why == METRICS_OFF else why) for name, why in reading.quirks.missing
        )
        return replace(
            reading, status="ok", message=None, info=self.info, quirks=replace(reading.quirks, missing=missing)
        )

    def _from_cpu(self, time_s: float, runner: EngineProcess) -> EngineReading:
        working = self._children.local.is_working()
        return EngineReading(
            time_s,
            "ok",
            None,
            self.info,
            (Replica(running=None if working is None else float(working)),),
            run_id=str(runner.pid),
            quirks=Quirks(all_missing(_OLD_RUNNER).missing, frozenset(SERVER_FIGURES)),
            process=self._children.local.process,
        )

    def _runner(self, load_id: str, alone: bool) -> EngineProcess | None:
        runners = self.connection.local.children(change=load_id)
        own = [runner for runner in runners if self._blob and runner.model_path == self._blob]
        return own[0] if own else runners[0] if alone and len(runners) == 1 else None

    def _describe(self, name: str, digest: str | None) -> None:
        now_s = self.connection.endpoint.clock()
        if self._described == (name, digest) and (self.model_description or now_s < self._show_again_s):
            return
        self._show_again_s = now_s + _SHOW_AGAIN_S
        shown = self._show(name, verbose=False)
        facts = field(shown, "model_info")
        # Arrays come only with `verbose`, which also sends the whole vocabulary.
        if isinstance(facts, dict) and any(key.endswith(_ARRAY_KEYS) and facts[key] is None for key in facts):
            shown = self._show(name, verbose=True) or shown
        blob = re.search(r"^FROM (.+)$", str(field(shown, "modelfile")), re.MULTILINE)
        self._blob = plain_text(blob[1], 1024) if blob else None
        self.model_description = _without_text(shown)
        self._described = (name, digest)

    def _show(self, name: str, verbose: bool) -> Any:
        return self.connection.endpoint.post("/api/show", {"model": name, "verbose": verbose}).json()


def _without_text(shown: Any) -> dict[str, object] | None:
    """Only the model's shape is kept: the reply also holds the system prompt and the vocabulary."""
    facts = field(shown, "model_info")
    if not isinstance(facts, dict):
        return None
    kept = {key: value for key, value in facts.items() if not key.startswith("tokenizer.")}
    return {"model_info": kept, **{key: shown[key] for key in ("tensors", "details") if key in shown}}
