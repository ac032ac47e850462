"""Bounded reads of files whose paths may come from a server."""

import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from phasetop.collectors.models.error import ModelError
from phasetop.collectors.plain_text import plain_text

MAX_JSON_BYTES = 32 << 20


def shown(path: Path) -> str:
    return plain_text(path.name or path, 80)


@contextmanager
def open_file(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    """Yield an ordinary file and its size. Pipes and devices can block for ever, and so can /proc's empty files."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{shown(path)} is not an ordinary file. Give a GGUF file or a model folder with --model.")
        if status.st_size == 0:
            raise ModelError(f"{shown(path)} is empty. Download it again, or give another with --model.")
        with path.open("rb") as file:
            yield file, status.st_size
    except OSError as error:
        raise ModelError(f"Cannot read {shown(path)} ({error.strerror}). Give a readable copy with --model.") from error


def read_json(path: Path) -> dict[str, object]:
    with open_file(path) as (file, size):
        return read_json_object(file, size, path)


def read_json_object(file: BinaryIO, size: int, path: Path) -> dict[str, object]:
    if size > MAX_JSON_BYTES:
        raise ModelError(f"{shown(path)} holds over {MAX_JSON_BYTES >> 20} MiB of JSON. Give another with --model.")
    try:
        parsed = json.loads(file.read(size))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{shown(path)} is cut off or not JSON. Give an intact copy with --model.") from error
    if not isinstance(parsed, dict):
        raise ModelError(f"{shown(path)} holds no JSON object. Give a model's config.json with --model.")
    return parsed
