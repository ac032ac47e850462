"""Any other OpenAI-compatible server: it has a model and can be probed, and exposes nothing live."""

from typing import Any

from phasetop.collectors.discovery.model_lists import Entries, entries_of, generators, is_loaded, kind_of_list
from phasetop.collectors.engines.adapter import Adapter, NotReady, all_missing
from phasetop.collectors.engines.catalog import NOTHING_LOADED, by_interest
from phasetop.collectors.engines.detect import Replaced
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.json_fields import field, whole, words

_NO_FIGURES = "This server exposes no live figures. Measure its speed with `phasetop probe`, or use --proxy."
_WHICH_MODEL = " It does not say which of its models is loaded: name it with --served-model."
_CONTEXT_LIMITS = (("max_model_len",), ("loaded_context_length",), ("meta", "n_ctx"))


class OpenAi(Adapter):
    engine = "openai"
    paths = frozenset({"/v1/models"})
    has_listed = False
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
        if self.has_listed and owner is not self._owner:
            raise Replaced
        self.has_listed, self._owner = True, owner
        return models

    def started_with(self) -> str | None:
        """The model on its command line, where it runs on this machine."""
        engine = self.connection.local.engine
        return engine.model_path if engine else None

    def from_entries(self, entries: Entries) -> ServerInfo:
        """A list may hold every model that the server could load, so its first entry means nothing."""
        candidates = list(generators(entries))
        name = self.connection.served_model
        if all(is_loaded(entry) is None for entry in entries.values()):
            name = name or (candidates[0] if len(candidates) == 1 else self.started_with())
            return self._described(name, entries, candidates)
        loaded = [each for each in candidates if is_loaded(entries[each])]
        name = name or self._in_use(loaded)
        info = self._described(name, entries, loaded)
        if name is None or is_loaded(entries.get(name, {})) is False:
            self.info = replace(info, model=None)
            raise NotReady("sleeping", NOTHING_LOADED)
        return info

    def _in_use(self, loaded: list[str]) -> str | None:
        """A model that has just been loaded is the one in use."""
        if self.info is None:
            return self.choose(loaded)
        new = set(loaded) - {self.info.model, *self.info.other_models}
        return self.choose(by_interest(loaded, self.info.model, new))

    def _described(self, name: str | None, entries: Entries, listed: list[str]) -> ServerInfo:
        entry = entries.get(name or "", {})
        may_be_another = len(entries) > 1 and name != self.started_with()
        limits = (whole(entry, *path) for path in _CONTEXT_LIMITS)
        return ServerInfo(
            self.engine,
            self.title,
            model=name,
            other_models=tuple(other for other in listed if other != name),
            model_path=words(entry, "root") or (None if may_be_another else self.started_with()) or _path_in(entry),
            context_limit=next(filter(None, limits), None),
            weight_bytes=whole(entry, "meta", "size"),
            parameters=whole(entry, "meta", "n_params"),
        )


def _path_in(entry: dict[str, Any]) -> str | None:
    """A model that was loaded from a folder or a file has that path for its id."""
    return words(entry, "id") if is_loaded(entry) else None
