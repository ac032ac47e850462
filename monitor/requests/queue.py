"""How many of the requests in flight run, and how many wait."""

import math
from collections.abc import Sequence

from phasetop.collectors.readings.request import Request

_LEAST_WAIT_S = 1.0
_TIMES_QUICKEST = 2.0  # a request that has had no token for this many times the quickest TTFT may be queued


class QueueJudge:
    """Where nothing marks the end of a request's wait, it goes by the most streams that the server has run at once."""

    def __init__(self) -> None:
        self._most_streams = 0
        self._quickest_ttft_s = math.inf
        self._last_streamed = True

    def note(self, in_flight: Sequence[Request], finished: Sequence[Request]) -> None:
        self._most_streams = max(self._most_streams, sum(each.first_token_s is not None for each in in_flight))
        for request in (*in_flight, *finished):
            if request.ttft_s is not None:
                self._quickest_ttft_s = min(self._quickest_ttft_s, request.ttft_s)
        for request in finished:
            self._last_streamed = self._last_streamed if request.streams is None else request.streams

    def waiting(self, in_flight: Sequence[Request], now_s: float, shows_queue: bool, slots: int | None) -> int | None:
        """None where it cannot be told."""
        unstarted = [each for each in in_flight if each.first_token_s is None and each.started_s is None]
        started = len(in_flight) - len(unstarted)
        seen = [each for each in unstarted if shows_queue and each.source == "sockets"]
        if len(seen) == len(unstarted):
            return len(seen)
        if slots is not None:
            return max(len(unstarted) - max(slots - started, 0), len(seen))
        if len(in_flight) == 1:
            return 0
        if not (self._most_streams and self._last_streamed) or any(each.streams is False for each in unstarted):
            return None
        beyond = sorted(each.began_s for each in unstarted)[max(self._most_streams - started, 0) :]
        patience_s = max(_LEAST_WAIT_S, _TIMES_QUICKEST * min(self._quickest_ttft_s, 2.0))
        return sum(now_s - began_s > patience_s for began_s in beyond)
