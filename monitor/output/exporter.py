"""What only phasetop computes, as Prometheus metrics. A figure that is missing has no sample."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from phasetop.monitor.limits.watch import Breach
from phasetop.monitor.snapshot.figures import HEADLINE
from phasetop.monitor.snapshot.server import Snapshot

# The names and labels are public: add to them, but change none. Each also has the label `target`.
_METRICS: dict[str, tuple[str, tuple[str, ...]]] = {
    "up": ("1 while the server gives figures, else 0.", ()),
    "server_info": ("The server's engine, model and status. Always 1.", ("engine", "model", "status")),
    "prefill_share_ratio": ("Share of the engine's busy time spent on prefill, over the window.", ()),
    "busy_ratio": ("Share of the window in which the engine was at work.", ()),
    "bandwidth_bytes_per_second": ("Memory traffic: weights and KV cache read, over the window.", ()),
    "bandwidth_ceiling_bytes_per_second": ("Peak memory bandwidth of the devices that run the model.", ()),
    "bandwidth_utilisation_ratio": ("Memory traffic over its ceiling.", ()),
    "ceiling_tokens_per_second": ("The most that one stream could get at this batch and context.", ()),
    "estimated": ("1 if the figure is an estimate, 0 if it is measured.", ("figure",)),
    "throttled": ("1 while something is holding the device back, else 0.", ("device", "name")),
    "throttling_ratio": ("Share of the window lost to one cause of throttling.", ("device", "reason", "severity")),
    "finding": ("1 for each finding that holds now.", ("id", "severity")),
    "findings": ("How many findings of a severity hold now.", ("severity",)),
    "limit_broken": ("1 for each limit that is broken now.", ("limit",)),
    "limit_undecided": ("1 for each limit that now falls inside a histogram bucket.", ("limit",)),
}
_MAY_BE_ESTIMATED = ("prefill_share", "bandwidth_bytes_per_s", "bandwidth_utilisation")
_UNSEEN = ("down", "stale", "unauthorized")

_Sample = tuple[str, tuple[str, ...], float | None]


class Exporter(Collector):
    def __init__(self) -> None:
        self._latest: tuple[Sequence[Snapshot], Sequence[Breach]] = ((), ())
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def show(self, snapshots: Sequence[Snapshot], breaches: Sequence[Breach] = ()) -> None:
        """From any thread. A scrape costs the servers nothing: it gets the figures of the last tick."""
        self._latest = (snapshots, breaches)

    def collect(self) -> Iterator[Metric]:
        snapshots, breaches = self._latest
        families = {
            name: GaugeMetricFamily(f"phasetop_{name}", text, labels=("target", *labels))
            for name, (text, labels) in _METRICS.items()
        }
        samples = {
            (name, (snapshot.name, *labels)): value
            for snapshot in snapshots
            if not snapshot.connecting
            for name, labels, value in (*_figures(snapshot), *_throttling(snapshot), *_findings(snapshot))
        }
        for breach in breaches:
            samples["limit_broken" if breach.decided else "limit_undecided", (breach.target, breach.limit)] = 1
        for (name, labels), value in samples.items():
            if value is not None:
                families[name].add_metric(labels, value)
        return (family for family in families.values() if family.samples)


def _figures(snapshot: Snapshot) -> Iterator[_Sample]:
    info, bandwidth = snapshot.info, snapshot.bandwidth
    yield "up", (), float(bool(snapshot.replicas))
    yield "server_info", (info.engine if info else "", (info and info.model) or "", snapshot.status), 1
    yield "prefill_share_ratio", (), snapshot.now.prefill_share
    yield "busy_ratio", (), snapshot.now.busy_share
    yield "bandwidth_bytes_per_second", (), bandwidth.bytes_per_s
    yield "bandwidth_ceiling_bytes_per_second", (), bandwidth.ceiling_bytes_per_s
    yield "bandwidth_utilisation_ratio", (), bandwidth.utilisation
    yield "ceiling_tokens_per_second", (), bandwidth.ceiling_tokens_per_s
    for name in _MAY_BE_ESTIMATED:
        if HEADLINE[name](snapshot) is not None:
            yield "estimated", (name,), float(name in snapshot.estimated)


def _throttling(snapshot: Snapshot) -> Iterator[_Sample]:
    for device in snapshot.hardware.serving:
        if device.throttling is not None:
            which = f"{device.kind}{'' if device.index is None else device.index}"
            yield "throttled", (which, device.name), float(any(each.severity != "info" for each in device.throttling))
            for throttle in device.throttling:
                yield "throttling_ratio", (which, throttle.reason, throttle.severity), throttle.time_share


def _findings(snapshot: Snapshot) -> Iterator[_Sample]:
    if snapshot.status in _UNSEEN and not snapshot.findings:
        return  # a count of 0 would pass for a clean bill of health
    for finding in snapshot.findings:
        yield "finding", (finding.id, finding.severity), 1
    for severity in ("info", "warning", "critical"):
        yield "findings", (severity,), sum(finding.severity == severity for finding in snapshot.findings)
