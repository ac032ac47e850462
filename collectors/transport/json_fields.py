"""Typed fields out of JSON that may have any shape at all."""

from typing import Any

from phasetop.collectors.plain_text import plain_text

_LARGEST = 1e30
MAX_ITEMS = 4096


def field(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def amount(value: Any, *path: str | int) -> float | None:
    """A finite number that is not negative."""
    found = field(value, *path)
    return found if type(found) in (int, float) and 0 <= found < _LARGEST else None


def whole(value: Any, *path: str | int) -> int | None:
    found = amount(value, *path)
    return None if found is None else int(found)


def words(value: Any, *path: str | int) -> str | None:
    found = field(value, *path)
    return plain_text(found, 1024) or None if isinstance(found, str) else None


def objects(value: Any, *path: str | int) -> list[dict[str, Any]]:
    found = field(value, *path)
    return [item for item in found[:MAX_ITEMS] if isinstance(item, dict)] if isinstance(found, list) else []
