"""Which request to a runner serves which request to Ollama or llama-swap.

The public port shows a request's arrival and its wait. The runner's shows when it began, its model, and its tokens
even where the client asked for no stream. Nothing links the two but their timing.
"""

from collections.abc import Iterable, Sequence

from phasetop.collectors.sockets.exchange import Exchange

_SKEW_S = 0.02  # between two connections' dates
_PASSED_ON_S = 0.4  # the longest that a manager takes to pass on a request, or the end of a reply


def work_of(request: Exchange, works: Iterable[Exchange], now_s: float) -> Exchange | None:
    """For a request that has ended: the runner's exchange that ended with it."""
    ended_s = request.ended_s or request.sent_s or now_s

    def mismatch_s(work: Exchange) -> float:
        return abs((work.ended_s or (work.sent_s if work.train else None) or now_s) - ended_s)

    def fits(work: Exchange) -> bool:
        within = request.began_s - _SKEW_S <= work.began_s <= ended_s + _SKEW_S
        if work.train is None:
            both_cut = request.abandoned and (work.abandoned or work.is_awaiting_tokens(now_s, server_is_busy=False))
            return within and both_cut and request.train is None and mismatch_s(work) <= _PASSED_ON_S
        return within and mismatch_s(work) <= _PASSED_ON_S + 2 * work.train.gap_s

    return min(filter(fits, works), key=lambda work: mismatch_s(work) + _apart_s(request, work), default=None)


def pair(requests: Sequence[Exchange], works: Sequence[Exchange], one_queue: bool) -> dict[Exchange, Exchange]:
    """For requests in flight. Those that stream are known by their first tokens; the rest are taken in their turn."""
    pairs: dict[Exchange, Exchange] = {}
    free = sorted(works, key=lambda work: work.began_s)
    for request in requests:
        streams = (work for work in free if work.train and work.began_s >= request.began_s - _SKEW_S)
        if request.train and (found := min(streams, key=lambda work: _apart_s(request, work), default=None)):
            pairs[request] = found
            free.remove(found)
    silent = sorted((each for each in requests if each.train is None), key=lambda request: request.began_s)
    for work in free:
        earlier = [request for request in silent if request.began_s <= work.began_s + _SKEW_S]
        # With several models, a request may pass those that wait for another.
        just_come = [] if one_queue else [each for each in earlier if work.began_s - each.began_s < _PASSED_ON_S]
        if earlier:
            request = (just_come or earlier)[0]
            pairs[request] = work
            silent.remove(request)
    return pairs


def _apart_s(request: Exchange, work: Exchange) -> float:
    if request.train is None or work.train is None:
        return 0.0
    return abs(request.train.first_token_s - work.train.first_token_s)
