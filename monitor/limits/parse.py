"""Reads a limit such as `ttft_p95 > 2s for 30s`. It names the state that must not arise."""

import difflib
import functools
import operator
import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.figures import FIGURES, Unit
from phasetop.monitor.snapshot.server import Bucket, Figures, Latency, Snapshot

Value = float | Bucket | None

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_LIMIT = re.compile(
    rf"([a-z][\w.]*)\s*(?:([<>]=?)\s*{_NUMBER}\s*((?!for\b|overall\b)[a-z%/]*))?"
    rf"(?:\s+for\s+{_NUMBER}\s*([a-z]*)|\s+(overall))?"
)
_PERCENTILE = re.compile(r"(ttft|itl|e2e)_p([1-9]\d?(?:\.\d+)?)(?:_s)?")
_SCALES: Mapping[Unit, Mapping[str, float]] = {
    "time": {"s": 1, "ms": 1e-3, "m": 60, "min": 60, "h": 3600, "": 1},
    "share": {"%": 0.01, "": 1},
    "bytes_per_s": {"gb/s": 1e9, "tb/s": 1e12, "": 1},
    "number": {"k": 1e3, "": 1},
}
_COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_LATENCIES = {"ttft": "ttft", "itl": "itl", "e2e": "end_to_end"}
_EXAMPLE = "Write one as in 'ttft_p95 > 2s for 30s'."


class LimitError(ValueError):
    """The text is no limit."""


class LimitMeasure(Struct, frozen=True):
    name: str
    unit: Unit
    read: Callable[[Snapshot], Value]
    over: Callable[[Figures], Value] | None = None  # its value over a whole run, or a part of one


class Limit(Struct, frozen=True):
    text: str
    measure: LimitMeasure
    comparison: str | None  # None for a state, which is broken whenever it holds
    threshold: float
    lasting_s: float
    is_overall: bool = False  # it is judged once, on the figures of the whole run

    def holds(self, value: float | Bucket) -> bool | None:
        """Whether its comparison is true. None where the threshold lies inside the value's bucket."""
        if self.comparison is None:
            return bool(value)
        low, high = value if isinstance(value, tuple) else (value, value)
        if low == high:
            return bool(_COMPARE[self.comparison](low, self.threshold))
        if low < self.threshold and (high is None or self.threshold < high):
            return None
        return (low >= self.threshold) == self.comparison.startswith(">")


def hottest_c(snapshot: Snapshot) -> float | None:
    fresh = (device for device in snapshot.hardware.serving if device.age_s is None)
    return max((device.temperature_c for device in fresh if device.temperature_c is not None), default=None)


def _throttled(snapshot: Snapshot) -> bool | None:
    known = [device.throttling for device in snapshot.hardware.serving if device.throttling is not None]
    return any(each.severity != "info" for throttles in known for each in throttles) if known else None


def _down(snapshot: Snapshot) -> bool | None:
    return None if snapshot.connecting else snapshot.is_lost


def _has_finding(severities: tuple[str, ...], snapshot: Snapshot) -> bool | None:
    """An idle server, or one with no figures, has no finding because nothing was checked."""
    if any(finding.severity in severities for finding in snapshot.findings):
        return True
    return False if snapshot.findings or snapshot.diagnosis.ruled_out else None


def _share_of_ended(field: str, figures: Figures) -> float | None:
    count: float | None = getattr(figures, field)
    return (
        None
        if count is None or not (count or figures.ended_requests)
        else count / max(figures.ended_requests or 0, count)
    )


def _of_figures(name: str, unit: Unit, over: Callable[[Figures], Value]) -> LimitMeasure:
    return LimitMeasure(name, unit, lambda snapshot: over(snapshot.now), over)


MEASURES = {
    each.name: each
    for each in (
        *(LimitMeasure(figure.name, figure.unit, figure.read, figure.over) for figure in FIGURES.values()),
        _of_figures("queue_mean_s", "time", lambda figures: figures.queue_s),
        _of_figures("e2e_mean_s", "time", lambda figures: figures.end_to_end.mean_s),
        _of_figures("preemptions", "number", lambda figures: figures.preemptions),
        _of_figures("errors", "share", functools.partial(_share_of_ended, "failed_requests")),
        _of_figures("abandoned", "share", functools.partial(_share_of_ended, "abandoned_requests")),
        LimitMeasure("restarts", "number", lambda snapshot: snapshot.restarts),
        LimitMeasure("temperature_c", "number", hottest_c),
    )
}
# These two are about the other limits and about a pair of runs, so no snapshot has a value for them.
UNCHECKED, WORSE = (LimitMeasure(name, "number", lambda _: None) for name in ("unchecked", "worse"))
STATES = {
    each.name: each
    for each in (
        LimitMeasure("down", "number", _down),
        LimitMeasure("throttled", "number", _throttled),
        LimitMeasure("warning", "number", functools.partial(_has_finding, ("warning", "critical"))),
        LimitMeasure("critical", "number", functools.partial(_has_finding, ("critical",))),
        LimitMeasure("odd", "number", lambda snapshot: snapshot.odd is not None if snapshot.has_peers else None),
        UNCHECKED,
        WORSE,
    )
}
_SHORT_NAMES = {
    "ttft": "ttft_mean_s",
    "ttft_mean": "ttft_mean_s",
    "itl": "itl_mean_s",
    "itl_mean": "itl_mean_s",
    "queue_mean": "queue_mean_s",
    "e2e": "e2e_mean_s",
    "e2e_mean": "e2e_mean_s",
    "kv": "kv_occupancy",
    "temperature": "temperature_c",
}


def parse_limit(given: str) -> Limit:
    text = " ".join("".join(char if char.isprintable() else " " for char in given[:200]).split())
    match = _LIMIT.fullmatch(text.lower())
    if match is None:
        raise LimitError(f"'{text}' is not a limit. {_EXAMPLE}")
    name, comparison, amount, unit, lasting, lasting_unit, overall = match.groups()
    lasting_s = _scaled(text, lasting, lasting_unit, "time") if lasting else 0.0
    if name in STATES:
        if STATES[name] in (UNCHECKED, WORSE) and (lasting or comparison or overall):
            raise LimitError(f"In '{text}', {name} stands alone. Write '{name}'.")
        if comparison or overall:
            raise LimitError(f"In '{text}', {name} takes no number. Write '{name}' or '{name} for 10s'.")
        return Limit(text, STATES[name], None, 0.0, lasting_s)
    measure = _measure(text, name)
    if not comparison:
        raise LimitError(f"'{text}' compares {name} with nothing. {_EXAMPLE}")
    threshold = _scaled(text, amount, unit, measure.unit)
    if measure.unit == "share" and not unit and threshold > 1:
        raise LimitError(f"In '{text}', {name} is a share from 0 to 1. Write {amount}% or {threshold / 100:g}.")
    if overall and measure.over is None:
        raise LimitError(f"In '{text}', {name} is a figure of one moment. Leave out 'overall'.")
    return Limit(text, measure, comparison, threshold, lasting_s, bool(overall))


def parse_target(given: str) -> Limit:
    """A target of --slo, such as `ttft_p95 < 2.5s`. Unlike a limit, it names the state that is wanted."""
    target = parse_limit(given)
    if not re.match(r"ttft|itl|e2e|errors|abandoned", target.measure.name) or target.lasting_s or target.is_overall:
        raise LimitError(
            f"'{target.text}' is no target. Give one on ttft, itl, e2e or errors, as in 'ttft_p95 < 2.5s'."
        )
    if not (target.comparison or "").startswith("<"):
        raise LimitError(f"A target says what is wanted, so write '{target.text}' with < in place of >.")
    return target


def _measure(text: str, name: str) -> LimitMeasure:
    if match := _PERCENTILE.fullmatch(name):
        over = functools.partial(_percentile, _LATENCIES[match[1]], float(match[2]) / 100)
        return _of_figures(f"{match[1]}_p{match[2]}_s", "time", over)
    if measure := MEASURES.get(_SHORT_NAMES.get(name, name)):
        return measure
    known = ["ttft_p95", "itl_p95", *MEASURES, *STATES]
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The figures are {', '.join(known)}."
    raise LimitError(f"In '{text}', there is no figure {name}. {hint}")


def latency_of(measure: LimitMeasure, figures: Figures) -> Latency | None:
    """The distribution that a measure is taken from, if it is a latency."""
    field = _LATENCIES.get(measure.name.partition("_")[0])
    return getattr(figures, field) if field else None


def _percentile(field: str, share: float, figures: Figures) -> Bucket | None:
    return histograms.percentile_of(getattr(figures, field), share)


def _scaled(text: str, amount: str, suffix: str, unit: Unit) -> float:
    scales = _SCALES[unit]
    if suffix not in scales:
        raise LimitError(f"In '{text}', the unit {suffix} does not fit. Use {', '.join(filter(None, scales))} or none.")
    # Rounded, or 75ms would miss the bucket edge 0.075 by its last bit.
    return float(f"{float(amount) * scales[suffix]:.12g}")
