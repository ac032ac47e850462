"""Several streams at once: total against per-user speed, and what a long prompt does to a running stream."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from phasetop.monitor.formats.stats import Spread, median, spread
from phasetop.monitor.probe.results.sample import Sample
from phasetop.monitor.probe.results.speeds import by_group, having

Pattern = Literal["blocks", "chunked", "queued", "unaffected"]

KNEE_SHARE = 0.9
_LEAST_WINDOW_TOKENS = 8  # of each stream; a shorter overlap is two replies brushing past each other
_STALL_GAPS = 3  # a gap this many times the usual one is a stall
_BLOCKING_SHARE = 0.7


class ConcurrencyLevel(Struct, frozen=True):
    streams: int
    prompt_tokens: float
    together: int  # the most that were seen decoding at once
    total_tokens_per_s: Spread  # while that many were decoding; one value for each such stretch
    whole_run_tokens_per_s: float  # prefill and queueing included
    user_tokens_per_s: Spread  # first token to last, so others' prefills are in it
    ttft_s: Spread


class Concurrency(Struct, frozen=True):
    levels: tuple[ConcurrencyLevel, ...]

    @property
    def best(self) -> ConcurrencyLevel:
        return max(self.levels, key=lambda level: level.total_tokens_per_s.median)

    @property
    def knee(self) -> ConcurrencyLevel:
        """The fewest streams that give nearly the best total."""
        enough = KNEE_SHARE * self.best.total_tokens_per_s.median
        return next(level for level in self.levels if level.total_tokens_per_s.median >= enough)

    @property
    def server_limit(self) -> int | None:
        short = any(level.together < level.streams for level in self.levels[-1:])
        return max(level.together for level in self.levels) if short else None


class Round(Struct, frozen=True):
    pattern: Pattern
    prompt_tokens: int
    ttft_s: float
    usual_gap_s: float
    worst_gap_s: float
    tokens_per_s_before: float
    tokens_per_s_during: float
    stalls: int
    chunk_tokens: float | None


class Interference(Struct, frozen=True):
    rounds: tuple[Round, ...]
    alone_ttft_s: float | None
    discarded: int  # the stream ended before the long prompt was done

    @property
    def pattern(self) -> Pattern:
        return Counter(each.pattern for each in self.rounds).most_common(1)[0][0]

    @property
    def worst_gap_s(self) -> Spread:
        return Spread(tuple(each.worst_gap_s for each in self.rounds))

    @property
    def usual_gap_s(self) -> Spread:
        return Spread(tuple(each.usual_gap_s for each in self.rounds))

    @property
    def ttft_s(self) -> Spread:
        return Spread(tuple(each.ttft_s for each in self.rounds))

    @property
    def tokens_per_s_before(self) -> Spread:
        return Spread(tuple(each.tokens_per_s_before for each in self.rounds))

    @property
    def tokens_per_s_during(self) -> Spread:
        return Spread(tuple(each.tokens_per_s_during for each in self.rounds))


def find_concurrency(samples: Sequence[Sample]) -> Concurrency | None:
    groups = by_group(having(samples, "concurrency", "stream"))
    levels = tuple(level for streams, runs in groups.items() if (level := find_level(streams, runs)))
    return Concurrency(levels) if levels else None


def _rates_by_streams(runs: Sequence[Sample]) -> dict[int, list[float]]:
    """The total rate in each stretch of time, by the number of streams that decoded in it."""
    stretches: dict[int, list[float]] = {}
    edges = sorted({each.marks[end][0] for each in runs for end in (0, -1)})
    for start_s, end_s in pairwise(edges):
        decoding = [each for each in runs if each.marks[0][0] <= start_s and end_s <= each.marks[-1][0]]
        tokens = [each.tokens_by(end_s) - each.tokens_by(start_s) for each in decoding]
        if tokens and sum(tokens) >= _LEAST_WINDOW_TOKENS * len(tokens):
            stretches.setdefault(len(decoding), []).append(sum(tokens) / (end_s - start_s))
    return stretches


def find_level(streams: int, samples: Sequence[Sample]) -> ConcurrencyLevel | None:
    runs = [each for each in samples if not each.withheld and len(each.marks) > 1]
    each_user = spread(each.decode_tokens_per_s for each in runs)
    if each_user is None:
        return None
    stretches = _rates_by_streams(runs)
    if not stretches:
        return None
    together = max(stretches)
    span_s = max(each.ended_s for each in samples) - min(each.sent_s for each in samples)
    return ConcurrencyLevel(
        streams,
        median(each.prompt_tokens for each in samples) or 0.0,
        together,
        Spread(tuple(stretches[together])),
        sum(each.output_tokens for each in samples) / span_s,
        each_user,
        Spread(tuple(each.ttft_s for each in samples)),
    )


def find_interference(samples: Sequence[Sample]) -> Interference | None:
    alone_s = median(each.ttft_s for each in having(samples, "interference", "control"))
    streams = {each.tag.group: each for each in having(samples, "interference", "stream")}
    pairs = [
        (streams[each.tag.group], each) for each in having(samples, "interference", "cold") if each.tag.group in streams
    ]
    rounds = tuple(found for stream, injected in pairs if (found := find_round(stream, injected, alone_s)))
    return Interference(rounds, alone_s, len(pairs) - len(rounds)) if rounds else None


def _pattern(
    stalls: Sequence[float], injected: Sample, alone_s: float | None, stream_end_s: float, usual_s: float
) -> Pattern | None:
    work_s = min(alone_s or injected.ttft_s, injected.ttft_s)
    stalled = sum(stalls) > work_s / 4
    if stream_end_s < injected.marks[0][0] - _STALL_GAPS * usual_s:
        # With one slot the prompt is not touched until the stream is over, so all of its work comes afterwards.
        waited = alone_s is not None and injected.ttft_s - alone_s > (stream_end_s - injected.sent_s) / 2
        return "queued" if waited and not stalled else None
    if not stalled:
        return "unaffected"
    return "blocks" if max(stalls) >= _BLOCKING_SHARE * min(work_s, sum(stalls)) else "chunked"


def find_round(stream: Sample, injected: Sample, alone_s: float | None) -> Round | None:
    """None where the stream ended too soon to tell."""
    start_s, end_s, stream_end_s = injected.sent_s, injected.marks[0][0], stream.marks[-1][0]
    spans = [(before[0], after[0]) for before, after in pairwise(stream.marks)]
    before = [(low, high) for low, high in spans if high <= start_s]
    during = [high - low for low, high in spans if high > start_s and low < end_s]
    usual_s = median(high - low for low, high in before)
    if not usual_s or not during or stream.withheld or end_s <= start_s:
        return None
    stalls = [gap for gap in during if gap > _STALL_GAPS * usual_s]
    pattern = _pattern(stalls, injected, alone_s, stream_end_s, usual_s)
    if pattern is None:
        return None
    watched_until_s = min(end_s, stream_end_s)
    long_stalls = [gap for gap in stalls if gap > max(stalls) / 3]
    return Round(
        pattern,
        injected.prompt_tokens,
        injected.ttft_s,
        usual_s,
        max(during),
        (stream.tokens_by(before[-1][1]) - stream.marks[0][1]) / (before[-1][1] - before[0][0]),
        (stream.tokens_by(watched_until_s) - stream.tokens_by(start_s)) / (watched_until_s - start_s),
        len(long_stalls),
        injected.new_tokens * (median(long_stalls) or 0.0) / sum(stalls) if pattern == "chunked" else None,
    )
