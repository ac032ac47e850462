"""A model from a path: a GGUF file, a config.json, or a folder that holds either."""

import re
from pathlib import Path

from phasetop.collectors.models.blueprint import Blueprint
from phasetop.collectors.models.config_model import from_config
from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.fields import Fields
from phasetop.collectors.models.files import read_json, shown
from phasetop.collectors.models.gguf_model import read_gguf
from phasetop.collectors.models.safetensors import weight_files, with_stored_bytes

CONFIG = "config.json"
QUANTISATION = "hf_quant_config.json"

_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")


def read_path(path: Path, label: str | None = None) -> Blueprint:
    """`label` picks among a folder's GGUF files, as in `Q4_K_M`."""
    if path.is_dir():
        return _read_folder(path, label)
    if path.suffix.lower() == ".safetensors":
        return _read_config(path.with_name(CONFIG))
    return _read_config(path) if path.suffix.lower() == ".json" else read_gguf(path)


def _read_folder(folder: Path, label: str | None) -> Blueprint:
    files = [
        file
        for file in sorted(folder.glob("*.gguf")) or sorted(folder.glob("*/*.gguf"))
        if "mmproj" not in file.name.lower() and not _LATER_SHARD.search(file.name)
    ]
    chosen = [file for file in files if label and label.lower() in file.name.lower()]
    if len(chosen) == 1:
        return read_gguf(chosen[0])
    if (folder / CONFIG).exists() and (not files or any(folder.glob("*.safetensors")) or len(files) > 1):
        return _read_config(folder / CONFIG)
    if len(files) == 1:
        return read_gguf(files[0])
    if files:
        raise ModelError(f"{shown(folder)} holds {len(files)} GGUF models. Give one of them with --model.")
    raise ModelError(f"{shown(folder)} holds no config.json or GGUF file. Give the model's own folder with --model.")


def _read_config(path: Path) -> Blueprint:
    config = Fields(read_json(path), shown(path))
    if path.name != CONFIG:  # a loose copy, so the files beside it are not its model's
        return from_config(config, path.stem.removesuffix("_config"), CONFIG)
    folder = path.absolute().parent
    side_file = Fields(read_json(folder / QUANTISATION), QUANTISATION) if (folder / QUANTISATION).is_file() else None
    model = from_config(config, _model_name(folder), CONFIG, side_file)
    try:
        files = weight_files(folder)
        return with_stored_bytes(model, files) if files else model
    except ModelError:
        return model.noting("the safetensors files are incomplete; sizes follow config.json")


def _model_name(folder: Path) -> str:
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.removeprefix("models--").replace("--", "/")
    return folder.resolve().name
