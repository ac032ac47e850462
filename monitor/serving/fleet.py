"""Several servers as one, and the ones that differ from their peers."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Figures, Latency, Snapshot

_LEAST_SAMPLES = 3


class FleetTotals(Struct, frozen=True):
    """Of the servers that give figures now."""

    servers: int
    answering: int
    running: float | None
    waiting: float | None
    decode_tokens_per_s: float | None
    prefill_tokens_per_s: float | None
    ttft: Latency
    itl: Latency


def fleet_totals(snapshots: Sequence[Snapshot]) -> FleetTotals:
    live = [snapshot for snapshot in snapshots if snapshot.replicas]
    windows = [snapshot.now for snapshot in live]
    return FleetTotals(
        servers=len(snapshots),
        answering=len(live),
        running=_sum(snapshot.running for snapshot in live),
        waiting=_sum(snapshot.waiting for snapshot in live),
        decode_tokens_per_s=_sum(now.decode_tokens_per_s for now in windows),
        prefill_tokens_per_s=_sum(now.prefill_tokens_per_s for now in windows),
        ttft=merged_latency([(now.ttft, now.ttft.samples or now.requests or 0.0) for now in windows]),
        itl=merged_latency([(now.itl, token_gaps(now)) for now in windows]),
    )


def token_gaps(figures: Figures) -> float:
    """The tokens behind the mean ITL. Under speculation they outnumber the histogram's samples."""
    itl = figures.itl
    return ratio(itl.histogram.sum, itl.mean_s) or 0.0 if itl.histogram else 0.0


def merged_latency(weighted: Sequence[tuple[Latency, float]]) -> Latency:
    """There are percentiles only if every part has buckets, and they are only as fine as the edges that all share."""
    parts = [(latency, weight) for latency, weight in weighted if latency.mean_s is not None and weight > 0]
    mean_s = ratio(sum((each.mean_s or 0.0) * weight for each, weight in parts), sum(weight for _, weight in parts))
    kept = [latency.histogram for latency, _ in parts]
    if not kept or None in kept:
        return Latency(mean_s)
    return histograms.latency(functools.reduce(histograms.merged, kept), mean_s)


def replica_rows(snapshot: Snapshot) -> tuple[Snapshot, ...]:
    """Each engine behind one URL, with the figures that are its own, in the form that `odd_one_out` takes."""
    return tuple(
        replace(
            snapshot,
            name=f"{snapshot.name} #{view.latest.name}",
            running=view.latest.running,
            waiting=view.latest.waiting,
            kv_occupancy=view.latest.kv_occupancy,
            kv_pool_tokens=view.latest.kv_pool_tokens,
            now=view.now,
            replicas=(view,),
        )
        for view in snapshot.replicas
    )


class _Trait(Struct, frozen=True):
    """A way to differ. It takes both the factor and the gap, so that noise around a small value is not one."""

    label: str
    read: Callable[[Snapshot], float | None]
    style: Callable[[float | None], str]
    factor: float
    gap: float
    low_is_odd: bool = False


def _mean_s(latency: Latency) -> float | None:
    return None if 0 < latency.samples < _LEAST_SAMPLES else latency.mean_s


def _per_engine(count: float | None, snapshot: Snapshot) -> float | None:
    return ratio(count, len(snapshot.replicas))


def _share_of_ended(count: float | None, figures: Figures) -> float | None:
    """One or two requests that went wrong are chance, so they leave the share unknown."""
    if count is None or 0 < count < _LEAST_SAMPLES:
        return None
    return ratio(count, figures.ended_requests)


# What users feel comes first. Errors lead, because a server that fails its requests also looks fast and unloaded.
_TRAITS = (
    _Trait("errors", lambda each: _share_of_ended(each.now.failed_requests, each.now), numbers.percent, 3.0, 0.1),
    _Trait("abandoned", lambda each: _share_of_ended(each.now.abandoned_requests, each.now), numbers.percent, 3.0, 0.2),
    _Trait("TTFT", lambda each: _mean_s(each.now.ttft), numbers.duration, 3.0, 0.25),
    _Trait("ITL", lambda each: _mean_s(each.now.itl), numbers.duration, 1.5, 0.003),
    _Trait("waiting", lambda each: _per_engine(each.waiting, each), numbers.count, 3.0, 4),
    _Trait("preemptions", lambda each: _per_engine(each.now.preemptions, each), numbers.count, 3.0, 2),
    _Trait("running", lambda each: _per_engine(each.running, each), numbers.count, 3.0, 6),
    _Trait("running", lambda each: _per_engine(each.running, each), numbers.count, 4.0, 4, low_is_odd=True),
    _Trait("KV", lambda each: each.kv_occupancy, numbers.percent, 2.0, 0.4),
    _Trait("cache hit", lambda each: each.now.cache_hit_rate, numbers.percent, 3.0, 0.4, low_is_odd=True),
)


def odd_one_out(snapshots: Sequence[Snapshot]) -> dict[str, str]:
    """By name, a few words on each server that stands out. Figures are compared only among those of one model."""
    odd = dict(_silent(snapshots))
    for group in _by_model(snapshots):
        found: dict[str, str] = {}
        for trait in _TRAITS:
            # Of two, each differs from the other. The one that fares worse is the odd one.
            if len(group) > 2 or not found:
                found = dict(_outliers(group, trait)) | found
        odd |= found
    return odd


def comparisons(snapshots: Sequence[Snapshot]) -> dict[str, str | None]:
    """By name, how each server or one of its replicas stands out: None if it does not, absent if it has no peer."""
    found: dict[str, str | None] = {}
    for group in _by_model(snapshots):
        for snapshot in group:
            if len(snapshot.replicas) > 1:
                found[snapshot.name] = _odd_replica(snapshot)
            elif len(group) > 1:
                found[snapshot.name] = None
    return found | odd_one_out(snapshots)


def _odd_replica(snapshot: Snapshot) -> str | None:
    for name, how in odd_one_out(replica_rows(snapshot)).items():
        return f"replica{name.removeprefix(snapshot.name)}: {how}"
    return None


def _by_model(snapshots: Sequence[Snapshot]) -> Iterable[list[Snapshot]]:
    groups = defaultdict(list)
    for snapshot in snapshots:
        if snapshot.replicas:
            groups[snapshot.info.model if snapshot.info else None].append(snapshot)
    return groups.values()


def _silent(snapshots: Sequence[Snapshot]) -> Iterator[tuple[str, str]]:
    settled = [snapshot for snapshot in snapshots if not snapshot.connecting]
    silent = [snapshot for snapshot in settled if snapshot.status not in ("ok", "no_metrics")]
    if len(silent) <= len(settled) / 2:
        yield from ((snapshot.name, f"{snapshot.status} while the others answer") for snapshot in silent)


def _outliers(group: Sequence[Snapshot], trait: _Trait) -> Iterator[tuple[str, str]]:
    known = [(value, snapshot.name) for snapshot in group if (value := trait.read(snapshot)) is not None]
    if len(known) < 2:
        return
    values = sorted((value for value, _ in known), reverse=trait.low_is_odd)
    usual = median(values[:-1])
    for value, name in known:
        small, large = (value, usual) if trait.low_is_odd else (usual, value)
        if large >= small * trait.factor and large - small >= trait.gap:
            yield name, f"{trait.label} {trait.style(value)} against {trait.style(usual)}"


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
