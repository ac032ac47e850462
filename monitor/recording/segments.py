"""Unpacks a recording's gzip members, one at a time and in bounded memory."""

import zlib
from collections.abc import Iterator
from typing import BinaryIO

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.recording.format import GZIP, MAX_SEGMENT_BYTES

_READ_BYTES = 16 << 10
_MAGIC = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"  # how zlib begins a gzip member
_MOST_FALSE_STARTS = 1000


class Segment(Struct, frozen=True):
    offset: int
    text: bytes  # whole lines only
    complete: bool  # it ended, and its checksum is right
    follows_damage: bool = False


class _Damaged(Exception):
    """None of the member's text can be trusted, as only its end has a sum."""


def segments(file: BinaryIO, offset: int = 0) -> Iterator[Segment]:
    """A damaged member is passed over, up to the next that is whole. Raises ValueError if there is none."""
    false_starts = 0
    while True:
        try:
            segment, used = _member(file, offset)
        except _Damaged as error:
            false_starts, found = false_starts + 1, _next_member(file, offset + 1)
            if found is None or false_starts > _MOST_FALSE_STARTS:
                raise ValueError("its bytes do not unpack") from error
            offset = found
            continue
        if not used:
            return
        # Damage can also look like a member that is cut off, by taking the next one's bytes for its own.
        if not segment.complete and (found := _next_whole_member(file, offset + 1)) is not None:
            false_starts, offset = false_starts + 1, found
            continue
        yield replace(segment, follows_damage=false_starts > 0)
        if not segment.complete:
            return
        false_starts, offset = 0, offset + used


def _member(file: BinaryIO, offset: int) -> tuple[Segment, int]:
    """With its length in the file."""
    file.seek(offset)
    inflater, text, used = zlib.decompressobj(GZIP), bytearray(), 0
    while not inflater.eof and (packed := file.read(_READ_BYTES)):
        try:
            text += inflater.decompress(packed, MAX_SEGMENT_BYTES + 1 - len(text))
        except zlib.error as error:
            raise _Damaged from error
        used += len(packed)
        if max(len(text), used) > MAX_SEGMENT_BYTES:
            raise ValueError(f"a segment takes over {MAX_SEGMENT_BYTES >> 20} MiB")
    del text[text.rfind(b"\n") + 1 :]
    return Segment(offset, bytes(text), inflater.eof), used - len(inflater.unused_data)


def _next_member(file: BinaryIO, offset: int) -> int | None:
    for start in range(offset, offset + MAX_SEGMENT_BYTES, _READ_BYTES):
        file.seek(start)
        if not (data := file.read(_READ_BYTES + len(_MAGIC))):
            break
        if (at := data.find(_MAGIC)) >= 0:
            return start + at
    return None


def _next_whole_member(file: BinaryIO, offset: int) -> int | None:
    found = _next_member(file, offset)
    try:
        return found if found is not None and _member(file, found)[0].text.startswith(b'{"format"') else None
    except _Damaged:
        return None
