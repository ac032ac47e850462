"""The request readings of one target, reduced to a view of its requests and the figures that they give."""

from collections import deque
from collections.abc import Mapping

from msgspec import Struct, field

from phasetop.collectors.readings.engine import Quirks
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Request, RequestReading, Source
from phasetop.monitor.requests.books import Books
from phasetop.monitor.requests.chunks import TokensPerChunk
from phasetop.monitor.requests.queue import QueueJudge
from phasetop.monitor.requests.starts import SlotStarts
from phasetop.monitor.requests.work import Work, ratio
from phasetop.monitor.snapshot.requests import RequestsView
from phasetop.monitor.snapshot.server import Figures, Snapshot

_RECENT = 500
_PROXY_ONLY = "Only requests through the proxy are seen."
# A figure is exact while none of these fields of a request has been an estimate.
_RESTS_ON = {
    "decode_tokens_per_s": {"output_tokens"},
    "itl_mean_s": {"output_tokens", "decode_tokens_per_s"},
    "ttft_mean_s": {"ttft_s"},
    "prefill_tokens_per_s": {"prompt_tokens", "cached_tokens"},
    "cache_hit_rate": {"prompt_tokens", "cached_tokens"},
}


class RequestFigures(Struct, frozen=True):
    """What the requests say at one tick."""

    view: RequestsView = field(default_factory=RequestsView)
    now: Figures | None = None  # None while no source sees requests
    total: Figures | None = None
    waiting: int | None = None
    shows_queue: bool = False
    exact: frozenset[str] = frozenset()  # figures, by JSON name
    # For the charts: the values at this tick, and anew at the ticks before it whose work has only now been reported.
    points: Mapping[float, Mapping[str, float | None]] = field(default_factory=dict)


class RequestHistory:
    def __init__(self, window_s: float) -> None:
        self.tokens_per_chunk = TokensPerChunk()
        self._books = Books(window_s)
        self._queue = QueueJudge()
        self._starts = SlotStarts()
        self._readings: dict[Source, RequestReading] = {}  # since the last tick
        self._finished: list[Request] = []
        self._recent: deque[Request] = deque(maxlen=_RECENT)
        self._problems: dict[Source, str | None] = {}
        self._ticked_s: float | None = None
        self._rough: set[str] = set()  # the fields that some request gave as an estimate
        self.latest = RequestFigures()

    def add(self, reading: RequestReading) -> None:
        self._problems[reading.source] = reading.problem
        self._finished += reading.finished
        if reading.problem is None:
            self._readings[reading.source] = reading

    def tick(self, engine: Snapshot, quirks: Quirks) -> None:
        """`engine` holds what the server itself says at this tick."""
        if not self._problems:
            return
        readings, self._readings = self._readings, {}
        seen = sorted((each for reading in readings.values() for each in reading.in_flight), key=lambda r: r.began_s)
        self.tokens_per_chunk.compare(seen, engine.running, engine.total.generated_tokens)
        in_flight = self.tokens_per_chunk.scaled(seen)
        finished = self.tokens_per_chunk.scaled(sorted(self._finished, key=lambda each: each.ended_s or 0.0))
        self._finished = []
        shows_queue, partial = any(reading.shows_queue for reading in readings.values()), _partial(readings)
        if quirks.waits_only_for_slots and not (shows_queue or partial) and (slots := _slots(engine)):
            self._starts.note((*in_flight, *finished), self._recent, slots)
        in_flight, finished = self._starts.filled_in(in_flight), self._starts.filled_in(finished)
        self._recent += finished
        view = RequestsView(
            sources=tuple(sorted(readings)),
            problem=None if readings else next(filter(None, self._problems.values()), None),
            partial=partial,
            proxy_url=readings["proxy"].listens_at if "proxy" in readings else None,
            in_flight=in_flight,
            finished=finished,
            recent=tuple(self._recent) if finished else self.latest.view.recent,
        )
        if not readings:
            self._ticked_s = None
            self.latest = RequestFigures(view, total=self.latest.total, exact=self.latest.exact)
            return
        self.latest = self._figures(view, engine, shows_queue)

    def _figures(self, view: RequestsView, engine: Snapshot, shows_queue: bool) -> RequestFigures:
        now_s, info = engine.time_s, engine.info
        span, self._ticked_s = (now_s if self._ticked_s is None else self._ticked_s, now_s), now_s
        model = info.model if info and info.other_models else None
        self._books.tick(span, view.in_flight, view.finished, shows_queue, model)
        self._queue.note(view.in_flight, view.finished)
        self._rough.update(*(request.estimated for request in view.finished))
        rough = self._rough.union(*(request.estimated for request in view.in_flight))
        if "sockets" in view.sources and "proxy" not in view.sources:
            rough |= {"output_tokens", "ttft_s"}
        now, total = self._books.window(now_s), self._books.total()
        if "proxy" not in self._problems:  # to the sockets, a failure is one more short reply
            now, total = replace(now, failed_requests=None), replace(total, failed_requests=None)
        return RequestFigures(
            view,
            now,
            total,
            self._queue.waiting(view.in_flight, now_s, shows_queue, _slots(engine)),
            shows_queue,
            frozenset(name for name, parts in _RESTS_ON.items() if not parts & rough),
            {each.end_s: _point(each.work) for each in self._books.revised},
        )


def _slots(engine: Snapshot) -> int | None:
    return engine.info.launch.slots if engine.info and not engine.info.other_models else None


def _partial(readings: Mapping[Source, RequestReading]) -> str | None:
    if "sockets" in readings:
        return readings["sockets"].partial
    return _PROXY_ONLY if readings else None


def _point(work: Work) -> dict[str, float | None]:
    """By the names of the figures that the charts draw."""
    return {
        "decode_tokens_per_s": ratio(work.tokens, work.span_s),
        "prefill_tokens_per_s": ratio(work.prompt_tokens_computed, work.span_s),
        "ttft_mean_s": ratio(sum(work.ttft.single), len(work.ttft.single)),
        "itl_mean_s": ratio(work.gaps_s, work.gaps),
        "steps_per_s": ratio(work.steps, work.span_s),
    }
