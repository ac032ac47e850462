"""Unpacks a recording's gzip members, one at a time and in bounded memory."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from phasetop.monitor.recording.format import GZIP, MAX_SEGMENT_BYTES

_READ_BYTES = 16 << 10


@dataclass(frozen=True, slots=True)
class Segment:
    offset: int
    text: bytes  # whole lines only
    complete: bool  # it ended, and its checksum is right


def segments(file: BinaryIO, offset: int = 0) -> Iterator[Segment]:
    """Raises ValueError at a member that is damaged. None of its text can be trusted, as only its end has a sum."""
    while True:
        file.seek(offset)
        inflater, text, used = zlib.decompressobj(GZIP), bytearray(), 0
        while not inflater.eof and (packed := file.read(_READ_BYTES)):
            try:
                text += inflater.decompress(packed, MAX_SEGMENT_BYTES + 1 - len(text))
            except zlib.error as error:
                raise ValueError("its bytes do not unpack") from error
            used += len(packed)
            if max(len(text), used) > MAX_SEGMENT_BYTES:
                raise ValueError(f"a segment takes over {MAX_SEGMENT_BYTES >> 20} MiB")
        if not used:
            return
        del text[text.rfind(b"\n") + 1 :]
        yield Segment(offset, bytes(text), inflater.eof)
        if not inflater.eof:
            return
        offset += used - len(inflater.unused_data)
