"""OpenAI-compatible servers whose model list is the wrong way to learn which model they run.

Those that load any model that a request names give `model_path` only for a model that is known to be in memory.
"""

from pathlib import PurePosixPath

from phasetop.collectors.discovery.model_lists import entries_of
from phasetop.collectors.engines.adapter import NotReady
from phasetop.collectors.engines.catalog import NOTHING_LOADED
from phasetop.collectors.engines.detect import Replaced
from phasetop.collectors.engines.openai import OpenAi
from phasetop.collectors.readings.engine import ServerInfo
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.json_fields import whole, words

_METHOD_NOT_ALLOWED = 405
_NO_MODEL_STATUSES = (400, 503)  # older and newer TabbyAPI


class _WithOwnRoute(OpenAi):
    """A server that names its loaded model on a route of its own, which its older versions lack."""

    def without_own_route(self) -> ServerInfo:
        if self.info is not None and not self.has_listed:  # the route has answered until now
            raise Replaced
        return super().describe()


class LmStudio(_WithOwnRoute):
    """`/v1/models` lists every download."""

    paths = OpenAi.paths | {"/api/v0/models"}

    def describe(self) -> ServerInfo:
        entries = entries_of(self.served(self.get("/api/v0/models")).json())
        return self.from_entries(entries) if entries else self.without_own_route()


class TabbyApi(_WithOwnRoute):
    """`/v1/models` lists its whole folder of models to an administrator."""

    paths = OpenAi.paths | {"/v1/model"}

    def describe(self) -> ServerInfo:
        reply = self.get("/v1/model")
        if reply.status in _NO_MODEL_STATUSES:
            self.info = ServerInfo(self.engine, self.title)
            raise NotReady("sleeping", NOTHING_LOADED)
        card = self.served(reply).json()
        loaded = words(card, "id")
        if loaded is None:
            return self.without_own_route()
        name = self.connection.served_model or loaded
        info = ServerInfo(self.engine, self.title, model=name)
        return (
            replace(info, model_path=name, context_limit=whole(card, "parameters", "max_seq_len"))
            if name == loaded
            else info
        )


class MlxLm(OpenAi):
    """`/v1/models` scans the whole Hugging Face cache on each call, and ends with its own model if that is a folder."""

    paths = OpenAi.paths | {"/health"}

    def describe(self) -> ServerInfo:
        if self.info is not None and self.connection.local.process and self.get("/health").status == 200:
            return self.info  # another server would be another process, which is noticed
        started = self.started_with()
        if started is None:
            started = next((name for name in entries_of(self.model_list()) if PurePosixPath(name).is_absolute()), None)
        name = self.connection.served_model or started
        return ServerInfo(self.engine, self.title, model=name, model_path=started if name == started else None)


class LlamaCppPython(OpenAi):
    """A request for its model list cuts off the reply that it is streaming, so the list is asked for at most once."""

    paths = OpenAi.paths | {"/extras/tokenize"}

    def describe(self) -> ServerInfo:
        # That route takes only POST. Its refusal of a GET shows that the server lives, and is still this one.
        if self.served(self.get("/extras/tokenize")).status != _METHOD_NOT_ALLOWED and self.info is not None:
            raise Replaced
        if self.info is not None:
            return self.info
        if started := self.started_with():  # it has this one model, and answers to any name with it
            return ServerInfo(
                self.engine, self.title, model=self.connection.served_model or started, model_path=started
            )
        entries = entries_of(self.model_list())
        info = self.from_entries(entries)
        return replace(info, model_path=next(iter(entries))) if len(entries) == 1 else info
