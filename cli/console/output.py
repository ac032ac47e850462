"""Standard output and error. What is printed holds no secret, fits the terminal's encoding, and never raises."""

import codecs
import contextlib
import errno
import json
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from phasetop.collectors.secrets import redact
from phasetop.themes.glyphs import to_ascii

# Windows reports a pipe that has no reader as an invalid argument.
_READER_LEFT = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)


class _Guarded:
    """A stream that remembers a failed write, and goes on. So a command still reaches its own exit status."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._noting_failure():
            self._stream.write(redact(text))
        return len(text)

    def flush(self) -> None:
        with self._noting_failure():
            self._stream.flush()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # What is still in the buffer would fail again at exit, and Python would then change the status to 120.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """All that is printed inside it passes the guard. A stream that was closed from the start takes it and drops it."""
    before = sys.stdout, sys.stderr
    with open(os.devnull, "w", encoding="utf-8") as nowhere:  # noqa: PTH123
        sys.stdout, sys.stderr = (_Guarded(stream or nowhere) for stream in before)
        choose_characters(ascii_only=False)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stdout, sys.stderr = before


def output_is_lost() -> bool:
    """Whether standard output takes no more. A command that would print for ever ends on this."""
    return isinstance(sys.stdout, _Guarded) and sys.stdout.failure is not None


def output_problem() -> str | None:
    """Why output was lost, unless its reader had all that it wanted, as with `| head`."""
    sys.stdout.flush()
    failure = sys.stdout.failure if isinstance(sys.stdout, _Guarded) else None
    if failure is None or failure.errno in _READER_LEFT:
        return None
    return f"Standard output cannot be written: {failure.strerror}. What it got is incomplete."


def choose_characters(ascii_only: bool) -> None:
    """A stream that is not UTF-8 gets ASCII, in which all other characters are spelt."""
    codecs.register_error("phasetop", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            unicode = not ascii_only and _is_unicode(stream) and not _locale_forbids_unicode()
            stream.reconfigure(encoding=stream.encoding if unicode else "ascii", errors="phasetop")


def can_show_unicode() -> bool:
    return _is_unicode(sys.stdout)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def tell(message: str) -> None:
    print(f"phasetop: {message}", file=sys.stderr, flush=True)


def _is_unicode(stream: TextIO) -> bool:
    return codecs.lookup(stream.encoding or "ascii").name.startswith("utf")


def _locale_forbids_unicode() -> bool:
    """Python writes UTF-8 in the C locale, and in one that is not installed. Here the locale that was named decides."""
    environment = os.environ
    if not sys.flags.utf8_mode or environment.get("PYTHONUTF8") or environment.get("PYTHONIOENCODING"):
        return False
    ctype = environment.get("LC_CTYPE", "").removeprefix("C.UTF-8")  # Python puts that in the place of C
    named = environment.get("LC_ALL") or ctype or environment.get("LANG")
    return named is not None and named != "" and "utf" not in named.lower()


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return to_ascii(error.object[error.start : error.end]), error.end
