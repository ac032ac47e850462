"""Folds the uneventful ticks of a long recording into one another, before any is decoded or analysed.

Counters only grow, so the totals lose nothing. A tick in which more than figures changes, work begins or ends, a
counter falls, or a gauge reaches a new height stays as it is, and so does the tick before it.
"""

from collections.abc import Iterator
from typing import Any

Raw = dict[str, Any]

# For each kind of event: the fields that change in an ordinary tick, and the field that lists its parts.
_ORDINARY = {
    "EngineReading": ({"time_s", "replicas"}, "replicas"),
    "HardwareReading": ({"time_s", "source", "devices", "host"}, "devices"),
}
_GAUGES = ("running", "waiting", "kv_occupancy", "temperature_c")


class Thinner:
    def __init__(self, stride: int) -> None:
        self.stride = stride
        self._peaks: dict[object, float] = {}
        self._tokens: dict[object, float] = {}
        self._is_busy: dict[object, bool] = {}

    def thinned(self, ticks: Iterator[Raw]) -> Iterator[Raw]:
        """Of one segment. Its first tick, which holds every field, and its last are always given."""
        folded: dict[object, Raw] = {}
        last: Raw = {}
        count = 0
        for tick in ticks:
            is_ordinary = sum(not self._is_ordinary(event) for event in tick["events"]) == 0
            if count and (count == self.stride or not is_ordinary):
                yield last | {"events": list(folded.values())}
                folded, count = {}, 0
            if not is_ordinary:
                yield tick
                continue
            for event in tick["events"]:
                stream = (event["target"], event["type"], event["fields"].get("source"))
                folded[stream] = _merged(folded.get(stream), event)
            last, count = tick, count + 1
        if count:
            yield last | {"events": list(folded.values())}

    def _is_ordinary(self, event: Raw) -> bool:
        usual, listed = _ORDINARY.get(event["type"], (set(), ""))
        fields = dict(event["fields"])
        is_ordinary = bool(usual) and usual.issuperset(fields)
        for index, part in enumerate(map(dict, fields.get(listed) or ())):
            is_ordinary &= self._has_no_news((event["target"], index), part)
        return is_ordinary

    def _has_no_news(self, key: object, part: Raw) -> bool:
        has_news = "slowdown_reasons" in part or "name" in part
        for gauge in _GAUGES:
            if (part.get(gauge) or 0.0) > self._peaks.get((key, gauge), 0.0):
                self._peaks[key, gauge], has_news = part[gauge], True
        if "running" in part:
            has_news |= bool(part["running"]) != self._is_busy.get(key)
            self._is_busy[key] = bool(part["running"])
        if (tokens := dict(part.get("counters") or {}).get("generated_tokens")) is not None:
            has_news |= tokens < self._tokens.get(key, 0.0)
            self._tokens[key] = tokens
        return not has_news


def _merged(earlier: Any, later: Any) -> Any:
    """Two differences as one. It may change `earlier`."""
    if type(later) is dict and type(earlier) is dict:
        for name, value in later.items():
            earlier[name] = _merged(earlier.get(name), value) if type(value) in (dict, list) else value
        return earlier
    if type(later) is list and type(earlier) is list and later and type(later[0]) in (dict, list):
        return [_merged(earlier[at] if at < len(earlier) else None, item) for at, item in enumerate(later)]
    return later
