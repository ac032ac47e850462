"""How the engine's time divides into prefill and decode, judged from when its requests began and got their tokens."""

import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from phasetop.collectors.readings.request import Request
from phasetop.monitor.requests.work import Work

Span = tuple[float, float]

_PACES_KEPT = 20
_NOISE = 0.1  # of decode time: a smaller loss of pace is not put down to another request's prefill


class Slice(Struct):
    """The time between two ticks."""

    start_s: float
    end_s: float
    work: Work = field(default_factory=Work)
    is_paced: bool = False  # its pace has been noted


def decode_span(request: Request, now_s: float) -> Span | None:
    if request.first_token_s is not None:
        last_s = now_s if request.ended_s is None else request.last_token_s or request.ended_s
        return request.first_token_s, max(last_s, request.first_token_s)
    if request.ended_s is not None and request.server_decode_s is not None:  # it did not stream
        return max(request.ended_s - request.server_decode_s, request.began_s), request.ended_s
    return None


def prefill_span(request: Request, now_s: float, shows_queue: bool) -> Span | None:
    """When it was being read, or may have been: without a known start, its wait is part of the span."""
    decode = decode_span(request, now_s)
    if request.joined_late or (decode is None and (request.streams is False or request.outcome == "error")):
        return None
    end_s = decode[0] if decode else request.ended_s or now_s
    if request.server_prefill_s is not None and decode:
        return max(end_s - request.server_prefill_s, request.began_s), end_s
    if request.started_s is not None:
        return min(request.started_s, end_s), end_s
    if shows_queue and request.source == "sockets" and decode is None:
        return None
    return min(request.began_s + (request.server_load_s or 0.0), end_s), end_s


class PhaseSplit:
    """Time with no request in decode is prefill. So is the time that decoding requests lose while another is read."""

    def __init__(self) -> None:
        # The time of a step, by the size of its batch: apart for steps that may have held a prefill.
        self._plain: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_PACES_KEPT))
        self._mixed: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_PACES_KEPT))

    def divide(self, slices: Sequence[Slice], requests: Sequence[Request], now_s: float, shows_queue: bool) -> None:
        """Sets the engine time and steps of these slices, from all the requests that reach into them."""
        decodes = [span for request in requests if (span := decode_span(request, now_s))]
        prefills = [span for request in requests if (span := prefill_span(request, now_s, shows_queue))]
        covers = (_covered(slices, spans) for spans in (decodes, prefills, decodes + prefills))
        for each, decoding_s, reading_s, busy_s, streams_s in zip(
            slices, *covers, _summed(slices, decodes), strict=True
        ):
            work, shared_s = each.work, max(decoding_s + reading_s - busy_s, 0.0)
            batch = streams_s / decoding_s if decoding_s > 1e-6 else 1.0
            work.steps = work.gaps / max(batch, 1.0)
            # The latest slice lacks the tokens that are on their way, so its pace is not yet known.
            if not each.is_paced and each is not slices[-1]:
                each.is_paced = True
                self._note_pace(work, batch, is_mixed=shared_s > 0)
            lost_s = self._lost_s(each, decoding_s, batch, is_latest=each is slices[-1]) if shared_s else 0.0
            work.decode_busy_s = decoding_s - min(lost_s, shared_s)
            work.prefill_busy_s = max(busy_s - work.decode_busy_s, 0.0)

    def _note_pace(self, work: Work, batch: float, is_mixed: bool) -> None:
        if work.gaps >= 1:
            (self._mixed if is_mixed else self._plain)[round(batch)].append(work.gaps_s / work.gaps)

    def _lost_s(self, each: Slice, decoding_s: float, batch: float, is_latest: bool) -> float:
        step_s = self._step_s(round(batch))
        if step_s is None:
            return 0.0
        lost_s = decoding_s - (each.work.steps + 0.5 * is_latest) * step_s
        return lost_s if lost_s > _NOISE * decoding_s else 0.0

    def _step_s(self, batch: int) -> float | None:
        if self._plain.get(batch):
            return statistics.median(self._plain[batch])
        if len(mixed := self._mixed.get(batch, ())) >= 3:
            return sorted(mixed)[len(mixed) // 3]
        nearest = min(self._plain, key=lambda size: abs(size - batch), default=None)
        return None if nearest is None else statistics.median(self._plain[nearest])


def _covered(slices: Sequence[Slice], spans: Iterable[Span]) -> list[float]:
    """For each slice, the time within at least one of the spans."""
    merged: list[Span] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end_s, merged[-1][1]))
        else:
            merged.append((start_s, end_s))
    return _summed(slices, merged)


def _summed(slices: Sequence[Slice], spans: Iterable[Span]) -> list[float]:
    """For each slice, the time of all the spans within it. One sweep does it, however many there are."""
    changes = sorted(change for start_s, end_s in spans for change in ((start_s, 1), (end_s, -1)))
    sums, depth, at = [], 0, 0
    for each in slices:
        time_s, total_s = each.start_s, 0.0
        while at < len(changes) and changes[at][0] < each.end_s:
            change_s, step = changes[at]
            total_s += depth * max(change_s - time_s, 0.0)
            time_s, depth, at = max(change_s, time_s), depth + step, at + 1
        sums.append(total_s + depth * (each.end_s - time_s))
    return sums
