"""Reading what may be hidden."""

from collections.abc import Callable
from typing import TypeVar

import psutil

_T = TypeVar("_T")


def visible(read: Callable[[], _T]) -> _T | None:
    """Another user's process keeps most of itself private, and any process may end."""
    try:
        return read()
    except (psutil.Error, OSError):
        return None
