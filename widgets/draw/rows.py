"""Rows of (text, role), and ways to fit and arrange them. Text never passes through markup.

A role is a colour of the theme, then any of `/40` (mixed with the background), ` bold` and ` reverse`.
"""

import functools
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

Span = tuple[str, str]
Row = list[Span]


def width_of(row: Row) -> int:
    return sum([len(text) if text.isascii() else cell_len(text) for text, _ in row])


def gap(width: int) -> Span:
    return " " * width, "text"


def clip(row: Row, width: int) -> Row:
    if width_of(row) <= width:
        return row
    kept: Row = []
    left = width - 1
    for text, role in row:
        if cell_len(text) > left:
            return [*kept, (set_cell_size(text, left) + "…", role)] if width > 0 else []
        kept.append((text, role))
        left -= cell_len(text)
    return kept


def pad(row: Row, width: int) -> Row:
    spare = width - width_of(row)
    return clip(row, width) if spare < 0 else [*row, gap(spare)] if spare else row


def right_aligned(row: Row, width: int) -> Row:
    return [gap(width - width_of(row)), *clip(row, width)]


def spread(left: Row, right: Row, width: int) -> Row:
    """One at each end. The right one gives way."""
    spare = width - width_of(left) - width_of(right)
    return [*left, gap(spare), *right] if spare >= 1 else left


def first_fitting(width: int, *choices: Row) -> Row:
    return next((row for row in choices if width_of(row) <= width), choices[-1])


def joined(width: int, parts: Sequence[Row], separator: str = " · ") -> Row:
    """As many of the parts as fit, from the first."""
    row: Row = []
    for part in filter(None, parts):
        longer = [*row, (separator, "muted"), *part] if row else part
        if row and width_of(longer) > width:
            break
        row = longer
    return row


@functools.lru_cache(maxsize=256)
def _lines(text: str, width: int) -> tuple[str, ...]:
    lines: list[str] = []
    for word in text.split():
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += " " + word
        else:
            lines += chop_cells(word, width)
    return tuple(lines)


def wrap(text: str, role: str, width: int, lead: Row | None = None, most: int | None = None) -> list[Row]:
    """`lead` starts the first row, and the others are indented to match."""
    indent = width_of(lead or [])
    lines = list(_lines(text, max(width - indent, 2)))
    if most is not None and len(lines) > most:
        lines[most - 1 :] = [" ".join(lines[most - 1 :])] if most > 0 else []
        lines = lines[: max(most, 0)]
    starts = [lead or [], *([gap(indent)] for _ in lines[1:])]
    return [clip([*start, (line, role)], width) for start, line in zip(starts, lines, strict=False)]


def key_rows(pairs: Sequence[tuple[str, str]], width: int, indent: int) -> list[Row]:
    """Each text, wrapped beside its key."""
    return [row for key, text in pairs for row in wrap(text, "text", width, [(f"{key:{indent}}", "accent bold")])]


def fill(rows: Sequence[Row], width: int, height: int) -> list[Row]:
    return [pad(row, width) for row in rows[:height]] + [[gap(width)] for _ in range(height - len(rows))]


def beside(*columns: Sequence[Row]) -> list[Row]:
    """Columns of one height, each already of even width."""
    return [[span for row in rows for span in row] for rows in zip(*columns, strict=True)]


def dimmed(rows: Sequence[Row]) -> list[Row]:
    return [[(text, "faint" if role.startswith("faint") else "muted/70") for text, role in row] for row in rows]


def shares(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


def table(header: Sequence[str], rows: Sequence[Sequence[Row]], width: int, left: int = 1) -> list[Row]:
    """The first `left` columns are aligned left, as is a last one with no heading. What does not fit is dropped."""
    cells = [[[(name, "muted")] for name in header], *rows]
    widths = [max(width_of(row[column]) for row in cells) for column in range(len(header))]
    lines: list[Row] = [[] for _ in cells]
    used = 0
    for column, size in enumerate(widths):
        free_text = not header[column] and column == len(header) - 1
        size = min(size, width - used) if free_text or column == 0 else size
        if used + size > width or size < 0:
            break
        for line, row in zip(lines, cells, strict=True):
            line += [*(pad if column < left or free_text else right_aligned)(row[column], size), gap(2)]
        used += size + 2
    return [line[:-1] for line in lines]
