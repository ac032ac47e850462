"""Differences, sums and percentiles of histograms."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import reduce
from operator import add, attrgetter, sub

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.snapshot.server import Bucket, Latency

EMPTY = Histogram(0.0, 0.0)
_PARTS = attrgetter("sum", "count", "edges", "cumulative")


def since(after: Histogram | None, before: Histogram | None) -> Histogram | None:
    """What was observed in between. Some engines export a histogram only once it has an observation."""
    if after is None or before is None:
        return after
    if after.count < before.count or after.sum < before.sum or (after.count, after.sum) == (before.count, before.sum):
        return EMPTY
    if after.edges != before.edges:
        return Histogram(after.sum - before.sum, after.count - before.count)
    cumulative = tuple(map(sub, after.cumulative, before.cumulative))
    return Histogram(after.sum - before.sum, after.count - before.count, after.edges, cumulative)


def merged(one: Histogram | None, other: Histogram | None) -> Histogram | None:
    if one is None or one is EMPTY:
        return other or one
    if other is None or other is EMPTY:
        return one
    if one.edges == other.edges:
        cumulative = tuple(map(add, one.cumulative, other.cumulative))
        return Histogram(one.sum + other.sum, one.count + other.count, one.edges, cumulative)
    shared = tuple(sorted(set(one.edges) & set(other.edges)))
    cumulative = tuple(count_up_to(one, edge) + count_up_to(other, edge) for edge in shared)
    return Histogram(one.sum + other.sum, one.count + other.count, shared, cumulative)


def sum_of(histograms: Iterable[Histogram | None]) -> Histogram | None:
    """As `merged` over them all, but in one pass where they have the same edges."""
    known = [each for each in histograms if each is not None]
    filled = [each for each in known if each is not EMPTY]
    if len(filled) < 3 or any(each.edges != filled[0].edges for each in filled):
        return reduce(merged, known, None)
    sums, counts, edges, rows = zip(*map(_PARTS, filled), strict=True)
    return Histogram(sum(sums), sum(counts), edges[0], tuple(map(sum, zip(*rows, strict=False))))


def count_up_to(histogram: Histogram, value: float) -> float:
    """The observations in the bucket that holds `value`, and in those below it."""
    index = bisect_left(histogram.edges, value)
    return histogram.cumulative[index] if index < len(histogram.edges) else histogram.count


def mean(histogram: Histogram | None) -> float | None:
    return histogram.sum / histogram.count if histogram and histogram.count > 0 and histogram.sum >= 0 else None


def percentile(histogram: Histogram, share: float) -> Bucket | None:
    """The bucket that it falls in. Interpolating within vLLM's wide buckets is off by as much as 170%."""
    if not histogram.edges or histogram.count <= 0:
        return None
    index = bisect_left(histogram.cumulative, share * histogram.count)
    low = histogram.edges[index - 1] if index else 0.0
    return low, histogram.edges[index] if index < len(histogram.edges) else None


def latency(histogram: Histogram | None, mean_s: float | None) -> Latency:
    if histogram is None:
        return Latency(mean_s)
    p50, p95, p99, worst = (percentile(histogram, share) for share in (0.5, 0.95, 0.99, 1.0))
    return Latency(mean_s, histogram.count, p50, p95, p99, worst, histogram)


def exact_latency(samples_s: Iterable[float], histogram: Histogram | None, mean_s: float | None) -> Latency:
    """Each percentile is a range with equal ends."""
    whole = Latency(mean_s, histogram=histogram, ordered_s=tuple(sorted(samples_s)))
    p50, p95, p99, worst = (percentile_of(whole, share) for share in (0.5, 0.95, 0.99, 1.0))
    return Latency(mean_s, len(whole.ordered_s), p50, p95, p99, worst, histogram, whole.ordered_s)


def percentile_of(latency: Latency, share: float) -> Bucket | None:
    """By nearest rank where every sample is known, else the bucket that it falls in."""
    if ordered_s := latency.ordered_s:
        value = ordered_s[max(math.ceil(share * len(ordered_s) - 1e-9) - 1, 0)]
        return value, value
    return percentile(latency.histogram, share) if latency.histogram else None


def count_within(latency: Latency, most_s: float) -> tuple[float, float] | None:
    """The least and the most samples that may be at or under `most_s`."""
    if latency.ordered_s:
        count = bisect_right(latency.ordered_s, most_s)
        return count, count
    histogram = latency.histogram
    if histogram is None or not histogram.edges:
        return None
    index = bisect_right(histogram.edges, most_s)
    return histogram.cumulative[index - 1] if index else 0.0, count_up_to(histogram, most_s)
