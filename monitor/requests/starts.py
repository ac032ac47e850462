"""When each request left the queue, for a server whose replies do not show it."""

import itertools
from collections.abc import Iterable, Reversible, Sequence

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Request

_TOGETHER_S = 0.1  # requests that come closer together than this may be served in either order


class SlotStarts:
    """A server takes requests in turn, so one that finds every slot taken starts when enough of those ahead end."""

    def __init__(self) -> None:
        self._started_s: dict[int, float | None] = {}  # of the requests that have had a token, by id

    def note(self, current: Sequence[Request], ended: Reversible[Request], slots: int) -> None:
        """`current` are in flight or have just ended. The proxy's records are exact, and get no estimate."""
        known, self._started_s = self._started_s, {}
        for request in current:
            if request.id in known:
                self._started_s[request.id] = known[request.id]
            elif request.source == "sockets" and request.started_s is None and request.ttft_s is not None:
                others = [*current, *_ended_since(request.began_s, ended)]
                self._started_s[request.id] = _start_s(request, others, slots)

    def filled_in(self, requests: Sequence[Request]) -> tuple[Request, ...]:
        return tuple(
            each if (started_s := self._started_s.get(each.id)) is None else replace(each, started_s=started_s)
            for each in requests
        )


def _ended_since(time_s: float, ended: Reversible[Request]) -> Iterable[Request]:
    return itertools.takewhile(lambda each: (each.ended_s or 0.0) > time_s, reversed(ended))


def _start_s(request: Request, others: Sequence[Request], slots: int) -> float | None:
    """None if it was answered while every slot seemed taken."""
    first_s = request.first_token_s or request.began_s
    # A stream frees its slot with its last token, and may be seen to have ended only seconds later.
    freed_s = [
        each.last_token_s or each.ended_s or first_s
        for each in others
        if each.began_s < request.began_s + _TOGETHER_S and _was_served_before(each, first_s)
    ]
    started_s = max(sorted(freed_s)[-slots], request.began_s) if len(freed_s) >= slots else request.began_s
    return started_s if started_s < first_s else None


def _was_served_before(request: Request, time_s: float) -> bool:
    answered_s = request.first_token_s or (None if request.outcome in ("error", "abandoned") else request.ended_s)
    return answered_s is not None and answered_s < time_s
