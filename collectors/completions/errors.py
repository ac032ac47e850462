"""Names what went wrong with a generation request."""

import re
from collections.abc import Iterable
from typing import Any

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.readings.stream import Failure
from phasetop.collectors.transport.json_fields import whole, words

_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|maximum context|max(imum)?[ _]model[ _]len|max_seq_len"
    r"|(prompt|input)\w* (is |was )?too (long|large)|input validation error.*tokens",
    re.IGNORECASE,
)
_LIMIT = re.compile(r"(?:context (?:length|size)|model length)(?: is| of)?(?: only)? \(?(\d{2,9})|<= (\d{2,9})\.")
QUOTE_CHARS = 16  # a run this long in common with a prompt or a reply is a quotation
_SHOWN_CHARS = 200


def error_text(body: Any) -> str | None:
    places = (("error", "message"), ("error",), ("message",), ("detail",), ("detail", 0, "msg"))
    return next((text for path in places if (text := words(body, *path))), None)


def name_error(status: int, body: Any, private: Iterable[str] = ()) -> Failure:
    """`status` is 200 for an error within a stream. The server's words are left out if they quote `private`."""
    said = error_text(body) or ""
    detail = f": {plain_text(said, _SHOWN_CHARS).rstrip('.')}." if said and not _quotes(said, private) else "."
    code = whole(body, "error", "code") if status == 200 else status
    if code in (401, 403):
        return Failure("unauthorized", "The server needs a valid API key. Give it with --api-key or PHASETOP_API_KEY.")
    if code == 429:
        return Failure("rate_limited", "The server answered 429, too many requests. Try again when it is less busy.")
    if code == 413 or _TOO_LONG.search(f"{said} {words(body, 'error', 'type')} {words(body, 'error', 'code')}"):
        named = _LIMIT.search(said)
        limit = whole(body, "error", "n_ctx") or (int(named[1] or named[2]) if named else None)
        return Failure("context_limit", f"The request went over the context limit{detail}", limit)
    if status == 200:
        return Failure("stream_error", f"The server sent an error in mid-stream{detail}")
    return Failure("http_error", f"The server answered HTTP {status}{detail}")


def _quotes(said: str, private: Iterable[str]) -> bool:
    runs = [said[start : start + QUOTE_CHARS] for start in range(len(said) - QUOTE_CHARS + 1)]
    return any(
        text in said or (len(text) >= QUOTE_CHARS and any(run in text for run in runs)) for text in private if text
    )
