"""Small files under /sys and /proc. Any of them may be absent, forbidden or fail when read, which gives None."""

import os
from pathlib import Path

_MAX_BYTES = 1 << 16


def read_bytes(path: Path | str) -> bytes | None:
    # A quarter of the cost of Path.read_bytes, and there are dozens of these on every tick.
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _MAX_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_text(path: Path | str) -> str:
    return (read_bytes(path) or b"").decode(errors="replace").strip("\0 \t\n")


def read_int(path: Path | str) -> int | None:
    return to_int(read_text(path))


def to_int(text: str) -> int | None:
    try:
        value = int(text)
    except ValueError:
        return None
    return value if abs(value) < 1 << 63 else None  # all ones is how drivers say "no value"


def read_pairs(path: Path | str, separator: str = " ") -> dict[str, str]:
    """A file with one key and value on each line."""
    lines = (line.partition(separator) for line in read_text(path).splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def list_folder(path: Path | str) -> list[str]:
    try:
        return os.listdir(path)  # noqa: PTH208 (a Path for each of a server's threads costs more than reading it)
    except OSError:
        return []
