"""How each engine is asked to generate and to count tokens, and how to tell that asking would load a model."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from phasetop.collectors.discovery.model_lists import entries_of, generators, is_loaded, ollama_generates
from phasetop.collectors.discovery.table import kind_of
from phasetop.collectors.readings.engine import ServerInfo
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import Question
from phasetop.collectors.transport.http import Endpoint
from phasetop.collectors.transport.json_fields import field, objects, whole, words

Body = dict[str, object]
_MOST_MODELS_EXAMINED = 16
_USAGE = {"include_usage": True}


class RequestOptions(Struct, frozen=True):
    """One way to word a request. A server that rejects it is tried with a plainer one."""

    chat: bool = True
    extensions: bool = True  # the engine's own fields
    usage: bool = True  # `stream_options`
    renamed_limit: bool = False  # `max_completion_tokens` and no temperature, as hosted reasoning models insist


class LoadState(Struct, frozen=True):
    loaded: bool
    context_limit: int | None = None


class Dialect:
    """The OpenAI API with no extensions, which is all that an unknown server is sent."""

    tokenize_key: str | None = None  # the field in which `/tokenize` takes its text
    caution: str | None = None  # what a probe costs this engine's other users
    holds_back_s = 0.0  # for how long after taking a request it sends no token, however many it has

    def __init__(self, endpoint: Endpoint, info: ServerInfo | None, may_load: bool) -> None:
        self.endpoint = endpoint
        self.info = info
        self.may_load = may_load
        self.query = ""

    def prepare(self) -> None:
        """Look at the server once before the first request, waking nothing."""

    def models(self) -> list[str]:
        """Those that could be probed."""
        return list(generators(entries_of(self.endpoint.get("/v1/models").json())))

    def residence(self, model: str | None) -> LoadState:
        """Asked before every request, since a model may be unloaded at any moment."""
        return LoadState(loaded=True)

    def speculates(self) -> bool:
        """Whether the server says beforehand that it drafts tokens."""
        return False

    def request(
        self, model: str | None, question: Question, form: RequestOptions, residence: LoadState
    ) -> tuple[str, Body]:
        body: Body = {"model": model, "stream": True} if model else {"stream": True}
        if form.chat:
            body["messages"] = [{"role": "user", "content": question.prompt}]
        else:
            body["prompt"] = _to_continue(question)
        if form.renamed_limit:
            body["max_completion_tokens"] = question.max_tokens
        else:
            body |= {"max_tokens": question.max_tokens, "temperature": 0}
        if form.usage:
            body["stream_options"] = _USAGE
        if form.extensions:
            body |= self.extensions(question)
        return ("/v1/chat/completions" if form.chat else "/v1/completions") + self.query, body

    def extensions(self, question: Question) -> Body:
        return {}

    def fallbacks(self, form: RequestOptions, status: int, complaint: str) -> Iterator[RequestOptions]:
        """The forms worth trying after a refusal, the best first."""
        if form.chat and (status in (404, 405, 501) or "template" in complaint.lower()):
            yield replace(form, chat=False)
        if status in (400, 422):
            if "max_completion_tokens" in complaint:
                yield replace(form, renamed_limit=True)
            yield replace(form, extensions=False)
            yield replace(form, extensions=False, usage=False)

    def count_tokens(self, model: str | None, text: str) -> int | None:
        if self.tokenize_key is None:
            return None
        body = {self.tokenize_key: text, **({"model": model} if model else {})}
        reply = self.endpoint.post("/tokenize" + self.query, body).json()
        tokens = reply if isinstance(reply, list) else field(reply, "tokens")
        return whole(reply, "count") or (len(tokens) if isinstance(tokens, list) else 0) or None


class VllmDialect(Dialect):
    """SGLang takes the same fields."""

    tokenize_key = "prompt"

    def extensions(self, question: Question) -> Body:
        body: Body = {"stream_options": {**_USAGE, "continuous_usage_stats": True}}
        if question.cache_key:
            body["cache_salt"] = question.cache_key
        if question.exact_length:
            body |= {"min_tokens": question.max_tokens, "ignore_eos": True}
        return body


class TgiDialect(Dialect):
    tokenize_key = "inputs"


class LlamaCppDialect(Dialect):
    tokenize_key = "content"

    def prepare(self) -> None:
        if not self.may_load and field(self.endpoint.get("/props").json(), "role") == "router":
            self.query = "?autoload=false"

    def residence(self, model: str | None) -> LoadState:
        return LoadState(field(self.endpoint.get("/props").json(), "is_sleeping") is not True)

    def speculates(self) -> bool:
        return any(slot.get("speculative") is True for slot in objects(self.endpoint.get("/slots", 1.0).json()))

    def extensions(self, question: Question) -> Body:
        return {"timings_per_token": True, "ignore_eos": question.exact_length}


class LlamaSwapDialect(Dialect):
    """It passes on only the OpenAI routes, and to any engine."""

    def residence(self, model: str | None) -> LoadState:
        running = objects(self.endpoint.get("/running").json(), "running")
        return LoadState(any(words(each, "model") == model and each.get("state") == "ready" for each in running))


class LmStudioDialect(Dialect):
    """Its OpenAI list also holds models that a request would load."""

    def residence(self, model: str | None) -> LoadState:
        entries = entries_of(self.endpoint.get("/api/v0/models").json())
        entry = entries.get(model or "", {})
        # Versions without this route load nothing on demand.
        return LoadState(not entries or is_loaded(entry) is True, whole(entry, "loaded_context_length"))


class KoboldDialect(Dialect):
    """It sleeps before it sends anything, and then sends all that it has made meanwhile."""

    holds_back_s = 0.35


class SwappingDialect(Dialect):
    """A server that loads any model that a request names. The adapter gives `model_path` only for the one in memory."""

    def residence(self, model: str | None) -> LoadState:
        return LoadState(self.info is not None and self.info.model_path is not None and model == self.info.model)


class MlxDialect(SwappingDialect):
    """It knows its own model as `default_model`. Under any other name, even that model's path, it loads it anew."""

    def residence(self, model: str | None) -> LoadState:
        started_bare = self.info is not None and self.info.launch.read and self.info.model_path is None
        return LoadState(not started_bare) if model is None else super().residence(model)

    def request(
        self, model: str | None, question: Question, form: RequestOptions, residence: LoadState
    ) -> tuple[str, Body]:
        return super().request(None if residence.loaded else model, question, form, residence)

    def models(self) -> list[str]:
        return [] if self.residence(None).loaded else super().models()


class TransformersDialect(SwappingDialect):
    """It unloads an idle model. Only newer versions say in their list which are loaded."""

    def residence(self, model: str | None) -> LoadState:
        loaded = is_loaded(entries_of(self.endpoint.get("/v1/models").json()).get(model or "", {}))
        return super().residence(model) if loaded is None else LoadState(loaded)


class OllamaDialect(Dialect):
    """Its OpenAI routes, or any `num_ctx` but the loaded one, make it reload. `keep_alive` would stay changed."""

    caution = "With one slot, it also pushes the last user's prompt out of Ollama's cache."

    def models(self) -> list[str]:
        listed = objects(self.endpoint.get("/api/tags").json(), "models")
        names = [name for entry in listed if (name := words(entry, "name"))]
        if len(names) > _MOST_MODELS_EXAMINED:
            return names
        return [
            name for name in names if ollama_generates(name, self.endpoint.post("/api/show", {"model": name}).json())
        ]

    def residence(self, model: str | None) -> LoadState:
        loaded: list[dict[str, Any]] = objects(self.endpoint.get("/api/ps").json(), "models")
        entry = next((each for each in loaded if words(each, "name") in (model, f"{model}:latest")), None)
        return LoadState(entry is not None, whole(entry, "context_length"))

    def request(
        self, model: str | None, question: Question, form: RequestOptions, residence: LoadState
    ) -> tuple[str, Body]:
        options = {"temperature": 0, "num_predict": question.max_tokens}
        if residence.context_limit:
            options["num_ctx"] = residence.context_limit
        body: Body = {"model": model, "prompt": _to_continue(question), "options": options}
        return "/api/generate", {**body, "stream": True, "raw": True, "truncate": False}

    def fallbacks(self, form: RequestOptions, status: int, complaint: str) -> Iterator[RequestOptions]:
        return iter(())


def dialect_of(info: ServerInfo | None) -> type[Dialect]:
    dialect: type[Dialect] = globals()[kind_of(info).dialect]
    return dialect


def _to_continue(question: Question) -> str:
    return f"{question.prompt}\n\n{question.opening}"
