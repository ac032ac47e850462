"""Prometheus and OpenMetrics text, read cheaply and forgivingly.

prometheus-client parses each series' name and labels once. After that only the value is read, which is some fifty
times cheaper on a vLLM scrape, and one bad line costs that line alone.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping

from prometheus_client.parser import text_string_to_metric_families

from phasetop.collectors.http import parse_json
from phasetop.collectors.readings.engine import Histogram

MAX_LINES = 200_000
MAX_LINE_CHARS = 16_384

Labels = Mapping[str, str]
Series = tuple[Labels, float]

_NAME = re.compile(r"([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(\{|$)")
_LARGEST = 1e30  # far above any real counter, and low enough that no sum or product of them overflows


class NotMetrics(Exception):
    """The text is no scrape, or not a whole one. Its str completes "The reply ..."."""


class Scrape:
    """The wanted series of one reply. A value that is not finite is left out, as unknown."""

    def __init__(self, by_name: Mapping[str, list[Series]]) -> None:
        self.by_name = by_name

    def series(self, *names: str) -> list[Series]:
        """The series of the first of `names` that is present. Old and new names can coexist, and must not add up."""
        return next((self.by_name[name] for name in names if name in self.by_name), [])

    def total(self, *names: str, **labels: str) -> float | None:
        """The sum over the series that carry `labels`, or None where there is none."""
        values = [value for has, value in self.series(*names) if not labels or labels.items() <= has.items()]
        return sum(values) if values else None

    def highest(self, *names: str) -> float | None:
        return max((value for _, value in self.series(*names)), default=None)

    def labels(self, *names: str) -> Labels:
        """The labels of an info series."""
        return next((labels for labels, _ in self.series(*names)), {})

    def histogram(self, *names: str) -> Histogram | None:
        """The first of `names` that is present, merged over its series."""
        for name in names:
            count, total = self.total(f"{name}_count"), self.total(f"{name}_sum")
            if count is not None and total is not None:
                buckets: dict[float, float] = {}
                for labels, value in self.series(f"{name}_bucket"):
                    if (edge := _finite_edge(labels.get("le", ""))) is not None:
                        buckets[edge] = buckets.get(edge, 0.0) + value
                edges = tuple(sorted(buckets))
                return Histogram(total, count, edges, tuple(buckets[edge] for edge in edges))
        return None

    def where(self, keep: Callable[[Labels], bool]) -> "Scrape":
        kept = {name: [row for row in rows if keep(row[0])] for name, rows in self.by_name.items()}
        return Scrape({name: rows for name, rows in kept.items() if rows})

    def grouped(self, key: Callable[[Labels], str]) -> dict[str, "Scrape"]:
        groups: dict[str, dict[str, list[Series]]] = {}
        for name, rows in self.by_name.items():
            for row in rows:
                groups.setdefault(key(row[0]), {}).setdefault(name, []).append(row)
        return {group: Scrape(by_name) for group, by_name in groups.items()}


class ExpositionReader:
    """Reads one server's scrapes. It remembers the series of the latest scrape only."""

    def __init__(self, wanted: Callable[[str], bool], prefix: str = "") -> None:
        """`prefix` is a pattern that is cut from the start of each name, before `wanted` or anyone else sees it."""
        self._wanted = wanted
        self._prefix = re.compile(f"^(?:{prefix})")
        self._ends_its_lines = False
        self._known: dict[str, tuple[str, Labels] | None] = {}

    def read(self, text: str) -> Scrape:
        if text.startswith('"'):  # some llama.cpp builds send the text as a JSON string
            text = str(parse_json(text))
        if text.count("\n") > MAX_LINES:
            raise NotMetrics(f"has over {MAX_LINES:,} lines")
        lines = text.split("\n")
        known: dict[str, tuple[str, Labels] | None] = {}
        by_name: dict[str, list[Series]] = {}
        for line in lines:
            if not line or line[0] == "#" or len(line) > MAX_LINE_CHARS:
                continue
            # A label may hold spaces and braces and a timestamp may follow, so split after the last brace.
            if " # {" in line:
                line = _without_exemplar(line)
            end = line.rfind("}") + 1
            head, *rest = (line[:end], *line[end:].split()) if end else line.split() or [""]
            try:
                identity = known[head] = self._known[head] if head in self._known else self._identify(head)
                if identity is not None and -_LARGEST < (value := float(rest[0])) < _LARGEST:
                    by_name.setdefault(identity[0], []).append((identity[1], value))
            except (ValueError, IndexError):
                continue
        self._known = known
        if text.lstrip()[:1] in ("<", "{", "[") or (not by_name and not _has_a_sample(lines)):
            raise NotMetrics("is a web page, not metrics" if text.lstrip().startswith("<") else "is not metrics")
        if text.endswith("\n"):
            self._ends_its_lines = True
        elif self._ends_its_lines:
            raise NotMetrics("was cut off")  # its last number may lack digits, and later series are gone
        return Scrape(by_name)

    def _identify(self, head: str) -> tuple[str, Labels] | None:
        match = _NAME.match(head.lstrip())
        if match is None or not self._wanted(name := self._prefix.sub("", match[1])):
            return None
        if not match[2]:
            return name, {}
        [family] = text_string_to_metric_families(f"{head} 0\n")
        return name, family.samples[0].labels


@functools.lru_cache(maxsize=1024)
def _finite_edge(text: str) -> float | None:
    try:
        return float(text) if math.fabs(float(text)) < _LARGEST else None
    except ValueError:
        return None


def _without_exemplar(line: str) -> str:
    before = line.rpartition(" # {")[0]
    outside_quotes = re.sub(r"\\.", "", before).count('"') % 2 == 0
    return before if outside_quotes else line


def _has_a_sample(lines: list[str]) -> bool:
    return any(re.match(r"# TYPE |[a-zA-Z_:][\w:]*(\{.*\})?\s+-?([\d.]|nan|NaN)", line) for line in lines[:100])
