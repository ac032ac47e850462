"""How numbers are written in the JSON."""

from collections.abc import Mapping

Json = dict[str, object]


def whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def rounded(figures: Mapping[str, float | None]) -> Json:
    """Six significant digits. A count is written as an integer."""
    return {
        name: whole(value) if name in ("running", "waiting") or isinstance(value, int) else _six_digits(value)
        for name, value in figures.items()
    }


def _six_digits(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")
