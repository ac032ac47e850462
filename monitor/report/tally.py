"""Work that is added up over a set of ticks: those at one concurrency, or those in one column of a chart."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.serving.fleet import token_gaps
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Figures, Latency

MAX_COLUMNS = 360


class Tally(Struct):
    span_s: float = 0.0
    generated_tokens: float | None = None
    prompt_tokens: float | None = None
    gaps: float = 0.0
    time_moment: float = 0.0  # each span times the time of its middle
    running_s: float = 0.0  # request-seconds
    waiting_s: float | None = None
    first_token_waits: Histogram | None = None
    token_waits: Histogram | None = None
    whole_waits: Histogram | None = None
    # One by one, of the requests that the sockets or the proxy saw.
    seen_ttfts_s: list[float] | None = None
    seen_durations_s: list[float] | None = None
    answered: float | None = None  # with those whose first token has no time
    ended: float | None = None
    failed: float | None = None
    abandoned: float | None = None
    energy_j: float | None = None
    metered_s: float = 0.0  # the part of the span that `energy_j` covers
    peak_kv_occupancy: float | None = None
    peak_temperature_c: float | None = None

    def add(self, other: "Tally") -> None:
        for name in _NAMES:
            mine, theirs = getattr(self, name), getattr(other, name)
            if theirs is None:
                continue
            if isinstance(theirs, list):
                setattr(self, name, mine or [])
                getattr(self, name).extend(theirs)
            elif mine is None:
                setattr(self, name, theirs)
            elif isinstance(mine, Histogram):
                setattr(self, name, histograms.merged(mine, theirs))
            else:
                setattr(self, name, max(mine, theirs) if name.startswith("peak_") else mine + theirs)

    @property
    def running(self) -> float | None:
        return ratio(self.running_s, self.span_s)

    @property
    def waiting(self) -> float | None:
        return ratio(self.waiting_s, self.span_s)

    @property
    def concurrency(self) -> float:
        """Requests in flight, whether they run or wait."""
        return (self.running or 0.0) + (self.waiting or 0.0)

    @property
    def decode_tokens_per_s(self) -> float | None:
        return ratio(self.generated_tokens, self.span_s)

    @property
    def prefill_tokens_per_s(self) -> float | None:
        return ratio(self.prompt_tokens, self.span_s)

    @property
    def power_watts(self) -> float | None:
        return ratio(self.energy_j, self.metered_s)

    @property
    def ttft(self) -> Latency:
        return best_latency(self.first_token_waits, self.seen_ttfts_s)

    @property
    def end_to_end(self) -> Latency:
        return best_latency(self.whole_waits, self.seen_durations_s)

    @property
    def first_tokens(self) -> float:
        return max(self.first_token_waits.count if self.first_token_waits else 0.0, self.answered or 0.0)

    def figures(self) -> Figures:
        return Figures(
            span_s=self.span_s,
            ended_requests=self.ended,
            failed_requests=self.failed,
            abandoned_requests=self.abandoned,
            ttft=self.ttft,
            itl=self.itl,
            end_to_end=self.end_to_end,
        )

    @property
    def itl(self) -> Latency:
        waits = self.token_waits
        return histograms.latency(waits, ratio(waits.sum, self.gaps) if waits else None)


_NAMES = Tally.__struct_fields__


def best_latency(histogram: Histogram | None, seen_s: Sequence[float] | None) -> Latency:
    """Its percentiles are exact if every request that the server counted was also seen by itself."""
    if histogram and seen_s and len(seen_s) == round(histogram.count):
        return histograms.exact_latency(seen_s, histogram, histograms.mean(histogram))
    return histograms.latency(histogram, histograms.mean(histogram))


def work_since(after: Figures, before: Figures) -> Tally:
    """The difference of two totals."""
    return Tally(
        span_s=after.span_s - before.span_s,
        generated_tokens=_growth(after.generated_tokens, before.generated_tokens),
        prompt_tokens=_growth(after.prompt_tokens_computed, before.prompt_tokens_computed),
        gaps=max(token_gaps(after) - token_gaps(before), 0.0),
        first_token_waits=_observed_since(first_token_waits(after), first_token_waits(before)),
        token_waits=_observed_since(after.itl.histogram, before.itl.histogram),
        whole_waits=_observed_since(after.end_to_end.histogram, before.end_to_end.histogram),
        answered=_growth(after.requests, before.requests),
        ended=_growth(after.ended_requests, before.ended_requests),
        failed=_growth(after.failed_requests, before.failed_requests),
        abandoned=_growth(after.abandoned_requests, before.abandoned_requests),
    )


def first_token_waits(total: Figures) -> Histogram | None:
    """Where TTFT is pieced together from queue and prefill times, only its mean is known."""
    if total.ttft.histogram is None and total.ttft.mean_s is not None and total.requests:
        return Histogram(total.ttft.mean_s * total.requests, total.requests)
    return total.ttft.histogram


def _observed_since(after: Histogram | None, before: Histogram | None) -> Histogram | None:
    observed = histograms.since(after, before if before and before.count else None)
    return observed if observed and observed.count else None


def _growth(after: float | None, before: float | None) -> float | None:
    return None if after is None else max(after - (before or 0.0), 0.0)


class Columns:
    """A run in columns of equal width. The width doubles whenever there would be too many."""

    def __init__(self) -> None:
        self._width_s = 0.0
        self._tallies: dict[int, Tally] = {}

    def in_order(self) -> Iterator[tuple[float, Tally | None]]:
        """Each column with the time of its middle, and a None wherever time passed unseen."""
        covered_s = None
        for _, work in sorted(self._tallies.items(), key=lambda item: item[0]):
            middle_s = work.time_moment / work.span_s
            if covered_s is not None and middle_s - work.span_s / 2 > covered_s + self._width_s:
                yield covered_s, None
            covered_s = middle_s + work.span_s / 2
            yield middle_s, work

    def add(self, work: Tally) -> None:
        self._width_s = self._width_s or min(max(work.span_s, 0.05), 1.0)
        middle_s = work.time_moment / work.span_s
        while middle_s >= self._width_s * MAX_COLUMNS:
            narrow, self._tallies, self._width_s = self._tallies, {}, self._width_s * 2
            for index, tally in narrow.items():
                self._tallies.setdefault(index // 2, Tally()).add(tally)
        self._tallies.setdefault(int(middle_s / self._width_s), Tally()).add(work)
