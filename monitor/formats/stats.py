"""Medians with their ranges, percentiles and small least-squares fits."""

import math
import statistics
from collections.abc import Iterable, Sequence

from msgspec import Struct


class Spread(Struct, frozen=True):
    """Repeated measurements of one thing. Never empty."""

    values: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def low(self) -> float:
        return min(self.values)

    @property
    def high(self) -> float:
        return max(self.values)


def spread(values: Iterable[float | None]) -> Spread | None:
    known = tuple(value for value in values if value is not None)
    return Spread(known) if known else None


def median(values: Spread | Iterable[float | None] | None) -> float | None:
    found = values if values is None or isinstance(values, Spread) else spread(values)
    return found.median if found else None


def percentile(values: Sequence[float], share: float) -> float | None:
    """By nearest rank. None unless at least one value lies above it: p95 takes 20, and p99 takes 100."""
    if len(values) * (1 - share) < 1 - 1e-9:
        return None
    return sorted(values)[math.ceil(len(values) * share - 1e-9) - 1]


class Fit(Struct, frozen=True):
    coefficients: tuple[float, ...]
    errors: tuple[float, ...]  # standard errors; infinite with no point to spare
    worst_share: float  # the largest miss, relative to the value


def relative_fit(rows: Sequence[Sequence[float]], values: Sequence[float]) -> Fit | None:
    """Least squares on the relative error, so that a short wait counts as much as a long one."""
    if not rows or len(rows) < len(rows[0]) or min(values) <= 0:
        return None
    weighted = [[term / value for term in row] for row, value in zip(rows, values, strict=True)]
    # The columns differ by many orders of magnitude, which the normal equations would square.
    scales = [math.hypot(*column) or 1.0 for column in zip(*weighted, strict=True)]
    columns = [
        [term / scale for term in column] for column, scale in zip(zip(*weighted, strict=True), scales, strict=True)
    ]
    inverse = _inverse([[_dot(one, other) for other in columns] for one in columns])
    if inverse is None:
        return None
    sums = [sum(column) for column in columns]
    coefficients = [_dot(row, sums) / scale for row, scale in zip(inverse, scales, strict=True)]
    misses = [_dot(row, coefficients) - 1 for row in weighted]
    spare = len(rows) - len(columns)
    variance = _dot(misses, misses) / spare if spare else math.inf
    errors = [math.sqrt(variance * abs(inverse[index][index])) / scale for index, scale in enumerate(scales)]
    return Fit(tuple(coefficients), tuple(errors), max(abs(miss) for miss in misses))


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return math.fsum(left * right for left, right in zip(one, other, strict=True))


def _inverse(matrix: list[list[float]]) -> list[list[float]] | None:
    """Of a symmetric positive matrix with ones on its diagonal, which needs no pivoting."""
    size = len(matrix)
    rows = [[*row, *(float(index == column) for column in range(size))] for index, row in enumerate(matrix)]
    for index in range(size):
        pivot = rows[index][index]
        if pivot < 1e-10:
            return None
        lead = [term / pivot for term in rows[index]]
        rows = [[term - row[index] * by for term, by in zip(row, lead, strict=True)] for row in rows]
        rows[index] = lead
    return [row[size:] for row in rows]
