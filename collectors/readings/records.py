"""What the product's records share.

A record is a msgspec Struct. Beside a frozen dataclass it takes a fraction of the time to define, which every start
pays for, and to make or copy, which every tick does many times for each server.

This `replace` copies only structs, and that of `dataclasses` only dataclasses. mypy does not tell the two apart.
"""

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks the names and types of the changes only for this one
else:
    from msgspec.structs import replace

__all__ = ["Private", "replace"]


class Private(Struct, frozen=True):
    """A record that holds a secret or someone's text, which must not reach a traceback or a log."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(…)"
