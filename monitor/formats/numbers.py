"""Number formats. A missing figure becomes a dash here and nowhere else."""

from collections.abc import Sequence

DASH = "–"
GB = 1e9
GIB = 1 << 30


def marked(text: str, estimated: bool = True) -> str:
    """A formatted figure, with `~` if it is an estimate."""
    return f"~{text}" if estimated and text != DASH else text


def number(value: float | None) -> str:
    """Two or three significant digits for small values, whole numbers with separators for large ones."""
    if value is None:
        return DASH
    if value == 0 or abs(value) >= 9.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 0.095 else f"{value:.2f}"


def whole(value: float | None) -> str:
    return DASH if value is None else f"{value:,.0f}"


def count(value: float | None) -> str:
    """A count in at most four characters: 38, 7.0k, 45k, 1.2M."""
    if value is None:
        return DASH
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size * 0.9995:
            return f"{value / size:.{1 if value < size * 9.95 else 0}f}{unit}"
    return f"{value:.0f}"


def counted(amount: float, noun: str) -> str:
    """Such as "1 slot" and "4 slots"."""
    return f"{amount:,.0f} {noun}" + ("" if round(amount) == 1 else "s")


def percent(share: float | None) -> str:
    return DASH if share is None else f"{share:.0%}"


def percents(amounts: Sequence[float]) -> list[str]:
    """The shares of a whole, rounded so that they add up to 100."""
    total = sum(amounts)
    exact = [100 * amount / total for amount in amounts]
    short = 100 - sum(map(int, exact))
    rounded_up = sorted(range(len(exact)), key=lambda index: -(exact[index] % 1))[:short]
    return [f"{int(share) + (index in rounded_up)}%" for index, share in enumerate(exact)]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    if seconds < 0.9995:
        return f"{number(seconds * 1000)} ms"
    if seconds < 119.5:
        return f"{number(seconds)} s"
    return f"{number(seconds / 60)} min" if seconds < 7200 else f"{number(seconds / 3600)} h"


def duration_range(low_s: float, high_s: float | None) -> str:
    """A histogram bucket. The last one has no upper edge, and an exact value is a range with equal ends."""
    if low_s == high_s:
        return duration(low_s)
    if high_s is None:
        return f">{low_s:g} s"
    scale, unit = (1000, "ms") if high_s < 1 else (1, "s")
    return f"<{high_s * scale:g} {unit}" if low_s == 0 else f"{low_s * scale:g}–{high_s * scale:g} {unit}"


def ago(age_s: float) -> str:
    """An age, in coarse steps so that an idle screen is not redrawn each second."""
    if age_s < 60:
        return f"{age_s:.0f} s ago" if age_s < 10 else f"{age_s // 10 * 10:.0f} s ago"
    return f"{age_s // 60:.0f} min ago" if age_s < 7200 else f"{number(age_s // 3600)} h ago"


def size(size_bytes: float | None) -> str:
    """Bytes moved, in the decimal units that bandwidths are quoted in."""
    if size_bytes is None:
        return DASH
    return f"{size_bytes / GB:,.1f} GB" if size_bytes >= 0.9995 * GB else f"{number(size_bytes / 1e6)} MB"


def gigabytes(size_bytes: float | None) -> str:
    """The bare number of a figure in GB or GB/s."""
    return number(None if size_bytes is None else size_bytes / GB)


def gibibytes(size_bytes: float | None) -> str:
    """The bare number of a memory size, in the binary units that drivers report."""
    return DASH if size_bytes is None else f"{size_bytes / GIB:,.1f}"
