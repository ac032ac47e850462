"""Reads a limit such as `ttft_p95 > 2s for 30s`. It names the state that must not arise."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.figures import FIGURES, Unit
from phasetop.monitor.snapshot.server import Bucket, Latency, Snapshot

Value = float | Bucket | None

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_LIMIT = re.compile(
    rf"([a-z][\w.]*)\s*(?:([<>]=?)\s*{_NUMBER}\s*((?!for\b)[a-z%/]*))?(?:\s+for\s+{_NUMBER}\s*([a-z]*))?"
)
_PERCENTILE = re.compile(r"(ttft|itl)_p([1-9]\d?(?:\.\d+)?)(?:_s)?")
_SCALES: Mapping[Unit, Mapping[str, float]] = {
    "time": {"s": 1, "ms": 1e-3, "m": 60, "min": 60, "h": 3600, "": 1},
    "share": {"%": 0.01, "": 1},
    "bytes_per_s": {"gb/s": 1e9, "tb/s": 1e12, "": 1},
    "number": {"k": 1e3, "": 1},
}
_EXAMPLE = "Write one as in 'ttft_p95 > 2s for 30s'."


class LimitError(ValueError):
    """The text is no limit."""


@dataclass(frozen=True, slots=True)
class LimitMeasure:
    name: str
    unit: Unit
    read: Callable[[Snapshot], Value]


@dataclass(frozen=True, slots=True)
class Limit:
    text: str
    measure: LimitMeasure
    comparison: str | None  # None for a state, which is broken whenever it holds
    threshold: float
    lasting_s: float


def hottest_c(snapshot: Snapshot) -> float | None:
    fresh = (device for device in snapshot.hardware.serving if device.age_s is None)
    return max((device.temperature_c for device in fresh if device.temperature_c is not None), default=None)


def _throttled(snapshot: Snapshot) -> bool | None:
    known = [device.throttling for device in snapshot.hardware.serving if device.throttling is not None]
    return any(each.severity != "info" for throttles in known for each in throttles) if known else None


def _down(snapshot: Snapshot) -> bool | None:
    return None if snapshot.connecting else snapshot.is_lost


def _has_finding(severities: tuple[str, ...], snapshot: Snapshot) -> bool:
    return any(finding.severity in severities for finding in snapshot.findings)


MEASURES = {
    each.name: each
    for each in (
        *(LimitMeasure(figure.name, figure.unit, figure.read) for figure in FIGURES.values()),
        LimitMeasure("queue_mean_s", "time", lambda snapshot: snapshot.now.queue_s),
        LimitMeasure("preemptions", "number", lambda snapshot: snapshot.now.preemptions),
        LimitMeasure("restarts", "number", lambda snapshot: snapshot.restarts),
        LimitMeasure("temperature_c", "number", hottest_c),
    )
}
STATES = {
    each.name: each
    for each in (
        LimitMeasure("down", "number", _down),
        LimitMeasure("throttled", "number", _throttled),
        LimitMeasure("warning", "number", functools.partial(_has_finding, ("warning", "critical"))),
        LimitMeasure("critical", "number", functools.partial(_has_finding, ("critical",))),
    )
}
_SHORT_NAMES = {
    "ttft": "ttft_mean_s",
    "ttft_mean": "ttft_mean_s",
    "itl": "itl_mean_s",
    "itl_mean": "itl_mean_s",
    "queue_mean": "queue_mean_s",
    "kv": "kv_occupancy",
    "temperature": "temperature_c",
}


def parse_limit(given: str) -> Limit:
    text = " ".join("".join(char if char.isprintable() else " " for char in given[:200]).split())
    match = _LIMIT.fullmatch(text.lower())
    if match is None:
        raise LimitError(f"'{text}' is not a limit. {_EXAMPLE}")
    name, comparison, amount, unit, lasting, lasting_unit = match.groups()
    lasting_s = _scaled(text, lasting, lasting_unit, "time") if lasting else 0.0
    if name in STATES:
        if comparison:
            raise LimitError(f"In '{text}', {name} takes no number. Write '{name}' or '{name} for 10s'.")
        return Limit(text, STATES[name], None, 0.0, lasting_s)
    measure = _measure(text, name)
    if not comparison:
        raise LimitError(f"'{text}' compares {name} with nothing. {_EXAMPLE}")
    threshold = _scaled(text, amount, unit, measure.unit)
    if measure.unit == "share" and not unit and threshold > 1:
        raise LimitError(f"In '{text}', {name} is a share from 0 to 1. Write {amount}% or {threshold / 100:g}.")
    return Limit(text, measure, comparison, threshold, lasting_s)


def _measure(text: str, name: str) -> LimitMeasure:
    if match := _PERCENTILE.fullmatch(name):
        read = functools.partial(_percentile, match[1], float(match[2]) / 100)
        return LimitMeasure(f"{match[1]}_p{match[2]}_s", "time", read)
    if measure := MEASURES.get(_SHORT_NAMES.get(name, name)):
        return measure
    known = ["ttft_p95", "itl_p95", *MEASURES, *STATES]
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The figures are {', '.join(known)}."
    raise LimitError(f"In '{text}', there is no figure {name}. {hint}")


def _percentile(which: str, share: float, snapshot: Snapshot) -> Bucket | None:
    latency: Latency = getattr(snapshot.now, which)
    return histograms.percentile(latency.histogram, share) if latency.histogram else None


def _scaled(text: str, amount: str, suffix: str, unit: Unit) -> float:
    scales = _SCALES[unit]
    if suffix not in scales:
        raise LimitError(f"In '{text}', the unit {suffix} does not fit. Use {', '.join(filter(None, scales))} or none.")
    # Rounded, or 75ms would miss the bucket edge 0.075 by its last bit.
    return float(f"{float(amount) * scales[suffix]:.12g}")
