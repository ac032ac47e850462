"""One server's requests, from the samples of its port and its runners' ports. It reads no clock and no socket."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec import Struct, field

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import TIMED_BY_SOCKETS, Request
from phasetop.collectors.sockets.exchange import SLOW_S, Exchange, Habits
from phasetop.collectors.sockets.kernel import Ends, Sample
from phasetop.collectors.sockets.pairing import pair, work_of
from phasetop.collectors.sockets.port import Port
from phasetop.collectors.sockets.train import Train

_MOST_UNREAD = 20_000  # ended requests that wait for the next reading
_UNCLAIMED_S = 30.0  # how long a runner's ended exchange waits for the request that it served


class Layout(Struct, frozen=True):
    """Where a server takes requests, and where it runs them."""

    port: int
    model: str | None = None
    runners: Mapping[int, str | None] = field(default_factory=dict)  # each one's model, by its port
    has_model: bool = True  # with none loaded, a stream is a download's progress


class Tracker:
    def __init__(self, layout: Layout, time_s: float, ids: Iterator[int]) -> None:
        self.public = Port(time_s)
        self._ids = ids
        self._layout = layout
        self._runners: dict[int, Port] = {}
        self._runner_habits = Habits(early_events=False)
        self._models: dict[Port, str | None] = {}
        self._unclaimed: dict[Exchange, str | None] = {}  # with their models
        self._claimed: set[Exchange] = set()  # those still open on their connections
        self._finished: deque[Request] = deque(maxlen=_MOST_UNREAD)
        self._had_model_s = time_s
        self._is_manager = False
        self.follow(layout, time_s)

    @property
    def ports(self) -> list[int]:
        return [self._layout.port, *self._runners]

    @property
    def shows_queue(self) -> bool:
        return bool(self._runners) or not self._layout.has_model or self.public.habits.headers_mark_start

    def follow(self, layout: Layout, time_s: float) -> None:
        """Runners come and go with their models."""
        self._layout = layout
        for port in self._runners.keys() - layout.runners.keys():
            gone = self._runners.pop(port)
            self._unclaimed |= dict.fromkeys(set(gone.under_way()) - self._claimed, self._models.pop(gone))
        for port, model in layout.runners.items():
            if port not in self._runners:
                self._runners[port] = Port(time_s, self._runner_habits)
            self._models[self._runners[port]] = model
        if layout.runners:
            self._is_manager, self.public.habits.early_events = True, False
        if layout.has_model:
            self._had_model_s = time_s

    def update(self, samples: Iterable[Sample], time_s: float, closed_first: Callable[[Ends], bool]) -> None:
        by_port = defaultdict(list)
        for sample in samples:
            by_port[sample.ends.port].append(sample)
        for port, runner in self._runners.items():
            self._keep_unclaimed(runner, runner.update(by_port[port], time_s, closed_first))
        self._finish(self.public.update(by_port[self._layout.port], time_s, closed_first), time_s)

    def take(
        self, time_s: float, server_is_busy: bool, is_last: bool = False
    ) -> tuple[tuple[Request, ...], tuple[Request, ...]]:
        """The requests in flight, and those that have ended since the last call."""
        for runner in self._runners.values():
            self._keep_unclaimed(runner, runner.quiet(time_s, is_last))
        self._finish(self.public.quiet(time_s, is_last) + self._answered_whole(time_s), time_s)
        for work in [each for each in self._unclaimed if time_s - (each.sent_s or each.began_s) > _UNCLAIMED_S]:
            del self._unclaimed[work]
        in_flight = self._in_flight(time_s, server_is_busy)
        finished = tuple(self._finished)
        self._finished.clear()
        return in_flight, finished

    def _keep_unclaimed(self, runner: Port, ended: list[Exchange]) -> None:
        for work in ended:
            if work in self._claimed:
                self._claimed.remove(work)
            elif work.train is not None or work.abandoned:
                self._unclaimed[work] = self._models[runner]

    def _open_works(self) -> dict[Exchange, str | None]:
        """The runners' exchanges under way, with their models."""
        works = {work: self._models[runner] for runner in self._runners.values() for work in runner.under_way()}
        self._claimed &= works.keys()
        return {work: model for work, model in works.items() if work not in self._claimed}

    def _answered_whole(self, time_s: float) -> list[Exchange]:
        """Replies that did not stream. Alone they look like a first token; their runner shows that they are over."""
        ended = []
        for connection in self.public.connections.values() if self._unclaimed else ():
            request = connection.exchange
            if request is None or request.train is not None or request.sent_s is None:
                continue
            if time_s - request.sent_s > SLOW_S and request.looks_over() and work_of(request, self._unclaimed, time_s):
                request.end(request.sent_s)
                connection.exchange = None
                ended.append(request)
        return ended

    def _finish(self, ended: list[Exchange], time_s: float) -> None:
        works = self._open_works() | self._unclaimed if ended and self._is_manager else {}
        for request in ended:
            may_be_served = request.train is not None or (request.ended_s or time_s) - request.began_s >= SLOW_S / 2
            candidates = self._not_of_others(request, works, time_s) if request.abandoned else works
            work = work_of(request, candidates, time_s) if may_be_served else None
            model = self._own_model()
            if work is not None:
                model = works.pop(work)
                if work in self._unclaimed:
                    del self._unclaimed[work]
                else:
                    self._claimed.add(work)
            if not request.client.is_phasetop and (work is not None or self._stands_alone(request)):
                self._finished.append(self._record(request, work, model))

    def _not_of_others(self, abandoned: Exchange, works: Collection[Exchange], time_s: float) -> list[Exchange]:
        """A client may leave at any moment, so a runner's being at work then does not show that it worked for it."""
        if not works:
            return []
        others = [each for each in self.public.under_way() if _is_live(each, time_s, server_is_busy=False)]
        pairs = self._pairs([*others, abandoned], [work for work in works if work.ended_s is None], time_s, False)
        taken = {pairs.get(other) for other in others}
        return [work for work in works if work not in taken]

    def _pairs(
        self, requests: list[Exchange], works: Iterable[Exchange], time_s: float, server_is_busy: bool
    ) -> dict[Exchange, Exchange]:
        # A runner's request counts from its start: the one before it may have ended only a moment ago.
        live = [work for work in works if _is_live(work, time_s, server_is_busy) or (not work.sent_s and work.has_body)]
        return pair(sorted(requests, key=lambda request: request.began_s), live, one_queue=len(self._runners) < 2)

    def _stands_alone(self, request: Exchange) -> bool:
        """Whether an ended request for which no runner worked was a generation all the same."""
        if not request.was_generation():
            return False
        return not self._needs_runner(request) or (request.abandoned and request.train is None)

    def _needs_runner(self, request: Exchange) -> bool:
        """If it were a generation, a runner would have been seen to work for it."""
        if not self._layout.has_model and self._had_model_s < request.began_s:
            return True
        return bool(self._runners) and all(each.watched_from_s <= request.began_s for each in self._runners.values())

    def _in_flight(self, time_s: float, server_is_busy: bool) -> tuple[Request, ...]:
        requests = [each for each in self.public.under_way() if _is_live(each, time_s, server_is_busy)]
        requests.sort(key=lambda request: request.began_s)
        works = self._open_works()
        pairs = self._pairs(requests, works, time_s, server_is_busy)
        records = []
        for request in requests:
            work = pairs.get(request)
            if request.client.is_phasetop or (request.train and work is None and self._is_download(request)):
                continue
            records.append(self._record(request, work, works[work] if work else self._own_model()))
        return tuple(records)

    def _is_download(self, request: Exchange) -> bool:
        """For a stream for which no runner works. One that was a generation a moment ago has just ended."""
        return request.id is None and self._needs_runner(request)

    def _own_model(self) -> str | None:
        return None if self._is_manager else self._layout.model

    def _record(self, request: Exchange, work: Exchange | None, model: str | None) -> Request:
        if request.id is None:
            request.id = next(self._ids)
        if work is None:
            started_s = None if self._is_manager else request.left_queue_s
        else:
            started_s = max(work.left_queue_s or work.began_s, request.began_s)
        record = Request(
            request.id,
            "sockets",
            request.began_s,
            client=request.client.name,
            model=model,
            started_s=started_s,
            ended_s=request.ended_s,
            outcome="abandoned" if request.abandoned else None,
            request_bytes=request.request_bytes or None,
            estimated=TIMED_BY_SOCKETS,
            streams=False if request.ended_s and not request.abandoned else None,
        )
        # A manager may hold text back, as for a tool call. Its runner never does.
        timed = work if work and work.train and not (work.joined_late and request.train) else request
        return _with_stream(record, timed.train, timed.joined_late) if timed.train else record


def _with_stream(record: Request, train: Train, joined_late: bool) -> Request:
    return replace(
        record,
        first_token_s=max(train.first_token_s, record.began_s),
        last_token_s=train.last_token_s,
        ended_s=record.ended_s and max(record.ended_s, train.last_token_s),
        output_tokens=train.chunks,
        worst_gap_s=train.worst_gap_s or None,
        streams=True,
        joined_late=joined_late,
    )


def _is_live(exchange: Exchange, time_s: float, server_is_busy: bool) -> bool:
    return exchange.train is not None or exchange.is_awaiting_tokens(time_s, server_is_busy)
