"""A small table of well-known models, for when none of their files is within reach."""

import json
import re
from functools import cache
from importlib import resources
from typing import Any

from phasetop.collectors.models.blueprint import Blueprint
from phasetop.collectors.models.config_model import from_config
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.names import words
from phasetop.collectors.readings.records import replace

# The table's short columns, under their config.json names.
COLUMNS = (
    "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim",
    "vocab_size", "max_position_embeddings",
)  # fmt: skip
# Words that can stand inside a name without changing the model's sizes.
_NEUTRAL = ("meta", "instruct", "chat", "it", "base", "hf", "thinking")
# A name that goes on in one of these ways belongs to another model: a larger one, or a pruned one, or a draft.
_ANOTHER_MODEL = re.compile(r"a?\d+(\.\d+)?b|reap|distill|eagle\d?|draft|dflash|pruned|lite|flash|mini|tiny|multimodal")


@cache
def known_models() -> list[dict[str, Any]]:
    table: list[dict[str, Any]] = json.loads(
        resources.files(__package__).joinpath("known_models.json").read_text(encoding="utf-8")
    )
    return table


def from_table(name: str) -> Blueprint | None:
    """The entry whose name appears in `name` as whole words; the longest, if several do."""
    parts = [word for word in words(name) if word not in _NEUTRAL]
    runs = {
        _joined(parts[start:end]): end
        for start in range(len(parts))
        for end in range(start + 1, min(start + 8, len(parts)) + 1)
    }
    matches = [
        (len(key), entry)
        for entry in known_models()
        for alias in entry["names"]
        if (key := _joined(words(alias))) in runs and not any(map(_ANOTHER_MODEL.fullmatch, parts[runs[key] :]))
    ]
    entry = _default_of(name) or (max(matches, key=lambda match: match[0])[1] if matches else None)
    if entry is None:
        return None
    config = {"model_type": entry["family"], **dict(zip(COLUMNS, entry["sizes"], strict=True)), **entry.get("more", {})}
    model = from_config(Fields(config, "The model table"), name, "model table")
    return replace(model, precision_assumed=True)


def from_ollama_name(name: str) -> Blueprint | None:
    """The model that `ollama run NAME` would pull, where the name has no tag. A maker's own name has capitals."""
    model = from_table(f"{name}:latest") if _default_of(f"{name}:latest") else None
    return model and model.noting(f"taken as Ollama's default for that name, of {model.parameters / 1e9:.1f}B")


def _default_of(tagged: str) -> dict[str, Any] | None:
    name, _, tag = tagged.partition(":")
    return next((entry for entry in known_models() if tag == "latest" and name in entry.get("default_of", ())), None)


def _joined(parts: list[str]) -> str:
    """`Gemma-3-1B` and `gemma3:1b` are one name, and `gemma-31b` is another."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", "-".join(parts))
