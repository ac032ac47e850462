"""How many tokens a stream's chunk holds. The sockets count chunks, and speculation puts several tokens in one."""

from collections.abc import Sequence

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Request

_LEAST_CHUNKS = 40
_CLEARLY_SEVERAL = 1.1
_MEMORY = 0.95  # the weight that the past keeps at each tick


class TokensPerChunk:
    def __init__(self) -> None:
        self.probed: float | None = None
        self._tokens = self._chunks = 0.0
        self._before: tuple[dict[int, int], float, float] | None = None

    @property
    def value(self) -> float:
        """By the engine's own counter where that has been compared, else by the last probe."""
        measured = self._tokens / self._chunks if self._chunks >= _LEAST_CHUNKS else self.probed or 1.0
        return measured if measured >= _CLEARLY_SEVERAL else 1.0

    def compare(self, in_flight: Sequence[Request], running: float | None, generated: float | None) -> None:
        """Learns from the ticks in which the engine ran the same streams throughout, and nothing else."""
        chunks = {request.id: request.output_tokens or 0 for request in in_flight if request.first_token_s is not None}
        before, self._before = self._before, None
        if generated is None or not chunks or running != len(chunks) or any(r.source != "sockets" for r in in_flight):
            return
        self._before = (chunks, generated, running)
        if before is not None and before[0].keys() == chunks.keys() and generated >= before[1]:
            keep = _MEMORY if self._chunks > 4 * _LEAST_CHUNKS else 1.0
            self._tokens = keep * self._tokens + generated - before[1]
            self._chunks = keep * self._chunks + sum(chunks.values()) - sum(before[0].values())

    def scaled(self, requests: Sequence[Request]) -> tuple[Request, ...]:
        factor = self.value
        if factor == 1.0:
            return tuple(requests)
        return tuple(
            # The first chunk holds one token, whatever the rest do.
            replace(each, output_tokens=1 + round((each.output_tokens - 1) * factor))
            if each.output_tokens and each.source == "sockets"
            else each
            for each in requests
        )
