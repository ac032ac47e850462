"""Any other OpenAI-compatible server: it has a model and can be probed, and exposes nothing live."""

from dataclasses import replace
from typing import Any

from phasetop.collectors.discovery.model_lists import Entries, entries_of, generators, is_loaded, kind_of_list
from phasetop.collectors.engines.adapter import Adapter, NotReady, all_missing
from phasetop.collectors.engines.catalog import NOTHING_LOADED, by_interest
from phasetop.collectors.engines.detect import Replaced
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.transport.json_fields import field, whole, words

_NO_FIGURES = "This server exposes no live figures. Measure its speed with `phasetop probe`, or use --proxy."
_WHICH_MODEL = " It does not say which of its models is loaded: name it with --served-model."


class OpenAi(Adapter):
    engine = "openai"
    paths = frozenset({"/v1/models"})
    _has_listed = False
    _owner: object = None

    def read(self) -> EngineReading:
        self.info = self.describe()
        message = _NO_FIGURES + (_WHICH_MODEL if self.info.model is None and self.info.other_models else "")
        time_s = self.connection.endpoint.clock()
        return EngineReading(time_s, "no_metrics", message, self.info, quirks=all_missing(_NO_FIGURES))

    def describe(self) -> ServerInfo:
        return self.from_entries(entries_of(self.model_list()))

    def model_list(self) -> Any:
        models = self.served(self.get("/v1/models")).json()
        if field(models, "data") is None:
            label = self.connection.endpoint.address.label
            raise NotReady("no_metrics", f"{label}/v1/models is not a model list. Check the URL.")
        owner = kind_of_list(models)
        if self._has_listed and owner is not self._owner:
            raise Replaced
        self._has_listed, self._owner = True, owner
        return models

    def started_with(self) -> str | None:
        """The model on its command line, where it runs on this machine."""
        engine = self.connection.local.engine
        return engine.model_path if engine else None

    def from_entries(self, entries: Entries) -> ServerInfo:
        """A list may hold every model that the server could load, so its first entry means nothing."""
        candidates = generators(entries)
        tells = any(is_loaded(entry) is not None for entry in entries.values())
        loaded = [name for name, entry in candidates.items() if is_loaded(entry)]
        name = self.connection.served_model
        if name is None and tells:
            # A model that has just been loaded is the one in use.
            known = (self.info.model, *self.info.other_models) if self.info else loaded
            new = [each for each in loaded if each not in known]
            name = self.choose(by_interest(loaded, self.info.model if self.info else None, new))
        elif name is None:
            name = next(iter(candidates)) if len(candidates) == 1 else self.started_with()
        entry = entries.get(name or "", {})
        info = ServerInfo(
            self.engine,
            self.title,
            model=name,
            other_models=tuple(other for other in (loaded if tells else candidates) if other != name),
            model_path=words(entry, "root")
            or (None if self.connection.served_model and len(entries) > 1 else self.started_with()),
            context_limit=whole(entry, "max_model_len")
            or whole(entry, "loaded_context_length")
            or whole(entry, "meta", "n_ctx"),
            weight_bytes=whole(entry, "meta", "size"),
            parameters=whole(entry, "meta", "n_params"),
        )
        if tells and (name is None or is_loaded(entry) is False):
            self.info = replace(info, model=None)
            raise NotReady("sleeping", NOTHING_LOADED)
        return info
