"""A streamed reply as a train of small segments, one for each token, and where in the reply that train begins."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

AT_ONCE_S = 0.15  # what a server sends this soon, it sends before any work
MOST_HEADER_BYTES = 280
_USUAL_HEADER_BYTES = 150
_MOST_CLOSING_SEGMENTS = 4  # the reason for stopping, the counts, [DONE], and HTTP's last chunk
_PING_SHARE = 0.4  # of a chunk's size
_MERGED_CHUNKS = 1.7  # a mean segment this many times a chunk's size holds several
_LONG_GAPS = 2.5  # a silence of this many usual gaps is no part of the train
_KERNEL_TICK_S = 0.01  # at its coarsest
_FIRST_GAPS = 7
_SAME_WRITE_S = 0.012  # the closing pieces of a reply come closer together than this


class Burst(NamedTuple):
    """What a connection sent between two looks at it."""

    after_s: float  # the first of those looks
    sent_s: float  # when its last segment left
    segments: int
    size: int  # in bytes

    @property
    def segment_size(self) -> float:
        return self.size / max(self.segments, 1)

    def joined(self, later: "Burst") -> "Burst":
        return Burst(self.after_s, later.sent_s, self.segments + later.segments, self.size + later.size)


class Pace(NamedTuple):
    chunk_size: float  # of one token's segment, in bytes
    gap_s: float

    def chunks_in(self, burst: Burst) -> int:
        """Segments, unless the kernel has merged them, as it does for a slow reader or under Nagle's rule."""
        merged = not burst.segments or burst.segment_size > _MERGED_CHUNKS * self.chunk_size
        return round(burst.size / self.chunk_size) if merged else burst.segments


def pace_of(bursts: Sequence[Burst]) -> Pace:
    """From two or more bursts in a row. A stall or an odd chunk among them does not spoil it."""
    size = statistics.median_low(burst.segment_size for burst in bursts)
    gaps = ((later.sent_s - earlier.sent_s) / max(later.segments, 1) for earlier, later in pairwise(bursts))
    return Pace(size, max(statistics.median_low(gaps), 1e-4))


def first_token_burst(
    bursts: Sequence[Burst], began_s: float, pace: Pace, early_events: bool, has_headers: bool
) -> int:
    """The index of the burst that holds the first token. Those before it are headers, a role chunk or pings.

    `early_events` is whether this server may send events that look like a token before it has one.
    """
    for index, (burst, following) in enumerate(pairwise(bursts)):
        is_ping = burst.segment_size < _PING_SHARE * pace.chunk_size
        is_headers = has_headers and index == 0 and burst.size < min(pace.chunk_size + 60, MOST_HEADER_BYTES)
        is_event = early_events and _is_early_event(burst, following, began_s, pace, with_headers=index == 0)
        if not (is_ping or is_headers or is_event or _came_too_soon(burst, following, began_s, pace)):
            return index
    return len(bursts) - 1


def silence_between(burst: Burst, following: Burst, pace: Pace) -> float:
    return following.sent_s - (following.segments - 1) * pace.gap_s - burst.sent_s


def is_long(silence_s: float, pace: Pace) -> bool:
    return silence_s > _LONG_GAPS * pace.gap_s + 2 * _KERNEL_TICK_S


def _came_too_soon(burst: Burst, following: Burst, began_s: float, pace: Pace) -> bool:
    """No token is made in less than a step. Such bytes may be the reply to a short request just before this one."""
    waited_s = burst.sent_s - began_s
    if waited_s < 0.7 * pace.gap_s:
        return True
    return waited_s <= _KERNEL_TICK_S and is_long(silence_between(burst, following, pace), pace)


def _is_early_event(burst: Burst, following: Burst, began_s: float, pace: Pace, with_headers: bool) -> bool:
    """A role chunk that comes with the first token, as vLLM sends it, is two events, whatever silence follows."""
    waited_s = burst.sent_s - began_s
    holds_one_event = (
        burst.size <= (MOST_HEADER_BYTES if with_headers else 0.4 * pace.chunk_size) + 1.25 * pace.chunk_size
    )
    came_at_once = waited_s < AT_ONCE_S and burst.segments <= 4
    return (holds_one_event or came_at_once) and is_long(silence_between(burst, following, pace), pace)


class Train:
    """Counts the tokens of a reply, from the burst that holds its first."""

    def __init__(self, first: Burst, pace: Pace, began_s: float, has_headers: bool, unsorted: Burst | None) -> None:
        """`unsorted` came just before `first`, mixed with the end of the last reply on the connection."""
        self._pace = pace
        self._earliest_s, self._first_sent_s = max(first.after_s, began_s), first.sent_s
        by_size = (first.size - _USUAL_HEADER_BYTES * has_headers) / pace.chunk_size + 0.4
        by_time = (first.sent_s - self._earliest_s) / pace.gap_s + 1
        self._chunks = max(math.floor(min(pace.chunks_in(first), by_size, by_time)), 1)
        had_begun = unsorted and not is_long(silence_between(unsorted, first, pace), pace)
        if unsorted and had_begun and unsorted.segments and unsorted.sent_s - began_s >= pace.gap_s:
            self._chunks += min(unsorted.segments, math.floor((unsorted.sent_s - began_s) / pace.gap_s))
            self._earliest_s = began_s
        self._first_chunks, self._first_gaps_s = self._chunks, [pace.gap_s]
        self.worst_gap_s = 0.0
        self._counted_s = first.sent_s
        self._measured_chunks = 1  # behind the pace's chunk size
        self._bunches = False  # several segments come from one step, as under speculation
        self._merges = False  # a segment holds several chunks
        # The latest burst is counted apart, since it may hold the closing pieces, which are no tokens.
        self._latest: Burst | None = None

    @property
    def gap_s(self) -> float:
        return self._pace.gap_s

    @property
    def chunk_size(self) -> float:
        return self._pace.chunk_size

    @property
    def first_token_s(self) -> float:
        """The kernel dates only a burst's last segment, so the first is dated back at the pace that followed."""
        back_s = (self._first_chunks - 1) * statistics.median(self._first_gaps_s)
        return max(self._first_sent_s - back_s, min(self._earliest_s, self._first_sent_s))

    @property
    def last_token_s(self) -> float:
        return self._latest.sent_s if self._latest else self._counted_s

    @property
    def chunks(self) -> int:
        latest = self._latest
        if latest is None:
            return self._chunks
        sent = self._pace.chunks_in(latest)
        if self.looks_complete:
            most = sent if self._merges else max(min(sent, latest.segments) - 1, 1)
            sent = min(max(self._due(latest), latest.segments - _MOST_CLOSING_SEGMENTS, 1), most)
        return self._chunks + sent

    @property
    def looks_complete(self) -> bool:
        """Its latest burst is not all tokens: a reply closes with pieces of other sizes, sent in a rush."""
        latest = self._latest
        if latest is None:
            return False
        rushed = latest.segments >= 1.2 * self._due(latest) + 1.5 and not self._bunches
        return rushed or self._misfit(latest) > 1

    @property
    def looks_cut_short(self) -> bool:
        """Its latest burst is plainly tokens and nothing else."""
        return self._latest is not None and not self.looks_complete and self._misfit(self._latest) < 0.7

    def add(self, burst: Burst) -> None:
        latest = self._latest
        if latest is not None and burst.sent_s - latest.sent_s < _SAME_WRITE_S and burst.segments:
            self._latest = latest.joined(burst)
            return
        if latest is not None:
            self._count(latest)
        self._latest = burst
        gap_s = burst.sent_s - self._counted_s - (self._pace.chunks_in(burst) - 1) * self.gap_s
        self.worst_gap_s = max(self.worst_gap_s, gap_s, self.gap_s)

    def _count(self, burst: Burst) -> None:
        chunks, size = self._pace.chunks_in(burst), self.chunk_size
        self._bunches |= burst.segments >= 1.5 * self._due(burst) + 1.5
        self._merges |= chunks > burst.segments
        if chunks == burst.segments and abs(burst.segment_size - size) < 0.3 * size:
            self._measured_chunks = min(self._measured_chunks + chunks, max(20 * chunks, 50))
            size += (burst.segment_size - size) * chunks / self._measured_chunks
        gap_s = (burst.sent_s - self._counted_s) / max(chunks, 1)
        if len(self._first_gaps_s) < _FIRST_GAPS:
            self._first_gaps_s.append(gap_s)
        # A stall moves the usual gap only a little.
        self._pace = Pace(size, max(0.7 * self.gap_s + 0.3 * min(gap_s, 2 * self.gap_s), 1e-4))
        self._chunks += chunks
        self._counted_s = burst.sent_s

    def _due(self, burst: Burst) -> int:
        """The tokens that the time since the burst before would hold, at the usual pace."""
        return round((burst.sent_s - self._counted_s) / self.gap_s)

    def _misfit(self, burst: Burst) -> float:
        """How far its size is from that of as many tokens. Above 1, their differing lengths do not explain it."""
        if not burst.segments:  # it waits in the kernel for a slow reader
            return 0.0
        return abs(burst.size - burst.segments * self.chunk_size) / (14 + 4 * math.sqrt(burst.segments))
