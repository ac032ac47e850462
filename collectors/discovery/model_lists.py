"""What an OpenAI-style model list says: whose it is, and which of its models are loaded and can generate."""

import re
from typing import Any

from phasetop.collectors.discovery.table import BY_NAME, KINDS, Kind
from phasetop.collectors.transport.json_fields import field, objects, words

Entries = dict[str, dict[str, Any]]  # by model id

_BY_OWNER = {owner: kind for kind in KINDS for owner in kind.owners.split()}
_EMBEDDER_NAME = re.compile(r"embed|rerank", re.IGNORECASE)
_MLX_KEYS = {"id", "object", "created"}
_TRANSFORMERS_KEYS = {"id", "object", "created", "owned_by", "status"}


def entries_of(models: Any) -> Entries:
    return {name: entry for entry in objects(models, "data") if (name := words(entry, "id"))}


def kind_of_list(models: Any) -> Kind | None:
    entries = objects(models, "data")
    if not entries:
        return None
    # Ollama and Transformers put each model's publisher there, so one entry's owner proves nothing.
    owners = {_BY_OWNER.get((words(entry, "owned_by") or "").lower()) for entry in entries}
    if len(owners) == 1 and None not in owners:
        return owners.pop()
    if all(entry.keys() == _TRANSFORMERS_KEYS and is_loaded(entry) is not None for entry in entries):
        return BY_NAME["transformers"]
    if all(entry.keys() == _MLX_KEYS and "/" in str(entry["id"]) for entry in entries):
        return BY_NAME["mlx-lm"]
    return None


def is_loaded(entry: dict[str, Any]) -> bool | None:
    """None where the list does not say."""
    state = words(entry, "status", "value") or words(entry, "state")
    return None if state is None else state == "loaded"


def generators(entries: Entries) -> Entries:
    """The models that can write text. Most lists give no type, and then the name must tell."""
    return {name: entry for name, entry in entries.items() if not _EMBEDDER_NAME.search(words(entry, "type") or name)}


def ollama_generates(name: str, shown: Any) -> bool:
    """By a reply of `/api/show`. Older versions list no capabilities."""
    capabilities = field(shown, "capabilities")
    return "completion" in capabilities if isinstance(capabilities, list) else not _EMBEDDER_NAME.search(name)
