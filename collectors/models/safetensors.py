"""A checkpoint's true bytes, from the headers of its safetensors files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from phasetop.collectors.models.blueprint import Blueprint, Role, Weight
from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.files import open_file, read_json, read_json_object, shown
from phasetop.collectors.readings.records import replace

INDEX = "model.safetensors.index.json"
MAX_FILES = 1024
MAX_TENSORS = 1_000_000

_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d{1,6})\.")
# Encoders, draft layers, and the causal masks that early checkpoints saved as if they were weights.
_NOT_READ = re.compile(
    r"vision|visual|audio|image_|multi_modal|mm_projector|talker|token2wav|code2wav|(^|\.)(mtp|mlp1)[._]"
    r"|\.(attn|attention)\.(masked_)?bias$|inv_freq"
)
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|output_layer|output)\.")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|embeddings?|tok_embeddings)\.")
_OTHER_LOOKUP = re.compile(r"embed_tokens_per_layer|embed_positions|position_embeddings|(^|\.)wpe\.")
_SIDE_TABLES = -1  # in place of a layer: keeps those tables apart from the embedding, which may be the head


def weight_files(folder: Path) -> list[Path]:
    """The index comes first, since some repositories hold the same weights twice."""
    if (folder / INDEX).is_file():
        listed = Fields(read_json(folder / INDEX), INDEX).section("weight_map").values.values()
        names = sorted({Path(name).name for name in listed if isinstance(name, str) and name.isprintable()})
        files = [folder / name for name in names]
    elif (folder / "model.safetensors").is_file():
        files = [folder / "model.safetensors"]
    else:
        files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
        shards = re.search(r"-of-(\d{1,6})\.", files[0].name) if files else None
        if shards and len(files) < int(shards[1]):
            raise ModelError("Some safetensors files are missing. Finish the download.")
    if len(files) > MAX_FILES:
        raise ModelError(f"The model has over {MAX_FILES:,} files. Give its config.json alone with --model.")
    return files


def with_stored_bytes(model: Blueprint, files: list[Path]) -> Blueprint:
    """Bytes come from the offsets, scales included. Parameters stay the config's, since packed shapes mislead."""
    stored: dict[tuple[Role, int], float] = defaultdict(float)
    unquantised = model.precision == "16-bit" and not model.precision_assumed
    halved = False
    for count, (name, entry) in enumerate(pair for path in files for pair in _entries(path)):
        if count >= MAX_TENSORS:
            raise entry.error(f"lists over {MAX_TENSORS:,} tensors")
        if place := _place(name, entry, model):
            size_bytes = _size_bytes(entry)
            # Engines load a 32-bit checkpoint at 16 bits unless told otherwise.
            narrowed = unquantised and entry.text("dtype") == "F32"
            halved |= narrowed and place[0] is not Role.DENSE
            stored[place] += size_bytes / 2 if narrowed else size_bytes

    if not any(weight.name == "embed_tokens" for weight in model.weights):
        embedding = stored.pop((Role.LOOKUP, 0), 0.0)  # tied: one matrix, though some checkpoints save it twice
        stored[Role.HEAD, 0] = stored[Role.HEAD, 0] or embedding
    needed = {(_bucket(weight), weight.layer) for weight in model.weights if weight.role is not Role.LOOKUP}
    if not all(stored[place] for place in needed):
        raise ModelError("The safetensors files do not match config.json. Finish the download.")
    measured = _with_group_bytes(model, stored)
    return measured.noting("32-bit weights are counted at 16 bits, as engines load them") if halved else measured


def _with_group_bytes(model: Blueprint, stored: dict[tuple[Role, int], float]) -> Blueprint:
    """Each group's bytes are shared among its matrices, so that the blueprint can still be requantised."""
    expected: dict[tuple[Role, int], float] = defaultdict(float)
    for weight in model.weights:
        expected[_group(weight)] += weight.size_bytes
    weights = tuple(
        replace(weight, size_bytes=weight.size_bytes * stored[_group(weight)] / expected[_group(weight)])
        if weight.size_bytes and stored[_group(weight)]
        else weight
        for weight in model.weights
    )
    measured = replace(model, weights=weights, source="safetensors headers", precision_assumed=False)
    if model.precision_assumed:  # the config's quantisation was unknown, and no longer matters
        bits = 8 * measured.size_bytes / measured.parameters
        notes = tuple(note for note in model.notes if "--quant" not in note)
        measured = replace(measured, precision=f"{bits:.1f} bits", rough=False, notes=notes)
    return measured


def _bucket(weight: Weight) -> Role:
    return Role.DENSE if weight.role is Role.PRECISE else weight.role


def _group(weight: Weight) -> tuple[Role, int]:
    return _bucket(weight), _SIDE_TABLES if _OTHER_LOOKUP.search(weight.name) else weight.layer


def _entries(path: Path) -> Iterator[tuple[str, Fields]]:
    with open_file(path) as (file, _):
        header = Fields(read_json_object(file, int.from_bytes(file.read(8), "little"), path), shown(path))
    return ((name, header.section(name)) for name in header.values if name != "__metadata__")


def _size_bytes(entry: Fields) -> int:
    match entry.items("data_offsets"):
        case [int(start), int(end)] if 0 <= start <= end < 1 << 50:
            return end - start
    raise entry.error("lists a tensor with impossible offsets")


def _place(name: str, entry: Fields, model: Blueprint) -> tuple[Role, int] | None:
    if _NOT_READ.search(name):
        return None
    numbered = _LAYER.search(name)
    if numbered is None:
        if _OTHER_LOOKUP.search(name):
            return Role.LOOKUP, _SIDE_TABLES
        if _HEAD.search(name):
            return Role.HEAD, 0
        return Role.LOOKUP if _EMBEDDING.search(name) else Role.DENSE, 0
    layer = int(numbered[1])
    if layer >= len(model.layers):
        return None
    shape = entry.items("shape")
    stacked = len(shape) >= 3 and shape[0] == model.experts and "conv" not in name
    return Role.EXPERT if model.experts > 1 and (".experts." in name or stacked) else Role.DENSE, layer
