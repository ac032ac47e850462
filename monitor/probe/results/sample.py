"""One finished probe request, reduced to times and counts. No text is kept."""

import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from phasetop.collectors.readings.stream import Arrival, ServerTimings, StreamReading
from phasetop.monitor.probe.results.sanity import Flaw, find_flaw

Role = Literal["warm_up", "floor", "calibration", "cold", "cached", "control", "stream"]
Content = Literal["prose", "code"]
Mark = tuple[float, float]  # a time, and the tokens delivered by then

LEAST_TIMED_TOKENS = 16
HIDDEN_REASONING = "the server reasons without streaming it"
AT_ONCE = "the reply came all at once: something buffers the stream"
_BACKLOG = 3  # a first chunk with so many times the usual text
_BURST_S = 0.002
_FASTEST_TOKEN_S = 0.0002  # no model decodes one stream this fast


class Tag(Struct, frozen=True):
    """A request's place in a test."""

    test: str
    role: Role
    group: int = 0  # the size, the number of streams or the round
    content: Content = "prose"


class Sample(Struct, frozen=True):
    tag: Tag
    sent_s: float
    ended_s: float
    marks: tuple[Mark, ...]  # one for each burst of chunks
    prompt_tokens: int
    prompt_counted: bool  # by the server, and not guessed from the characters
    cached_tokens: int | None
    output_tokens: int
    output_counted: bool  # by the server; otherwise chunks stand in for tokens
    chunks: int
    paced_tokens: int  # for planning only: with no count, a reply that hit its limit is taken to be that long
    first_answer_s: float | None  # after sending
    withheld: str | None  # why neither speed can be told from this request
    flaw: Flaw | None
    timings: ServerTimings

    @property
    def ttft_s(self) -> float:
        return self.marks[0][0] - self.sent_s

    @property
    def new_tokens(self) -> int:
        return self.prompt_tokens - (self.cached_tokens or 0)

    @property
    def decode_tokens_per_s(self) -> float | None:
        (first_s, first), (last_s, last) = self.marks[0], self.marks[-1]
        if self.withheld or last < LEAST_TIMED_TOKENS or last_s <= first_s or last <= first:
            return None
        return (last - first) / (last_s - first_s)

    @property
    def server_decode_tokens_per_s(self) -> float | None:
        # The server's own rate field divides n tokens by n - 1 steps in some builds.
        return (self.output_tokens - 1) / self.timings.decode_s if self.timings.decode_s else None

    @property
    def server_prefill_tokens_per_s(self) -> float | None:
        return self.new_tokens / self.timings.prefill_s if self.timings.prefill_s else None

    def gaps_s(self) -> list[float]:
        """The pauses that a reader sees."""
        return [after[0] - before[0] for before, after in pairwise(self.marks)]

    def token_gaps_s(self) -> list[float]:
        """One for each token after the first: tokens that came together share the pause before them."""
        gaps: list[float] = []
        for (before_s, before), (after_s, after) in pairwise(self.marks):
            tokens = min(max(round(after) - round(before), 1), 64)
            gaps += [(after_s - before_s) / max(after - before, 1.0)] * tokens
        return gaps

    def tokens_by(self, time_s: float) -> float:
        """Interpolated, so that a window's edge cuts a step fairly."""
        index = bisect.bisect_right(self.marks, time_s, key=lambda mark: mark[0])
        if index == 0 or index == len(self.marks):
            return self.marks[-1][1] if index else 0.0
        (before_s, before), (after_s, after) = self.marks[index - 1], self.marks[index]
        return before + (after - before) * (time_s - before_s) / (after_s - before_s)


def make_sample(tag: Tag, reading: StreamReading, prompt_tokens: int, prompt_counted: bool, max_tokens: int) -> Sample:
    """`reading` has at least one arrival."""
    arrivals = reading.arrivals
    output_tokens = reading.output_tokens or len(arrivals)
    marks = _bursts([(each.time_s, tokens) for each, tokens in zip(arrivals, _so_far(reading), strict=True)])
    withheld = HIDDEN_REASONING if reading.hidden_reasoning else AT_ONCE if _came_at_once(marks) else None
    return Sample(
        tag,
        reading.sent_s,
        reading.ended_s,
        tuple(marks),
        prompt_tokens,
        prompt_counted,
        None if reading.cached_tokens is None else min(reading.cached_tokens, prompt_tokens),
        output_tokens,
        reading.output_tokens is not None,
        len(arrivals),
        reading.output_tokens or (max_tokens if reading.ended_by == "length" else len(arrivals)),
        None if reading.first_answer_s is None else reading.first_answer_s - reading.sent_s,
        withheld,
        find_flaw(reading.text, len(arrivals)),
        reading.timings,
    )


def _so_far(reading: StreamReading) -> list[float]:
    """The tokens delivered by each arrival."""
    arrivals, chunks = reading.arrivals, len(reading.arrivals)
    running = [float(each.tokens_so_far or 0) for each in arrivals]
    if all(running) and running == sorted(running) and running[-1] > running[0]:
        return running
    total = reading.output_tokens or chunks
    if reading.ended_by == "model" and total > chunks:
        total -= 1  # the end token is counted, but not sent
    if chunks == 1:
        return [float(total)]
    first = _tokens_in_first_chunk(arrivals, total)
    return [first + (total - first) * index / (chunks - 1) for index in range(chunks)]


def _tokens_in_first_chunk(arrivals: Sequence[Arrival], total: int) -> float:
    """Most servers send the first token alone. Some pack every chunk alike, and KoboldCpp begins with a backlog."""
    later = arrivals[1:]
    by_length = total * arrivals[0].characters / max(sum(each.characters for each in arrivals), 1)
    if total > len(arrivals) + 1 and by_length >= _BACKLOG * total / len(arrivals):
        return min(by_length, total - len(later))
    per_chunk = total / len(arrivals)
    as_long = arrivals[0].characters >= 0.6 * sum(each.characters for each in later) / len(later)
    first_alone = (total - 1) % len(later) == 0 and total % len(arrivals) > 0
    return per_chunk if per_chunk >= 1.5 and as_long and not first_alone else 1.0


def _bursts(marks: list[Mark]) -> list[Mark]:
    """Chunks that came together, as under speculation, become one."""
    within_s = min(_BURST_S, (marks[-1][0] - marks[0][0]) / len(marks) / 4)
    merged = [marks[0]]
    for time_s, tokens in marks[1:]:
        if time_s - merged[-1][0] <= within_s:
            merged[-1] = (merged[-1][0], tokens)
        else:
            merged.append((time_s, tokens))
    return merged


def _came_at_once(marks: Sequence[Mark]) -> bool:
    (first_s, first), (last_s, last) = marks[0], marks[-1]
    too_fast = last_s - first_s < (last - first) * _FASTEST_TOKEN_S
    return last >= LEAST_TIMED_TOKENS and (len(marks) < 3 or first > last / 2 or too_fast)
