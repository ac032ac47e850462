"""Throughput and latency at each level of concurrency, and the level past which more of it gains nothing."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from phasetop.monitor.report.tally import Tally
from phasetop.monitor.snapshot import histograms

LEAST_LEVEL_S = 2.5
NEAR_PEAK = 0.9
_LEAST_EVIDENCE_S = 4.5  # a run that is winding down passes each level briefly, and with no prefill to slow it
_CLEARLY_MORE = 1.3
_STEADY = 1.5
_REMEMBERED_POLLS = 600


@dataclass(frozen=True, slots=True)
class LoadLevel:
    low: int
    high: int
    work: Tally


@dataclass(frozen=True, slots=True)
class Saturation:
    level: LoadLevel  # the lowest that comes near the peak
    busiest: LoadLevel  # the evidence: far more requests, for little or no more throughput


def band_of(concurrency: float) -> tuple[int, int]:
    """1, 2, 3, 4, 5-6, 7-8, 9-12, 13-16 and so on. A test of n users hovers just under n, so n tops its band."""
    count = math.ceil(concurrency)
    if count <= 4:
        return count, count
    width = 1 << ((count - 1).bit_length() - 2)
    high = -(-count // width) * width
    return high - width + 1, high


class Levels:
    def __init__(self) -> None:
        self._tallies: dict[tuple[int, int], Tally] = {}
        self._loads: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_POLLS)  # each poll's span and most in flight

    def add(self, work: Tally, in_flight_before: float, in_flight_after: float) -> None:
        """Work during which the load changed much belongs to no level."""
        fewer, more = sorted((in_flight_before, in_flight_after))
        self._loads.append((work.span_s, more))
        if fewer < 1 or more > fewer * _STEADY:
            return
        # As a queue drains, first tokens come at a low level for requests that did their waiting at a high one.
        if self._most_within(histograms.mean(work.first_token_waits) or 0.0) > more * _STEADY:
            work = replace(work, first_token_waits=None)
        self._tallies.setdefault(band_of((fewer + more) / 2), Tally()).add(work)

    def _most_within(self, past_s: float) -> float:
        most = 0.0
        for span_s, in_flight in reversed(self._loads):
            most, past_s = max(most, in_flight), past_s - span_s
            if past_s <= 0:
                break
        return most

    def listed(self) -> tuple[LoadLevel, ...]:
        bands = sorted(self._tallies.items(), key=lambda item: item[0])
        return tuple(LoadLevel(*band, work) for band, work in bands if work.span_s >= LEAST_LEVEL_S)


def judged_levels(levels: Sequence[LoadLevel]) -> list[LoadLevel]:
    return [level for level in levels if level.work.span_s >= _LEAST_EVIDENCE_S and level.work.generated_tokens]


def saturation(levels: Sequence[LoadLevel]) -> Saturation | None:
    judged = judged_levels(levels)
    if not judged:
        return None
    rates = [level.work.decode_tokens_per_s or 0.0 for level in judged]
    knee = next(level for level, rate in zip(judged, rates, strict=True) if rate >= NEAR_PEAK * max(rates))
    busiest = judged[-1]
    return Saturation(knee, busiest) if busiest.work.concurrency >= _CLEARLY_MORE * knee.work.concurrency else None
