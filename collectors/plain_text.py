"""The one gate for text that comes from a server, a process, a driver or a file."""

from phasetop.collectors.secrets import redact

MAX_CHARS = 300
_LONGEST_SECRET = 8192  # read past the limit by this much, so that the cut leaves no first half of one


def plain_text(text: object, limit: int = MAX_CHARS) -> str:
    """Return `text` as one bounded line with no secret, and no control, direction or other invisible characters."""
    shown = str(text)[: limit + _LONGEST_SECRET]
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else " " if char.isspace() else "" for char in shown)
    shown = redact(shown)
    return shown.strip() if len(shown) <= limit else shown[: limit - 1] + "…"
