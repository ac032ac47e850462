"""A bounded reader for the header of a GGUF file. It steps over the vocabulary and never touches the weights."""

import math
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from phasetop.collectors.models.error import ModelError
from phasetop.collectors.models.fields import MAX_LAYERS
from phasetop.collectors.models.files import open_file, shown
from phasetop.collectors.models.formats import GGML_BITS, GGML_NAMES

MAGIC = b"GGUF"
MAX_KEYS = 4096
MAX_TENSORS = 65_536
MAX_STRINGS = 4_000_000  # over all arrays; the largest vocabularies, with their merges, have under a million
MAX_KEPT_STRING_BYTES = 1024
MAX_RANK = 8
MAX_SHARDS = 1024
CHUNK_BYTES = 1 << 18

_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)


class Tensor(Struct, frozen=True):
    name: str
    dimensions: tuple[int, ...]
    type_name: str
    size_bytes: float


class Header(Struct, frozen=True):
    values: dict[str, object]  # long strings and arrays are None
    tensors: tuple[Tensor, ...]
    complete: bool = True  # the file is long enough to hold the weights that it lists


def read_header(path: Path) -> Header:
    """Read one file, or every shard of the split model that it belongs to."""
    split = _SHARD.fullmatch(path.name)
    if split is None:
        header = _read_one(path)
        if header.values.get("split.count") not in (None, 0, 1):
            raise ModelError(f"{shown(path)} is one part of a split model. Give it under its original name.")
        return header
    count = int(split[2])
    if not 0 < count <= MAX_SHARDS:
        raise ModelError(f"{shown(path)} claims {count:,} parts. Give another file with --model.")
    first = _read_one(path.with_name(f"{split[1]}-00001-of-{split[2]}.gguf"))
    tensors, complete = list(first.tensors), first.complete
    for number in range(2, count + 1):
        shard = _read_one(path.with_name(f"{split[1]}-{number:05}-of-{split[2]}.gguf"))
        tensors += shard.tensors
        complete &= shard.complete
        if len(tensors) > MAX_TENSORS:
            raise ModelError(f"{shown(path)} lists over {MAX_TENSORS:,} tensors. Give another file with --model.")
    return Header(first.values, tuple(tensors), complete)


def _read_one(path: Path) -> Header:
    with open_file(path) as (file, size):
        if file.read(len(MAGIC)) != MAGIC:
            raise ModelError(f"{shown(path)} is not a GGUF file. Give a GGUF file, a model folder or a config.json.")
        return _Reader(file, size, path).header()


class _Reader:
    def __init__(self, file: BinaryIO, size: int, path: Path) -> None:
        self._file = file
        self._size = size
        self._path = path
        self._strings_left = MAX_STRINGS

    def header(self) -> Header:
        version = self._integer(4)
        if version not in (2, 3):
            raise self._error(f"is GGUF version {version}, and only little-endian 2 and 3 can be read")
        tensor_count = self._count(8, MAX_TENSORS, "tensors")
        values = {}
        for _ in range(self._count(8, MAX_KEYS, "keys")):
            key = self._string()
            values[key or ""] = self._value(self._integer(4))
        entries = [self._entry() for _ in range(tensor_count)]

        alignment = values.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0:
            raise self._error("has an impossible alignment")
        data_bytes = self._size - -(-self._file.tell() // alignment) * alignment
        entries.sort(key=lambda entry: entry[3])
        ends = [entry[3] for entry in entries[1:]] + [data_bytes]
        tensors = []
        for (name, dimensions, kind, offset), end in zip(entries, ends, strict=False):
            type_name = GGML_NAMES.get(kind)
            # A type newer than this reader still shows its size, as the distance to the next tensor.
            size_bytes = math.prod(dimensions) * GGML_BITS[type_name] / 8 if type_name else end - offset
            if size_bytes < 0:
                raise self._error("is cut off")
            tensors.append(Tensor(name, dimensions, type_name or f"type {kind}", size_bytes))
        return Header(values, tuple(tensors), not entries or entries[-1][3] + tensors[-1].size_bytes <= data_bytes)

    def _entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name = self._string() or ""
        rank = self._count(4, MAX_RANK, "dimensions in a tensor")
        *dimensions, kind, offset = struct.unpack(f"<{rank}QIQ", self._take(8 * rank + 12))
        return name, tuple(dimensions), kind, offset

    def _value(self, kind: int) -> object:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalars(kind, 1)[0]
        kind, length = self._integer(4), self._integer(8)
        if kind == _STRING:
            self._skip_strings(length)
        elif length <= MAX_LAYERS:  # anything longer is not one value for each layer
            return self._scalars(kind, length)
        else:
            self._skip(length * struct.calcsize("<" + self._code(kind)))
        return None

    def _scalars(self, kind: int, length: int) -> list[object]:
        layout = f"<{length}{self._code(kind)}"
        return list(struct.unpack(layout, self._take(struct.calcsize(layout))))

    def _code(self, kind: int) -> str:
        if kind not in _SCALARS:
            raise self._error(f"holds a value of unknown type {kind}")
        return _SCALARS[kind]

    def _string(self) -> str | None:
        length = self._integer(8)
        if length <= MAX_KEPT_STRING_BYTES:
            return self._take(length).decode(errors="replace")
        self._skip(length)
        return None

    def _skip_strings(self, count: int) -> None:
        """Nearly all of a header's time goes here, so the lengths are walked within a chunk held in memory."""
        self._strings_left -= count
        if self._strings_left < 0:
            raise self._error(f"claims over {MAX_STRINGS:,} strings")
        length_at = struct.Struct("<Q").unpack_from
        while count:
            chunk = self._file.read(CHUNK_BYTES)
            if len(chunk) < 8:
                raise self._error("is cut off inside its header")
            offset = 0
            # Running off the chunk ends the loop, which is faster than testing for that at each string.
            with suppress(struct.error, OverflowError):
                for left in range(count - 1, -1, -1):
                    offset += length_at(chunk, offset)[0] + 8
                    count = left
            self._skip(offset - len(chunk))

    def _count(self, width: int, limit: int, what: str) -> int:
        count = self._integer(width)
        if count > limit:
            raise self._error(f"claims {count:,} {what}")
        return count

    def _integer(self, width: int) -> int:
        return int.from_bytes(self._take(width), "little")

    def _take(self, length: int) -> bytes:
        data = self._file.read(length)
        if len(data) < length:
            raise self._error("is cut off inside its header")
        return data

    def _skip(self, length: int) -> None:
        position = self._file.tell() + length
        if position > self._size:
            raise self._error("is cut off inside its header")
        self._file.seek(position)

    def _error(self, what: str) -> ModelError:
        return ModelError(f"{shown(self._path)} {what}. Download it again, or give another with --model.")
