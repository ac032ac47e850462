"""Find a model's shape from the best source that the hints lead to."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from phasetop.collectors.models.blueprint import Blueprint, to_shape
from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.folder import read_path
from phasetop.collectors.models.hub_cache import cache_folder, find_snapshot, hub_id_in
from phasetop.collectors.models.known import from_ollama_name, from_table
from phasetop.collectors.models.names import from_name
from phasetop.collectors.models.ollama import read_show, with_details
from phasetop.collectors.models.ollama_store import pulled_file
from phasetop.collectors.models.precision import same_size, with_kv_type, with_weight_format
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.model import ModelHints, ModelShape
from phasetop.collectors.readings.records import replace

__all__ = ["ModelError", "find_shape", "find_shapes"]

MAX_PATH_CHARS = 4096
_LOOKS_LIKE_PATH = re.compile(r"^[/~.]|^[A-Za-z]:\\|\.(gguf|json|safetensors)$", re.IGNORECASE)
_BARE_GGUF_NAME = re.compile(r"\w[^/\\]*\.gguf", re.IGNORECASE)


def find_shape(hints: ModelHints, environment: Mapping[str, str] = os.environ) -> ModelShape:
    """Raise ModelError if no source knows the model. This reads files, so call it off the UI thread."""
    return find_shapes(hints, (), environment)[0]


def find_shapes(
    hints: ModelHints, other_formats: Sequence[str], environment: Mapping[str, str] = os.environ
) -> list[ModelShape]:
    """The model as `find_shape` gives it, then in each of the other formats, from one reading of its files."""
    if hints.ollama_show:
        hints = with_details(hints, hints.ollama_show)
    model = _given(hints.given, hints, environment) if hints.given else _served(hints, environment)
    variants = [hints, *(replace(hints, quantisation=label, quantisation_is_users=True) for label in other_formats)]
    return [with_kv_type(to_shape(with_weight_format(model, variant)), model.kv_type, hints) for variant in variants]


def _given(given: str, hints: ModelHints, environment: Mapping[str, str]) -> Blueprint:
    """What the user named is read or refused: never replaced by a guess."""
    shown = plain_text(given, 120)
    model = _at_path(os.path.expanduser(given), None, hints)  # noqa: PTH111 (Path's raises on an unknown user)
    if model is None and _LOOKS_LIKE_PATH.search(given):
        # People copy a file's name from a download page, before they have the file.
        model = (from_table(given) or from_name(given)) if _BARE_GGUF_NAME.fullmatch(given) else None
        if model is None:
            raise ModelError(f"There is no file or folder {shown}. Check the path given with --model.")
        return replace(model, notes=("there is no such file here, so the sizes come from its name", *model.notes))
    model = model or _in_cache(given, hints, environment) or _pulled(given, environment)
    model = model or from_ollama_name(given) or from_table(given) or from_name(given)
    if model is None:
        raise ModelError(
            f"'{shown}' is no file, cached download or known model. "
            "Give its GGUF file or config.json, or a name with its size and no colon: Qwen3-32B for a dense model, "
            "Qwen3-30B-A3B for a mixture of experts."
        )
    return model


def _pulled(name: str, environment: Mapping[str, str]) -> Blueprint | None:
    file = pulled_file(name, environment)
    return replace(read_path(file), name=name, source="the local Ollama's file") if file else None


def _served(hints: ModelHints, environment: Mapping[str, str]) -> Blueprint:
    problem = None
    for source in _exact_sources(hints, environment):
        try:
            if model := source():
                return model
        except ModelError as error:
            problem = problem or error

    names = [name for text in (hints.path, hints.name) if text for name in _names_in(text)]
    model = next((model for name in names if (model := from_table(name)) and same_size(model, hints)), None)
    if model and problem:
        return replace(model, notes=("its files cannot be read, so the sizes come from its name", *model.notes))
    if problem and not (hints.ollama_show and hints.parameters):
        raise problem
    model = model or _from_names(names, hints)
    if model is None and names:
        raise ModelError(f"The size of '{plain_text(names[0], 60)}' is unknown. Give its file or name with --model.")
    if model is None:
        raise ModelError("The server does not say which model it runs. Give it with --model.")
    return model


def _exact_sources(hints: ModelHints, environment: Mapping[str, str]) -> Iterator[Callable[[], Blueprint | None]]:
    if hints.path and hints.local:
        yield partial(_at_path, hints.path, hints.folder, hints)
    if hints.ollama_show:
        yield partial(read_show, hints.ollama_show, hints.name or "the model")
    for text in (hints.path, hints.name):
        if text:
            yield partial(_in_cache, text, hints, environment)


def _from_names(names: list[str], hints: ModelHints) -> Blueprint | None:
    if hints.parameters:
        # Any of the names may hold the active count, or betray a mixture of experts.
        model = from_name(" ".join(names), hints.parameters)
        return replace(model, name=names[0] if names else "the model") if model else None
    return next((model for name in names if (model := from_name(name))), None)


def _names_in(text: str) -> list[str]:
    """The names that a path or an id may carry: a file's own, then its repository's or its folder's."""
    parts = re.split(r"[/\\]", text[:MAX_PATH_CHARS].rstrip("/\\"))
    if hub_id := hub_id_in(text[:MAX_PATH_CHARS]):
        return [parts[-1], hub_id] if text.lower().endswith(".gguf") else [hub_id]
    return [parts[-1], "/".join(parts[-2:])] if len(parts) > 1 else parts


def _at_path(text: str, folder: str | None, hints: ModelHints) -> Blueprint | None:
    path = Path(folder or "", text)
    # Unlike Path's, this test is simply False for a name too long, a NUL or a folder that is not ours to enter.
    if not os.path.exists(path):  # noqa: PTH110
        return None
    try:
        return read_path(path, hints.quantisation)
    except OSError as error:
        raise ModelError(f"Cannot read the model's folder ({error.strerror}). Give a copy with --model.") from error


def _in_cache(text: str, hints: ModelHints, environment: Mapping[str, str]) -> Blueprint | None:
    hub_id, _, label = (hub_id_in(text[:MAX_PATH_CHARS]) or text).partition(":")
    try:
        snapshot = find_snapshot(hub_id, cache_folder(environment))
        if snapshot is None or not (any(snapshot.glob("config.json")) or any(snapshot.rglob("*.gguf"))):
            return None
        wanted = Path(text).name if text.lower().endswith(".gguf") else label
        if wanted and not any(wanted.lower() in file.name.lower() for file in snapshot.rglob("*.gguf")):
            return None  # the cache holds another quantisation than the one served
        return read_path(snapshot, wanted or hints.quantisation)
    except OSError:
        return None  # another user's cache is no fault of the model's
