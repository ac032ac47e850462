"""Prometheus and OpenMetrics text, read cheaply and forgivingly.

prometheus-client parses each series' name and labels once. After that only the value is read, which is some fifty
times cheaper on a vLLM scrape, and one bad line costs that line alone.
"""

import re
from collections.abc import Callable
from itertools import compress

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families

from phasetop.collectors.transport.http import parse_json
from phasetop.collectors.transport.scrape import Labels, Scrape, ScrapeLayout

__all__ = ["ExpositionReader", "Labels", "NotMetrics", "Scrape"]

MAX_LINES = 200_000
MAX_SERIES = 30_000  # of those that are read: some 200 for each of vLLM's engines
MAX_LINE_CHARS = 16_384

_NAME = re.compile(r"([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(\{|$)")
_LARGEST = 1e30  # far above any real counter, and low enough that no sum or product of them overflows


class NotMetrics(Exception):
    """The text is no scrape, or not a whole one. Its str completes "The reply ..."."""


class _Form(Struct, frozen=True):
    """A scrape with its values left blank."""

    starts: list[str]  # of every line
    is_read: list[bool]
    read_starts: list[str]
    layout: ScrapeLayout

    def filled_in(self, lines: list[str]) -> Scrape | None:
        """None unless `lines` are this form again, with plain finite values."""
        if len(lines) != len(self.starts) or not all(map(str.startswith, lines, self.starts)):
            return None
        try:
            values = list(map(float, map(str.removeprefix, compress(lines, self.is_read), self.read_starts)))
        except ValueError:
            return None
        return Scrape(self.layout, values) if sum(map(abs, values)) < _LARGEST else None


class ExpositionReader:
    """Reads one server's scrapes. It remembers the series of the latest only. A value that is not finite is unknown."""

    def __init__(self, wanted: Callable[[str], bool], prefix: str = "") -> None:
        """`prefix` is a pattern that is cut from the start of each name, before `wanted` or anyone else sees it."""
        self._wanted = wanted
        self._prefix = re.compile(f"^(?:{prefix})")
        self._ends_its_lines = False
        self._known: dict[str, tuple[str, Labels]] = {}
        self._form: _Form | None = None

    def read(self, text: str) -> Scrape:
        if text.startswith('"'):  # some llama.cpp builds send the text as a JSON string
            text = str(parse_json(text))
        lines = text.split("\n", MAX_LINES)
        if len(lines) > MAX_LINES:
            raise NotMetrics(f"has over {MAX_LINES:,} lines")
        if (first := text[:200].lstrip()[:1]) in ("<", "{", "["):
            raise NotMetrics("is a web page, not metrics" if first == "<" else "is not metrics")
        if self._ends_its_lines and lines[-1]:
            raise NotMetrics("was cut off")  # its last number may lack digits, and later series are gone
        ended = not lines[-1] and not lines.pop()
        scrape = (self._form.filled_in(lines) if self._form else None) or self._read_afresh(lines)
        self._ends_its_lines |= ended
        return scrape

    def _read_afresh(self, lines: list[str]) -> Scrape:
        if len(lines) > MAX_SERIES and sum(self._wanted_name(line) is not None for line in lines) > MAX_SERIES:
            raise NotMetrics(f"has over {MAX_SERIES:,} series of the engine's")
        known: dict[str, tuple[str, Labels]] = {}
        starts, is_read, is_regular = [], [], True
        series: list[tuple[str, Labels, int]] = []
        values: list[float] = []
        for line in lines:
            head, value_text = _split(line)
            identity = self._known.get(head) or self._identify(head)
            value = None if identity is None else _finite(value_text)
            if identity is not None:
                known[head] = identity
                if value is not None:
                    series.append((*identity, len(values)))
                    values.append(value)
            is_read.append(value is not None)
            starts.append(head + " " if head else line)
            # A wanted series with no value yet may have one next time, and an empty line may be anything.
            is_regular &= bool(line) and (identity is None or value is not None)
        if known and not values:
            raise NotMetrics("holds no finite number")
        if not values and not _has_a_sample(lines):
            raise NotMetrics("is not metrics")
        self._known, layout = known, ScrapeLayout.of(series)
        self._form = _Form(starts, is_read, list(compress(starts, is_read)), layout) if is_regular else None
        return Scrape(layout, values)

    def _wanted_name(self, head: str) -> str | None:
        match = _NAME.match(head.lstrip())
        return name if match and self._wanted(name := self._prefix.sub("", match[1])) else None

    def _identify(self, head: str) -> tuple[str, Labels] | None:
        if (name := self._wanted_name(head)) is None:
            return None
        if "{" not in head:
            return name, {}
        try:
            [family] = text_string_to_metric_families(f"{head} 0\n")
            return name, family.samples[0].labels
        except (ValueError, IndexError):
            return None


def _split(line: str) -> tuple[str, str]:
    """A label may hold spaces and braces and a timestamp may follow, so the split is after the last brace."""
    if line.startswith("#") or len(line) > MAX_LINE_CHARS:
        return "", ""
    if " # {" in line:
        before = line.rpartition(" # {")[0]
        line = before if re.sub(r"\\.", "", before).count('"') % 2 == 0 else line  # an exemplar, unless it is quoted
    end = line.rfind("}") + 1
    head, value, *_ = (line[:end], *line[end:].split(), "") if end else (*line.split(), "", "")
    return head, value


def _finite(text: str) -> float | None:
    try:
        return value if abs(value := float(text)) < _LARGEST else None
    except ValueError:
        return None


def _has_a_sample(lines: list[str]) -> bool:
    heads = (line[:MAX_LINE_CHARS] for line in lines[:100])
    return any(re.match(r"# TYPE |[a-zA-Z_:][\w:]*(\{.*\})?\s+-?([\d.]|nan|NaN)", line) for line in heads)
