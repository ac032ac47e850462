"""phasetop's figures and findings as Prometheus metrics. A figure that is missing has no sample."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from phasetop.monitor.limits.watch import Breach
from phasetop.monitor.snapshot.figures import FIGURES, Figure
from phasetop.monitor.snapshot.server import Snapshot

PREFIX = "phasetop_"


class MetricRow(Struct, frozen=True):
    help: str
    labels: tuple[str, ...] = ("target",)


def _per_target(text: str, *labels: str) -> MetricRow:
    return MetricRow(text, ("target", *labels))


def _metric_name(figure: Figure) -> str:
    """Its name in the JSON, with the unit as Prometheus writes it."""
    name = re.sub(r"_s$", "_seconds", figure.name.replace("_per_s", "_per_second"))
    return f"{name}_ratio" if figure.unit == "share" else name


def _figure_row(figure: Figure) -> MetricRow:
    return _per_target(f"The figure {figure.name}, {'over the window' if figure.over else 'now'}.")


_FIGURE_METRICS = {_metric_name(figure): figure for figure in FIGURES.values()}
# By metric: the field of the total.
_COUNTERS = {
    "ended_requests_total": "ended_requests",
    "failed_requests_total": "failed_requests",
    "abandoned_requests_total": "abandoned_requests",
}
_P95 = "The bounds, low and high, between which the window's 95th percentile of {} lies."
# The names and labels are public: add to them, but change none. A name that ends in `_total` is a counter.
METRICS: Mapping[str, MetricRow] = {
    "up": _per_target("1 while the server gives figures, else 0."),
    "lost": _per_target("1 while the server does not answer, refuses phasetop, or has stopped giving figures, else 0."),
    "server_info": _per_target("The server's engine, model and status. Always 1.", "engine", "model", "status"),
    **{name: _figure_row(figure) for name, figure in _FIGURE_METRICS.items()},
    "estimated": _per_target("1 if the figure is an estimate, 0 if it is measured.", "figure"),
    "ttft_p95_seconds": _per_target(_P95.format("TTFT"), "bound"),
    "itl_p95_seconds": _per_target(_P95.format("ITL"), "bound"),
    "ended_requests_total": _per_target("Requests that have ended, in whatever way."),
    "failed_requests_total": _per_target("Requests that have ended in an error."),
    "abandoned_requests_total": _per_target("Requests whose client left first."),
    "busy_ratio": _per_target("Share of the window in which the engine was at work."),
    "bandwidth_ceiling_bytes_per_second": _per_target("Peak memory bandwidth of the devices that run the model."),
    "ceiling_tokens_per_second": _per_target("The most that one stream could get at this batch and context."),
    "throttled": _per_target("1 while something is holding the device back, else 0.", "device", "name"),
    "throttling_ratio": _per_target(
        "Share of the window lost to one cause of throttling.", "device", "reason", "severity"
    ),
    "finding": _per_target("1 for each finding that holds now.", "id", "severity"),
    "findings": _per_target("How many findings of a severity hold now.", "severity"),
    "checks_not_made": _per_target("How many checks lack an input now, so that their findings cannot show."),
    "odd": _per_target("1 while the server stands out from its peers, else 0. Absent if it has none."),
    "limit_broken": _per_target("1 for each limit that is broken now.", "limit"),
    "limit_undecided": _per_target("1 for each limit that now falls inside a histogram bucket.", "limit"),
    "targets": MetricRow("How many servers are watched.", ()),
    "fleet_incomplete": MetricRow("1 while Prometheus has more servers than phasetop reads, else 0.", ()),
    "recording": MetricRow("1 while the recording is being written, 0 while that fails. Absent without --record.", ()),
}
_UNSEEN = ("down", "stale", "unauthorized")

_Sample = tuple[str, tuple[str, ...], float | None]


class _Tick(Struct, frozen=True):
    snapshots: Sequence[Snapshot] = ()
    breaches: Sequence[Breach] = ()
    more: Sequence[_Sample] = ()


class Exporter(Collector):
    def __init__(self) -> None:
        self._latest = _Tick()
        self._counts: dict[tuple[str, str], float] = {}  # by metric and target
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def show(
        self,
        snapshots: Sequence[Snapshot],
        breaches: Sequence[Breach] = (),
        recording: bool | None = None,
        incomplete: bool = False,
    ) -> None:
        """Call it at each tick. A scrape, on any thread, gets these figures and costs the servers nothing."""
        # A count can be revised downwards, which Prometheus would take for a restart and count again in full.
        self._counts = {
            (name, snapshot.name): max(count, self._counts.get((name, snapshot.name), 0.0))
            for snapshot in snapshots
            for name, field in _COUNTERS.items()
            if (count := getattr(snapshot.total, field)) is not None
        }
        more: list[_Sample] = [(name, (target,), count) for (name, target), count in self._counts.items()]
        more += [("targets", (), len(snapshots)), ("fleet_incomplete", (), incomplete), ("recording", (), recording)]
        self._latest = _Tick(snapshots, breaches, more)

    def collect(self) -> Iterator[Metric]:
        families = {name: _family(name, row) for name, row in METRICS.items()}
        # Two targets may have one name, and Prometheus refuses a series that comes twice.
        samples = {(name, labels): value for name, labels, value in _samples(self._latest)}
        for (name, labels), value in samples.items():
            if value is not None:
                families[name].add_metric(labels, float(value))
        return (family for family in families.values() if family.samples)


def _family(name: str, row: MetricRow) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(PREFIX + name, row.help, labels=row.labels)


def _samples(tick: _Tick) -> Iterator[_Sample]:
    for snapshot in tick.snapshots:
        if not snapshot.connecting:
            for part in (_state, _figures, _throttling, _findings):
                yield from ((name, (snapshot.name, *labels), value) for name, labels, value in part(snapshot))
    for breach in tick.breaches:
        yield "limit_broken" if breach.decided else "limit_undecided", (breach.target, breach.limit), 1
    yield from tick.more


def _state(snapshot: Snapshot) -> Iterator[_Sample]:
    info = snapshot.info
    yield "up", (), bool(snapshot.replicas) or (snapshot.running is not None and not snapshot.is_lost)
    yield "lost", (), snapshot.is_lost
    yield "server_info", (info.engine if info else "", (info and info.model) or "", snapshot.status), 1
    yield "odd", (), snapshot.odd is not None if snapshot.has_peers else None


def _figures(snapshot: Snapshot) -> Iterator[_Sample]:
    for name, figure in _FIGURE_METRICS.items():
        if (value := figure.read(snapshot)) is not None:
            yield name, (), value
            yield "estimated", (figure.name,), figure.name in snapshot.estimated
    for name, latency in (("ttft_p95_seconds", snapshot.now.ttft), ("itl_p95_seconds", snapshot.now.itl)):
        if latency.p95_s:
            yield from ((name, (bound,), edge) for bound, edge in zip(("low", "high"), latency.p95_s, strict=True))
    yield "busy_ratio", (), snapshot.now.busy_share
    yield "bandwidth_ceiling_bytes_per_second", (), snapshot.bandwidth.ceiling_bytes_per_s
    yield "ceiling_tokens_per_second", (), snapshot.bandwidth.ceiling_tokens_per_s


def _throttling(snapshot: Snapshot) -> Iterator[_Sample]:
    for device in snapshot.hardware.serving:
        if device.throttling is not None:
            which = f"{device.kind}{'' if device.index is None else device.index}"
            yield "throttled", (which, device.name), any(each.severity != "info" for each in device.throttling)
            for throttle in device.throttling:
                yield "throttling_ratio", (which, throttle.reason, throttle.severity), throttle.time_share


def _findings(snapshot: Snapshot) -> Iterator[_Sample]:
    if snapshot.status in _UNSEEN and not snapshot.findings:
        return  # a count of 0 would pass for a clean bill of health
    for finding in snapshot.findings:
        yield "finding", (finding.id, finding.severity), 1
    for severity in ("info", "warning", "critical"):
        yield "findings", (severity,), sum(finding.severity == severity for finding in snapshot.findings)
    diagnosis = snapshot.diagnosis
    if diagnosis.ruled_out or diagnosis.unchecked:
        yield "checks_not_made", (), len(diagnosis.unchecked)
