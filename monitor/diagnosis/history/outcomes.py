"""How the requests of the last half minute ended."""

from collections import deque
from typing import NamedTuple

from phasetop.monitor.snapshot.server import Figures

SPAN_S = 30.0


class Ended(NamedTuple):
    requests: float
    failed: float
    abandoned: float


class OutcomeLog:
    def __init__(self) -> None:
        self._totals: deque[tuple[float, Ended]] = deque()

    def add(self, time_s: float, total: Figures) -> None:
        counts = (total.ended_requests, total.failed_requests, total.abandoned_requests)
        self._totals.append((time_s, Ended(*(count or 0.0 for count in counts))))
        while len(self._totals) > 2 and self._totals[1][0] <= time_s - SPAN_S:
            self._totals.popleft()

    @property
    def recent(self) -> Ended:
        (_, first), (_, last) = self._totals[0], self._totals[-1]
        requests, failed, abandoned = (max(now - then, 0.0) for now, then in zip(last, first, strict=True))
        return Ended(max(requests, failed + abandoned), failed, abandoned)
