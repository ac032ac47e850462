"""Which of a server's several models to watch."""

from collections.abc import Container, Iterable
from typing import Any

from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.discovery.model_lists import entries_of
from phasetop.collectors.transport.json_fields import field, words

NOTHING_LOADED = "No model is loaded, and phasetop loads none. The next request does."
_EMBEDDING_FLAGS = ("--embedding", "--embeddings", "--rerank", "--reranking")


def by_interest(names: Iterable[str], watched: str | None, busy: Container[str] = ()) -> list[str]:
    """The best to watch first. The one that is being watched gives way only while it rests and another works."""
    return sorted(names, key=lambda name: (name not in busy, name != watched))


def busy_models(local: LocalServer) -> set[str]:
    """The models whose runners on this machine are using the CPU, as any does that drives a GPU."""
    working = {child.engine.pid for child in local.children if child.local.is_working()}
    return {runner.model for runner in local.runners if runner.model and runner.pid in working}


def only_embeds(arguments: Any) -> bool:
    """Whether a llama-server with these arguments writes no text."""
    return isinstance(arguments, list) and any(flag in arguments for flag in _EMBEDDING_FLAGS)


def real_name(wanted: str, models: Any) -> str:
    """The id for which `wanted` is an alias in the model list of llama-swap or llama.cpp's router, else `wanted`."""
    for name, entry in entries_of(models).items():
        aliases = field(entry, "aliases") or field(entry, "meta", "llamaswap", "aliases")
        if isinstance(aliases, list) and wanted in aliases:
            return name
        if name == wanted and (real := words(entry, "meta", "llamaswap", "modelID")):
            return real
    return wanted
