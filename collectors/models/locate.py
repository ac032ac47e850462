"""Find a model's shape from the best source that the hints lead to."""

from pathlib import Path

from phasetop.collectors.models.blueprint import to_shape
from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.gguf_model import read_gguf
from phasetop.collectors.models.ollama import read_show
from phasetop.collectors.readings.model import ModelHints, ModelShape

__all__ = ["ModelError", "find_shape"]


def find_shape(hints: ModelHints) -> ModelShape:
    if hints.given:
        return to_shape(read_gguf(Path(hints.given)))
    if hints.path and hints.local:
        return to_shape(read_gguf(Path(hints.folder or "", hints.path)))
    if hints.ollama_show:
        return to_shape(read_show(hints.ollama_show, hints.name or "the model"))
    raise ModelError("The server does not say which model it runs. Give it with --model.")
