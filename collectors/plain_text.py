"""The one gate for text that comes from a server, a process, a driver or a file."""

MAX_CHARS = 300


def plain_text(text: object, limit: int = MAX_CHARS) -> str:
    """Return `text` as one bounded line with no control, direction or other invisible characters."""
    shown = "".join(char if char.isprintable() else " " if char.isspace() else "" for char in str(text)[: limit + 1])
    return shown.strip() if len(shown) <= limit else shown[: limit - 1] + "…"
