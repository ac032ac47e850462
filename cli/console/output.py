"""Standard output and error, for terminals that can and cannot show Unicode."""

import codecs
import io
import json
import os
import sys

from phasetop.themes.glyphs import to_ascii


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return to_ascii(error.object[error.start : error.end]), error.end


def set_up_streams(ascii_only: bool) -> None:
    """After this, `print` is safe for any text: what the encoding lacks is spelt in ASCII."""
    codecs.register_error("phasetop", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="ascii" if ascii_only else stream.encoding, errors="phasetop")


def can_show_unicode() -> bool:
    return codecs.lookup(sys.stdout.encoding or "ascii").name.startswith("utf")


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def tell(message: str) -> None:
    print(f"phasetop: {message}", file=sys.stderr, flush=True)


def discard_output() -> None:
    """For a closed pipe: its reader has all it wants, and Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
