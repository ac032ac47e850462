"""One entry of the glossary."""

from msgspec import Struct


class Term(Struct, frozen=True):
    id: str
    title: str
    what: str  # what it is
    how: str  # how phasetop computes it, or decides on it
    moves: str  # what changes it
    aliases: tuple[str, ...] = ()  # other words that find it, such as its JSON name
