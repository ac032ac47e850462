"""Instant queries to Prometheus, or to anything that has its HTTP API."""

import json
import math
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from phasetop.collectors.transport.http import Endpoint, TransportError, parse_json
from phasetop.collectors.transport.json_fields import amount, field, words

MAX_SERIES = 200_000
_AT_ONCE = 8  # queries; Prometheus itself runs 20 by default, and has other users
_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")

Labels = Mapping[str, str]


class Series(Struct, frozen=True):
    labels: Labels
    samples: tuple[tuple[float, float], ...]  # Unix time and value; never empty


class QueryApi:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.label = f"Prometheus at {endpoint.address.label}"
        self._turns = threading.Semaphore(_AT_ONCE)

    def query(self, expression: str, unix_time_s: float | None = None) -> list[Series]:
        """Raises TransportError."""
        at = {} if unix_time_s is None else {"time": f"{unix_time_s:.3f}"}
        try:
            with self._turns:
                reply = self.endpoint.get(f"/api/v1/query?{urlencode({'query': expression, **at})}")
        except TransportError as error:
            raise TransportError(f"Prometheus cannot be read: {error}") from error
        if reply.status in (401, 403):
            raise TransportError(f"{self.label} wants a login. Put it in the URL, or give --prometheus-key.")
        body = parse_json(reply.text)
        rows = field(body, "data", "result")
        if field(body, "status") == "error":
            why = (words(body, "error") or "no reason given")[:120]
            raise TransportError(f"{self.label} refused a query ({why}). Look at its log.")
        if reply.status != 200 or not isinstance(rows, list):
            what = "no Prometheus reply" if reply.status == 200 else f"HTTP {reply.status}"
            raise TransportError(f"{self.endpoint.address.label} gave {what}. Check --prometheus, and its path prefix.")
        if len(rows) > MAX_SERIES:
            raise TransportError(f"{self.label} gave over {MAX_SERIES:,} series for one query.")
        return [series for row in rows if (series := _series(row))]


def selector(labels: Labels, *matchers: str) -> str:
    # A JSON string is also a PromQL string.
    equal = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
    return "{" + ",".join((*matchers, *equal)) + "}"


def _series(row: Any) -> Series | None:
    metric, ranged = field(row, "metric"), field(row, "values")
    samples = tuple(filter(None, map(_sample, ranged if isinstance(ranged, list) else [field(row, "value")])))
    if not isinstance(metric, dict) or not samples:
        return None
    labels = {
        name: value.encode(errors="replace").decode()
        for name, value in metric.items()
        if isinstance(value, str) and _LABEL_NAME.fullmatch(name)
    }
    return Series(labels, samples)


def _sample(pair: Any) -> tuple[float, float] | None:
    try:
        time_s, value = amount(pair, 0), float(field(pair, 1))
    except (TypeError, ValueError, OverflowError):
        return None
    return (time_s, value) if time_s is not None and math.isfinite(value) else None
