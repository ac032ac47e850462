"""The connections of one port, cut into requests and their replies."""

from collections.abc import Callable, Iterable, Iterator

from phasetop.collectors.sockets.exchange import SLOW_S, Client, Exchange, Habits
from phasetop.collectors.sockets.kernel import Ends, Sample
from phasetop.collectors.sockets.train import MOST_HEADER_BYTES, Burst, Train

_LEAST_REQUEST_BYTES = 35  # less is TLS saying goodbye, or HTTP/2 opening its window
_CLOSING_SEGMENTS = 3
_UPLOAD_PAUSE_S = 2.0
_FRESH_S = 1.0
_LAST_COUNTERS_S = 0.4  # how long they may take to follow a connection that has left the kernel's table
_UNREAD_CLOSING_BYTES = 60  # a client may well leave before [DONE] and HTTP's last chunk


class Connection:
    def __init__(self, first: Sample, habits: Habits, time_s: float, is_new: bool) -> None:
        """`is_new` says that it was opened since the last look, so that all that it has carried is news."""
        self.client = Client(first.ends.peer)
        self.exchange: Exchange | None = None
        self.seen_s = time_s
        self._habits = habits
        # The kernel dates things by their age. Counted from this moment, its dates do not depend on when we look.
        self._received_s = time_s - first.since_received_s
        self.sample = first._replace(segments_in=0, bytes_in=0, segments_out=0, bytes_out=0) if is_new else first
        if not is_new and first.segments_in:
            self.exchange = self._found_under_way(first, time_s)

    @property
    def may_generate(self) -> bool:
        exchange = self.exchange
        if exchange is None or exchange.train is not None:
            return exchange is not None
        return exchange.has_body and (exchange.sent_s is None or self.seen_s - exchange.sent_s < _FRESH_S)

    def update(self, sample: Sample, time_s: float) -> Iterator[Exchange]:
        """Takes new counters, and gives the exchange that a new request has ended."""
        before, after_s = self.sample, self.seen_s
        self.sample, self.seen_s = sample, time_s
        has_input, last_input_s = sample.segments_in > before.segments_in, self._received_s
        if has_input:
            self._received_s = time_s - sample.since_received_s
        burst = None
        if sample.bytes_out > before.bytes_out:
            segments = max(sample.segments_out - before.segments_out, 0)
            sent_s = self._received_s + sample.since_received_s - sample.since_sent_s if segments else time_s
            burst = Burst(min(after_s, sent_s), sent_s, segments, sample.bytes_out - before.bytes_out)
        if has_input:
            last = self.exchange
            burst = self._take_input(sample, before, burst, self._received_s - last_input_s < _UPLOAD_PAUSE_S)
            if last is not None and last is not self.exchange:
                last.end(last.sent_s or self._received_s)
                yield last
        if burst is not None and not sample.client_closed:
            self._replying(sample).add(burst)
        elif burst is not None and self.exchange is not None:
            self.exchange.add(burst)

    def close(self, closed_first: Callable[[Ends], bool]) -> Exchange | None:
        exchange, self.exchange = self.exchange, None
        if exchange is None:
            return None
        unread = self.sample.gone and self.sample.bytes_unacknowledged > _UNREAD_CLOSING_BYTES
        cut_short = (
            exchange.train.looks_cut_short if exchange.train else exchange.is_awaiting_tokens(self.seen_s, False)
        )
        if cut_short and exchange.train is None:
            cut_short = not exchange.looks_over()
        exchange.abandoned = unread or (cut_short and (self.sample.client_closed or not closed_first(self.sample.ends)))
        never_ended = exchange.train is None and (cut_short or exchange.abandoned)
        exchange.end(self.seen_s if never_ended or exchange.sent_s is None else exchange.sent_s)
        return exchange

    def _take_input(self, sample: Sample, before: Sample, burst: Burst | None, follows_closely: bool) -> Burst | None:
        """Begins or extends a request. Returns the part of `burst` that answers the request now under way."""
        size, last = sample.bytes_in - before.bytes_in, self.exchange
        answered = burst is not None and sample.since_sent_s > sample.since_received_s
        if last is not None and last.sent_s is None and not answered and follows_closely:  # more of a long request
            current = last
        elif size < _LEAST_REQUEST_BYTES:
            return burst
        else:
            current = self.exchange = Exchange(self._received_s, self.client, self._habits, sample.segment_limit)
            if burst is not None and answered:
                # After a stream that is over, these bytes answered a short request in between.
                if last is not None and not (last.train and last.looks_over()):
                    last.add(burst)
                burst = None
            elif burst is not None and last is not None and last.train is not None and not last.looks_over():
                current.unsorted, burst = self._finish_stream(last, last.train, burst), None
        current.request_bytes = (current.request_bytes or 0) + size
        current.request_segments += sample.segments_in - before.segments_in
        return burst

    def _finish_stream(self, last: Exchange, train: Train, burst: Burst) -> Burst:
        """Gives a stream its share of the burst within which the next request came. Returns what is left over."""
        due = round((self._received_s - train.last_token_s) / train.gap_s)
        tokens = max(min(due, burst.segments - _CLOSING_SEGMENTS), 0)
        sent_s = self._received_s if tokens == due else train.last_token_s + tokens * train.gap_s
        # The closing pieces stand as one small segment.
        last.add(Burst(burst.after_s, sent_s, tokens + 1, round(tokens * train.chunk_size) + 1))
        return burst._replace(segments=max(burst.segments - tokens - _CLOSING_SEGMENTS, 0))

    def _replying(self, sample: Sample) -> Exchange:
        if self.exchange is None:  # a reply that was taken to be over goes on
            self.exchange = Exchange(self._received_s, self.client, self._habits, sample.segment_limit)
            self.exchange.joined_late = True
            self.exchange.request_bytes = 0
        return self.exchange

    def _found_under_way(self, sample: Sample, time_s: float) -> Exchange | None:
        """The request that a connection held when phasetop first looked, if it is still without a token."""
        exchange = Exchange(self._received_s, self.client, self._habits, sample.segment_limit)
        is_first_request = sample.bytes_out <= MOST_HEADER_BYTES and sample.segments_out <= 1
        if is_first_request:
            exchange.request_bytes, exchange.request_segments = sample.bytes_in, sample.segments_in
            if sample.bytes_out:
                exchange.add(Burst(self._received_s, time_s - sample.since_sent_s, 1, sample.bytes_out))
        return exchange if is_first_request or sample.since_sent_s > sample.since_received_s else None


class Port:
    def __init__(self, time_s: float, habits: Habits | None = None) -> None:
        self.watched_from_s = self._looked_s = time_s
        self.habits = habits or Habits()
        self.connections: dict[int, Connection] = {}  # by cookie
        self._has_looked = False

    def update(self, samples: Iterable[Sample], time_s: float, closed_first: Callable[[Ends], bool]) -> list[Exchange]:
        """Takes one look's samples, and returns the exchanges that have ended."""
        ended: list[Exchange] = []
        for sample in samples:
            connection = self.connections.get(sample.cookie)
            if connection is None:
                if sample.gone:  # it came and went between two looks
                    continue
                connection = self.connections[sample.cookie] = Connection(sample, self.habits, time_s, self._has_looked)
                connection.seen_s = self._looked_s
            before = connection.sample
            if sample.bytes_out != before.bytes_out or sample.bytes_in != before.bytes_in or sample.gone:
                ended += connection.update(sample, time_s)
            connection.seen_s = time_s
        self._has_looked, self._looked_s = True, time_s
        return ended + self._closed(time_s, closed_first)

    def quiet(self, time_s: float, is_last_look: bool = False) -> list[Exchange]:
        """Ends and returns the exchanges whose replies are over on connections that stay open."""
        open_ones = [(each, each.exchange) for each in self.connections.values() if each.exchange is not None]
        others_wait = any(exchange.sent_s is None and time_s - exchange.began_s > SLOW_S for _, exchange in open_ones)
        ended = []
        for connection, exchange in open_ones:
            if exchange.has_gone_quiet(time_s, others_wait) or (is_last_look and exchange.looks_over()):
                exchange.end(exchange.sent_s or time_s)
                connection.exchange = None
                ended.append(exchange)
        return ended

    def under_way(self) -> list[Exchange]:
        return [each.exchange for each in self.connections.values() if each.exchange is not None]

    def _closed(self, time_s: float, closed_first: Callable[[Ends], bool]) -> list[Exchange]:
        ended = []
        for cookie, connection in list(self.connections.items()):
            sample = connection.sample
            is_gone = sample.gone or time_s - connection.seen_s > _LAST_COUNTERS_S
            if is_gone:
                del self.connections[cookie]
            if (is_gone or sample.client_closed) and (exchange := connection.close(closed_first)):
                ended.append(exchange)
        return ended
