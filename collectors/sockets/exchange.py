"""One request and its reply on a connection, and whether it is a generation."""

from collections import deque

from msgspec import Struct, field

from phasetop.collectors.sockets.train import (
    AT_ONCE_S,
    MOST_HEADER_BYTES,
    Burst,
    Pace,
    Train,
    first_token_burst,
    is_long,
    pace_of,
    silence_between,
)

SLOW_S = 0.25  # scrapes, health checks and model lists are answered sooner
_LEAST_POST_BYTES = 190  # a script's GET is smaller
_PING_BYTES, _LONGEST_PING_BYTES, _PING_SILENCE_S = 44, 64, 0.9
_BULK_SEGMENT_BYTES = 4096
_MOST_OPENING_BYTES = 1000  # headers, a role chunk and a first token
_MOST_OPENING_BURSTS = 12
_LEAST_WHOLE_REPLY_BYTES, _REPLY_FRAME_BYTES, _TOKEN_BYTES = 300, 2500, 6
_ASSUMED_TOKENS_PER_S = 100.0
_SIZE_JITTER = 8  # between two replies' headers, in bytes
_PATIENCE_S, _PATIENCE_IN_A_STALL_S = 20.0, 600.0


class Habits(Struct):
    """What has been learned of one port's server and its clients."""

    early_events: bool = True  # it may send what looks like a token before it has one, such as a role chunk
    has_seen_opening: bool = False  # of a stream
    headers_mark_start: bool = False  # it sends its headers when a request leaves the queue
    fastest_tokens_per_s: float = 0.0
    pace: Pace | None = None  # of its latest stream
    early_sizes: deque[int] = field(default_factory=lambda: deque(maxlen=8))  # of what it sent before a first token
    # A poller sends the same bytes each time, so its request is known by its size even when the answer is slow.
    poll_sizes: deque[int] = field(default_factory=lambda: deque(maxlen=32))


class Client(Struct):
    """The other end of a connection."""

    name: str  # its address, until its program is found
    inode: int | None = None  # of its socket, while its program is still to be found
    is_looked_up: bool = False
    was_sought: bool = False  # its program
    is_phasetop: bool = False


class Exchange:
    def __init__(self, began_s: float, client: Client, habits: Habits, segment_limit: int) -> None:
        self.began_s, self.client, self._habits = began_s, client, habits
        self._bulk_bytes = min(_BULK_SEGMENT_BYTES, 0.95 * segment_limit)
        self.id: int | None = None  # given when it is first reported
        self.request_bytes: int | None = None  # unknown if it came before phasetop did
        self.request_segments = 0
        self.joined_late = False
        self.unsorted: Burst | None = None  # what of its reply came mixed with the end of the last reply
        self._headers_s: float | None = None  # if they came alone
        self.sent_s: float | None = None  # of the last bytes of its reply
        self.ended_s: float | None = None
        self.abandoned = False
        self.train: Train | None = None
        self.reply_bytes = 0
        self._pinged = False
        self._is_other = False  # plainly no generation, such as a download
        self._opening: list[Burst] = []  # its bursts, until they show a train

    @property
    def has_body(self) -> bool:
        """It may be a POST. Most clients send the body apart from the headers."""
        if self.request_bytes is None:
            return True
        if self.request_bytes in self._habits.poll_sizes:
            return False
        return self.request_segments > 1 or self.request_bytes >= _LEAST_POST_BYTES

    @property
    def left_queue_s(self) -> float | None:
        """Some servers send their headers, and then pings, when they begin on a request."""
        return self._headers_s if self._habits.headers_mark_start or self._pinged else None

    def add(self, burst: Burst) -> None:
        silence_s = burst.sent_s - (self.sent_s or self.began_s)
        is_ping = self.sent_s is not None and _is_ping(burst, silence_s)
        self.reply_bytes += burst.size
        if self.train is not None:
            if not (is_ping and silence_s > _PING_SILENCE_S):  # a ping follows a silence; a closing piece does not
                self.train.add(burst)
                self.sent_s = burst.sent_s
            return
        self.sent_s = burst.sent_s
        self._pinged |= is_ping and silence_s > AT_ONCE_S
        if is_ping or self._is_other:
            return
        if not self._opening and self.unsorted is None and burst.size <= MOST_HEADER_BYTES:
            self._headers_s = burst.sent_s
        self._opening.append(burst)
        # The first burst holds the headers, so it says nothing of the pace.
        witnesses = self._opening[1:][-3:]
        if len(witnesses) == 3 or (len(witnesses) == 2 and min(each.segments for each in witnesses) >= 3):
            self._start_train(pace_of(witnesses))

    def is_awaiting_tokens(self, now_s: float, server_is_busy: bool) -> bool:
        """It looks like a generation that has no token yet. So does an embedding, until its reply comes."""
        if self.train is not None or self._is_other or now_s - self.began_s < SLOW_S or not self.has_body:
            return False
        if not self._opening or self._pinged or self._opens_as_streams_do():
            return True
        if self.reply_bytes > _MOST_OPENING_BYTES and len(self._opening) == 1:
            return self._opening[0].segments > 4 and now_s - self._opening[0].sent_s < 1.0
        if self._was_slow():
            return self.reply_bytes <= MOST_HEADER_BYTES or now_s - self._opening[-1].sent_s < 1.0
        # Early headers and a short whole reply look the same. Only the server's work tells them apart.
        return len(self._opening) > 1 or (server_is_busy and not self._habits.has_seen_opening)

    def has_gone_quiet(self, now_s: float, others_wait: bool) -> bool:
        """Its reply is over, though the connection stays open. Another request's prefill can stall it for long."""
        if self.sent_s is None:
            return False
        silence_s = now_s - self.sent_s
        if self.train is not None and self.train.looks_complete:
            return silence_s > max(0.2, 3 * self.train.gap_s)
        if self.train is None and (self._pinged or self._holds_only_early_bytes()):
            return silence_s > _PATIENCE_IN_A_STALL_S
        if self.train is None and self._is_plainly_whole():
            return silence_s > 1.0
        return silence_s > (_PATIENCE_IN_A_STALL_S if others_wait else _PATIENCE_S)

    def looks_over(self) -> bool:
        if self.train is not None:
            return self.train.looks_complete
        return self._was_slow() and self.reply_bytes > MOST_HEADER_BYTES and not self._opens_as_streams_do()

    def end(self, ended_s: float) -> None:
        self.ended_s = max(ended_s, self.began_s)
        if self.train is None and not self._is_other and self._was_slow(ended_s):
            self._start_short_train()
        if self.train is not None:
            self._habits.fastest_tokens_per_s = max(self._habits.fastest_tokens_per_s, 1 / self.train.gap_s)
        elif self.request_bytes and self.has_body and (self._was_answered_at_once() or self._was_scrape()):
            self._habits.poll_sizes.append(self.request_bytes)

    def was_generation(self) -> bool:
        """For one that has ended. A reply that did not stream counts if it is no longer than its time could make."""
        assert self.ended_s is not None
        duration_s = self.ended_s - self.began_s
        if self.train is not None:
            return True
        if self._is_other or not self.has_body or duration_s < 2 * SLOW_S or self.joined_late:
            return False
        tokens_per_s = 1.5 * self._habits.fastest_tokens_per_s or _ASSUMED_TOKENS_PER_S
        most_bytes = _REPLY_FRAME_BYTES + _TOKEN_BYTES * tokens_per_s * duration_s
        return self.abandoned or _LEAST_WHOLE_REPLY_BYTES <= self.reply_bytes <= most_bytes

    def _was_slow(self, answered_s: float | None = None) -> bool:
        answered_s = answered_s or (self._opening[0].sent_s if self._opening else self.began_s)
        return answered_s - self.began_s >= SLOW_S

    def _was_answered_at_once(self) -> bool:
        return self.sent_s is not None and not (self._was_slow(self.sent_s) or self._opens_as_streams_do())

    def _was_scrape(self) -> bool:
        return self.request_segments == 1 and self.reply_bytes > _REPLY_FRAME_BYTES and not self.was_generation()

    def _opens_as_streams_do(self) -> bool:
        size = sum(burst.size for burst in self._opening)
        return any(abs(size - known) <= _SIZE_JITTER for known in self._habits.early_sizes)

    def _holds_only_early_bytes(self) -> bool:
        if self._opens_as_streams_do():
            return True
        return self.has_body and self.reply_bytes <= (MOST_HEADER_BYTES if self._was_slow() else _MOST_OPENING_BYTES)

    def _is_plainly_whole(self) -> bool:
        return self._is_other or (self.reply_bytes > _MOST_OPENING_BYTES and self._was_slow())

    def _start_train(self, pace: Pace) -> None:
        bursts, habits = self._opening, self._habits
        if pace.chunk_size > self._bulk_bytes:
            self._is_other = len(bursts) >= _MOST_OPENING_BURSTS or pace.chunk_size > 2 * self._bulk_bytes
            return
        if pace.gap_s > _PING_SILENCE_S and self.request_bytes and self.request_bytes < _LEAST_POST_BYTES:
            self._is_other = True  # a feed of events
            return
        all_tokens = abs(bursts[0].segment_size - pace.chunk_size) < 0.08 * pace.chunk_size
        has_headers = not (self.joined_late or (self.unsorted is not None and all_tokens))
        first = first_token_burst(bursts, self.began_s, pace, habits.early_events and has_headers, has_headers)
        unsorted = None if first else self.unsorted
        self.train = Train(bursts[first], pace, self.began_s, has_headers and not first, unsorted)
        for burst in bursts[first + 1 :]:
            self.train.add(burst)
        if has_headers:
            self._learn(first, pace)
        if self.request_bytes and self.request_bytes in habits.poll_sizes:
            habits.poll_sizes.remove(self.request_bytes)
        habits.pace, self._opening = pace, []

    def _start_short_train(self) -> None:
        """For a stream that was over in one or two looks, so that it never showed a pace of its own."""
        bursts, pace = self._opening, self._habits.pace
        segments, size = sum(burst.segments for burst in bursts), sum(burst.size for burst in bursts)
        if segments < 5 or size / segments > min(self._bulk_bytes, 1000):
            return
        if pace is None:
            pace = Pace(size / segments, max(bursts[-1].sent_s - bursts[-1].after_s, 1e-3) / segments)
        self._start_train(pace)

    def _learn(self, first: int, pace: Pace) -> None:
        bursts, habits = self._opening, self._habits
        habits.has_seen_opening = True
        if first and (size := sum(burst.size for burst in bursts[:first])) not in habits.early_sizes:
            habits.early_sizes.append(size)
        if first and self._was_slow() and bursts[0].size <= MOST_HEADER_BYTES:
            habits.headers_mark_start = True
        if not first:
            self._headers_s = None
        if not first and len(bursts) > 1 and is_long(bursts[0].sent_s - self.began_s, pace) and self._was_slow():
            habits.early_events &= is_long(silence_between(bursts[0], bursts[1], pace), pace)


def _is_ping(burst: Burst, silence_s: float) -> bool:
    if not burst.segments:
        return False
    most_bytes = _LONGEST_PING_BYTES if burst.segments == 1 and silence_s > _PING_SILENCE_S else _PING_BYTES
    return burst.segment_size <= most_bytes
