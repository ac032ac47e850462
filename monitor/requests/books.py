"""Books each request's progress at the time when it was made, and adds it up over the window and in all."""

from collections import deque
from collections.abc import Iterator, Sequence

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Request
from phasetop.monitor.requests.phases import PhaseSplit, Slice, Span, decode_span, prefill_span
from phasetop.monitor.requests.work import Work, figures_of, ratio, total_of
from phasetop.monitor.snapshot.server import Figures

_MOST_SLICES = 900
_LATE_S = 3.0  # a source may take this long to be sure of a request
_IDLE_S = 0.01  # less work than this in a slice is none


class Books:
    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._slices: deque[Slice] = deque()  # those in the window, and those that a request in flight reaches into
        self._settled = Work()
        self._phases = PhaseSplit()
        self._booked: dict[int, Request] = {}  # the requests in flight, as they were last booked
        self._lately_ended: list[Request] = []
        self.revised: Sequence[Slice] = ()  # by the last tick

    def tick(
        self,
        span: Span,
        in_flight: Sequence[Request],
        finished: Sequence[Request],
        shows_queue: bool,
        model: str | None,
    ) -> None:
        """`model` is the one that is watched."""
        start_s, now_s = span
        self._slices.append(Slice(start_s, now_s, Work(span_s=now_s - start_s)))
        before, self._booked = self._booked, {request.id: request for request in in_flight}
        changed_s = [start_s - _LATE_S, *(each.last_token_s or each.began_s for each in before.values())]
        for request in (*in_flight, *finished):
            if request.id not in before or request.ended_s is not None:
                changed_s.append(request.began_s)
            self._book(request, before.get(request.id), now_s, model)
        self._lately_ended += finished
        revised_s = min(changed_s)
        self.revised = [each for each in self._slices if each.end_s > revised_s]
        self._phases.divide(self.revised, [*self._lately_ended, *in_flight], now_s, shows_queue)
        self._settle(min([now_s - _LATE_S, *(request.began_s for request in in_flight)]), now_s)

    def total(self) -> Figures:
        return figures_of(total_of([self._settled, *(each.work for each in self._slices)]))

    def window(self, now_s: float) -> Figures:
        """Its rates are those of the present spell of work: 0 once that is over, and not diluted by idle time."""
        slices = [each for each in self._slices if (each.start_s + each.end_s) / 2 > now_s - self._window_s]
        slices = slices or list(self._slices)[-1:]
        now = figures_of(total_of(each.work for each in slices))
        if not slices or not now.span_s:
            return now
        if not self._booked and not self._is_between_requests(slices):
            return replace(now, decode_tokens_per_s=0.0, steps_per_s=0.0)
        spell = self._spell(slices)
        work = total_of(each.work for each in spell)
        seconds = self._spell_end_s(now_s) - self._spell_start_s(spell[0])
        if not work.tokens and not self._expects_streams():
            return replace(now, decode_tokens_per_s=None, steps_per_s=None, prefill_share=None)
        steps_per_s = None if now.steps is None else ratio(work.steps, seconds) or 0.0
        return replace(now, decode_tokens_per_s=ratio(work.tokens, seconds) or 0.0, steps_per_s=steps_per_s)

    def _book(self, request: Request, before: Request | None, now_s: float, model: str | None) -> None:
        work = self._slices[-1].work
        if request.ttft_s is not None and (before is None or before.ttft_s is None):
            work.ttft.single.append(request.ttft_s)
            if request.started_s is not None:
                work.starts_known += 1
                work.queue_s += request.started_s - request.began_s
                work.prefill_s += max(request.began_s + request.ttft_s - request.started_s, 0.0)
        self._book_tokens(request, before, now_s, is_watched=model is None or request.model in (None, model))
        if request.ended_s is not None:
            self._book_end(request, work, now_s)

    def _book_tokens(self, request: Request, before: Request | None, now_s: float, is_watched: bool) -> None:
        had = (before.output_tokens or 0) if before else 0
        tokens, decode = (request.output_tokens or 0) - had, decode_span(request, now_s)
        if decode is None:  # it did not stream, and gave no timings: its tokens are known, but not when they came
            for work, share in self._shares((request.began_s, request.ended_s or now_s)) if tokens > 0 else ():
                work.tokens += tokens * share
            return
        if not tokens:
            return
        from_s, last_s = decode[0], request.last_token_s or decode[1]
        if had and before and before.last_token_s is not None:
            from_s = min(before.last_token_s, last_s)
        else:
            tokens -= 1
            next(self._shares((from_s, from_s)))[0].tokens += 1
        timed = tokens
        if before and from_s != decode[0] and request.ended_s is not None and request.source == "proxy":
            # A count that the server gives at the end corrects the whole stream, not its last moment.
            timed = min(tokens, _due(before, last_s - from_s))
        self._book_gaps((from_s, last_s), timed, last_s - from_s, is_watched)
        self._book_gaps((decode[0], last_s), tokens - timed, 0.0, is_watched)

    def _book_gaps(self, span: Span, tokens: int, seconds: float, is_watched: bool) -> None:
        for work, share in self._shares(span) if tokens else ():
            work.tokens += tokens * share
            work.gaps += tokens * share
            work.gaps_s += seconds * share
            work.other_models_gaps += 0.0 if is_watched else tokens * share

    def _book_end(self, request: Request, work: Work, now_s: float) -> None:
        work.ended += 1
        work.failed += request.outcome == "error"
        work.abandoned += request.outcome == "abandoned"
        if request.outcome in ("error", "abandoned"):
            return
        work.untimed += request.streams is False and request.first_token_s is None
        work.whole.single.append(request.duration_s or 0.0)
        if request.decode_s is not None and not request.joined_late:
            work.decodes_known += 1
            work.decode_s += request.decode_s
        if request.prompt_tokens is not None and request.cached_tokens is not None:
            work.prompts_counted += 1
            span = prefill_span(request, now_s, False) or (request.began_s, now_s)
            for earlier, share in self._shares(span):
                earlier.prompts_counted += share
                earlier.prompt_tokens_computed += max(request.prompt_tokens - request.cached_tokens, 0) * share
                earlier.prompt_tokens_cached += request.cached_tokens * share

    def _shares(self, span: Span) -> Iterator[tuple[Work, float]]:
        """The slices that a span lies in, newest first, each with its share. The oldest takes what came before it."""
        start_s, end_s = span
        left = 1.0
        for each in reversed(self._slices):
            if each.start_s <= start_s or each is self._slices[0]:
                yield each.work, left
                return
            if each.start_s < end_s:
                share = left - (each.start_s - start_s) / (end_s - start_s)
                left -= share
                yield each.work, share

    def _settle(self, open_from_s: float, now_s: float) -> None:
        kept_s = min(open_from_s, now_s - self._window_s)
        slices = self._slices
        while len(slices) > 1 and (slices[0].end_s <= kept_s or len(slices) > _MOST_SLICES + self._window_s):
            self._settled.add(slices.popleft().work, keep_single=False)
        self._lately_ended = [each for each in self._lately_ended if (each.ended_s or 0.0) > slices[0].start_s]

    def _is_between_requests(self, slices: Sequence[Slice]) -> bool:
        """Short requests come and go between the ticks, or the next of a series is too young to be seen."""
        latest = slices[-1]
        ended_s = [each.ended_s or 0.0 for each in self._lately_ended[-2:]]
        return len(ended_s) == 2 and min(ended_s) > latest.start_s

    def _expects_streams(self) -> bool:
        """If not, the requests in flight may be making tokens that nothing shows."""
        if any(request.streams or request.started_s is not None for request in self._booked.values()):
            return True
        unstreamed = any(request.streams is False for request in self._booked.values())
        return not (unstreamed or (self._lately_ended and self._lately_ended[-1].streams is False))

    def _spell(self, slices: Sequence[Slice]) -> Sequence[Slice]:
        busy_from_s = min((request.began_s for request in self._booked.values()), default=slices[-1].start_s)
        idle = [at for at, each in enumerate(slices) if each.end_s < busy_from_s and _is_idle(each.work)]
        return slices[idle[-1] + 1 :] if idle else slices

    def _spell_start_s(self, first: Slice) -> float:
        requests = (
            *self._booked.values(),
            *(each for each in self._lately_ended if (each.ended_s or 0) > first.start_s),
        )
        began_s = (each.first_token_s or each.began_s if each.joined_late else each.began_s for each in requests)
        return max(min(began_s, default=first.start_s), first.start_s)

    def _spell_end_s(self, now_s: float) -> float:
        """The time since the last token belongs to the next, unless it is overdue."""
        streams = [each for each in self._booked.values() if each.last_token_s and each.decode_tokens_per_s]
        if not streams:
            return now_s
        lags_s = [min(now_s - (each.last_token_s or 0.0), 1 / (each.decode_tokens_per_s or 1.0)) for each in streams]
        return now_s - max(sum(lags_s) / len(lags_s), 0.0)


def _due(request: Request, seconds: float) -> int:
    return max(round((request.decode_tokens_per_s or 0.0) * seconds), 1)


def _is_idle(work: Work) -> bool:
    return not work.tokens and work.prefill_busy_s + work.decode_busy_s < _IDLE_S
