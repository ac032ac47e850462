"""The wanted series of one reply of `/metrics`.

A server lists the same series each time. So which series are where, and all that follows from it, is worked out once
in a ScrapeLayout, and a Scrape adds only the values.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct, field

from phasetop.collectors.readings.engine import Histogram

Labels = Mapping[str, str]
Series = tuple[Labels, float]
_Buckets = tuple[tuple[float, ...], list[list[int]]]  # the edges, and for each series the place of each of its buckets


class ScrapeLayout(Struct):
    places: dict[str, list[tuple[Labels, int]]] = field(default_factory=dict)  # by name
    groups: dict[Callable[[Labels], str], dict[str, "ScrapeLayout"]] = field(default_factory=dict)
    buckets: dict[str, _Buckets] = field(default_factory=dict)

    @classmethod
    def of(cls, series: Iterable[tuple[str, Labels, int]]) -> "ScrapeLayout":
        layout = cls()
        for name, labels, place in series:
            layout.places.setdefault(name, []).append((labels, place))
        return layout


class Scrape:
    """Old and new names can coexist and must not add up, so of several `names` the first that is present counts."""

    def __init__(self, layout: ScrapeLayout | None = None, values: Sequence[float] = ()) -> None:
        self._layout, self._values = layout or ScrapeLayout(), values

    def __contains__(self, name: str) -> bool:
        return name in self._layout.places

    def series(self, *names: str) -> list[Series]:
        for name in names:
            if places := self._layout.places.get(name):
                return [(labels, self._values[place]) for labels, place in places]
        return []

    def total(self, *names: str, **labels: str) -> float | None:
        """The sum over the series that carry `labels`. None where there is none, or a count is below zero."""
        values = [value for has, value in self.series(*names) if not labels or labels.items() <= has.items()]
        return sum(values) if values and min(values) >= 0 else None

    def highest(self, *names: str) -> float | None:
        return max((value for _, value in self.series(*names)), default=None)

    def labels(self, *names: str) -> Labels:
        """The labels of an info series."""
        return next((labels for labels, _ in self.series(*names)), {})

    def histogram(self, *names: str) -> Histogram | None:
        """Merged over its series."""
        for name in names:
            count, total = self.total(f"{name}_count"), self.total(f"{name}_sum")
            if count is not None and total is not None:
                if name not in self._layout.buckets:
                    self._layout.buckets[name] = _buckets(self._layout.places.get(f"{name}_bucket", ()))
                edges, places = self._layout.buckets[name]
                rows = [tuple(map(self._values.__getitem__, row)) for row in places]
                cumulative = rows[0] if len(rows) == 1 else tuple(map(sum, zip(*rows, strict=True)))
                return Histogram(total, count, edges, cumulative)
        return None

    def where(self, keep: Callable[[Labels], bool]) -> "Scrape":
        return Scrape(ScrapeLayout.of(each for each in self._each() if keep(each[1])), self._values)

    def grouped(self, key: Callable[[Labels], str]) -> dict[str, "Scrape"]:
        """The grouping is remembered, so `key` must be the same function each time."""
        if key not in self._layout.groups:
            members: dict[str, list[tuple[str, Labels, int]]] = {}
            for each in self._each():
                members.setdefault(key(each[1]), []).append(each)
            self._layout.groups[key] = {group: ScrapeLayout.of(series) for group, series in members.items()}
        return {group: Scrape(layout, self._values) for group, layout in self._layout.groups[key].items()}

    def _each(self) -> Iterable[tuple[str, Labels, int]]:
        return ((name, labels, place) for name, places in self._layout.places.items() for labels, place in places)


def _buckets(places: Iterable[tuple[Labels, int]]) -> _Buckets:
    """Only the edges that every series has can be added up."""
    by_series: dict[frozenset[tuple[str, str]], dict[float, int]] = {}
    for labels, place in places:
        try:
            edge = float(labels.get("le", ""))
        except ValueError:
            continue
        if math.isfinite(edge):
            by_series.setdefault(frozenset(labels.items() - {("le", labels["le"])}), {})[edge] = place
    edges = tuple(sorted(set.intersection(*map(set, by_series.values())))) if by_series else ()
    return edges, [[series[edge] for edge in edges] for series in by_series.values()]
