"""Records to JSON values and back, by field name. A field that has not changed is left out.

A field that the file lacks takes its default, and one that the record lacks is passed over, so that fields can be
added without a new version of the format.
"""

import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, astuple

from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.recording.format import LARGEST_NUMBER, MAX_TEXT_CHARS

Decoder = Callable[[Any, Any], Any]  # from a JSON value, and what stood in its place before
_PLAIN = frozenset({int, bool, type(None)})
_NUMBERS = frozenset({int, float})


def encode(value: Any, before: Any = None) -> Any:
    kind: type[Any] = type(value)
    if kind is float:
        return value if -LARGEST_NUMBER < value < LARGEST_NUMBER else None
    if kind is str:
        return value if value.isprintable() else plain_text(value, MAX_TEXT_CHARS)  # it may not even be valid Unicode
    if kind in _PLAIN:
        return value
    if kind is tuple:
        if value and type(value[0]) is float and _are_numbers(value):
            return value
        earlier = before if type(before) is tuple else ()
        return [encode(item, earlier[at] if at < len(earlier) else None) for at, item in enumerate(value)]
    if kind is frozenset:
        return sorted(value)
    if type(before) is not kind:
        return {name: encode(now) for name, now in asdict(value).items()}
    fields = zip(value.__struct_fields__, astuple(value), astuple(before), strict=True)
    return {name: encode(now, then) for name, now, then in fields if now is not then and now != then}


def decode(kind: type, raw: Any, before: Any = None) -> Any:
    """Raises ValueError or TypeError where `raw` is not of that kind."""
    return _decoder(kind)(raw, before)


def _are_numbers(values: Any) -> bool:
    return _NUMBERS.issuperset(map(type, values)) and sum(map(abs, values)) < LARGEST_NUMBER


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is None and issubclass(hint, Struct):
        return _record_decoder(hint)
    if origin in (types.UnionType, typing.Union):
        (present,) = (_decoder(part) for part in parts if part is not type(None))
        return lambda raw, before: None if raw is None else present(raw, before)
    if origin is Literal:
        return lambda raw, _: _checked(raw, raw in parts)
    if origin is frozenset:
        items = _sequence_decoder(parts[0])
        return lambda raw, _: frozenset(items(raw, None))
    if origin is tuple:
        return _sequence_decoder(parts[0]) if parts[-1] is Ellipsis else _row_decoder(parts)
    return _SCALARS[hint]


def _record_decoder(kind: Any) -> Decoder:
    hints = typing.get_type_hints(kind)
    decoders = [(name, _decoder(hints[name])) for name in kind.__struct_fields__]

    def record(raw: Any, before: Any) -> Any:
        _checked(raw, type(raw) is dict)
        if type(before) is not kind:
            return kind(**{name: read(raw[name], None) for name, read in decoders if name in raw})
        if not raw:
            return before
        return kind(
            **{
                name: read(raw[name], getattr(before, name)) if name in raw else getattr(before, name)
                for name, read in decoders
            }
        )

    return record


def _sequence_decoder(item_hint: Any) -> Decoder:
    if item_hint is float:
        return lambda raw, _: tuple(_checked(raw, type(raw) is list and _are_numbers(raw)))
    read = _decoder(item_hint)

    def sequence(raw: Any, before: Any) -> tuple[Any, ...]:
        earlier, items = before or (), _checked(raw, type(raw) is list)
        return tuple(read(item, earlier[at] if at < len(earlier) else None) for at, item in enumerate(items))

    return sequence


def _row_decoder(hints: tuple[Any, ...]) -> Decoder:
    readers = [_decoder(hint) for hint in hints]

    def row(raw: Any, before: Any) -> tuple[Any, ...]:
        cells = zip(readers, _checked(raw, type(raw) is list), before or [None] * len(readers), strict=True)
        return tuple(read(cell, earlier) for read, cell, earlier in cells)

    return row


def _checked(raw: Any, fits: bool) -> Any:
    if not fits:
        raise ValueError("a value is of the wrong kind")
    return raw


def _number(raw: Any, _: Any) -> Any:
    return _checked(raw, type(raw) in _NUMBERS and -LARGEST_NUMBER < raw < LARGEST_NUMBER)


def _text(raw: Any, _: Any) -> Any:
    """Anyone may have written the file, so its text passes the same gate as a server's."""
    text = _checked(raw, type(raw) is str)
    return text if len(text) <= MAX_TEXT_CHARS and text.isprintable() else plain_text(text, MAX_TEXT_CHARS)


_SCALARS: dict[Any, Decoder] = {
    float: _number,
    int: _number,
    str: _text,
    bool: lambda raw, _: _checked(raw, type(raw) is bool),
}
