"""All that is known about one target at one moment. Every screen, line and report is drawn from this."""

from collections.abc import Mapping

from msgspec import Struct, field

from phasetop.collectors.readings.engine import Histogram, Replica, ServerInfo, Slot, Status
from phasetop.collectors.readings.model import ModelShape
from phasetop.monitor.snapshot.bandwidth import BandwidthView
from phasetop.monitor.snapshot.findings import Diagnosis, Finding
from phasetop.monitor.snapshot.hardware import HardwareView
from phasetop.monitor.snapshot.requests import RequestsView

# The last two are passed on for the widgets, which may not import the collectors.
__all__ = [
    "ChartPoint",
    "DevicePoint",
    "Figures",
    "Finding",
    "LastKnown",
    "Latency",
    "ProbeSpeeds",
    "ReplicaView",
    "Snapshot",
]
__all__ += ["ServerInfo", "Slot"]

Bucket = tuple[float, float | None]  # the last has no upper edge


class Latency(Struct, frozen=True):
    """The mean is exact. A percentile is known only to lie within a bucket."""

    mean_s: float | None = None
    samples: float = 0.0
    p50_s: Bucket | None = None
    p95_s: Bucket | None = None
    p99_s: Bucket | None = None
    worst_s: Bucket | None = None
    histogram: Histogram | None = None  # for merging: percentiles cannot be averaged
    ordered_s: tuple[float, ...] = ()  # every sample, where all are known one by one


class Figures(Struct, frozen=True):
    """What a server did over a span of time: the window, or everything since phasetop attached."""

    span_s: float = 0.0
    generated_tokens: float | None = None
    prompt_tokens_computed: float | None = None
    prompt_tokens_cached: float | None = None
    preemptions: float | None = None
    requests: float | None = None  # that reached their first token
    ended_requests: float | None = None  # however they ended, so with the next two
    failed_requests: float | None = None
    abandoned_requests: float | None = None  # their client left first
    steps: float | None = None
    decode_tokens_per_s: float | None = None
    prefill_tokens_per_s: float | None = None
    steps_per_s: float | None = None
    prefill_share: float | None = None
    busy_share: float | None = None  # of wall time, in the mean replica
    cache_hit_rate: float | None = None
    ttft: Latency = field(default_factory=Latency)
    itl: Latency = field(default_factory=Latency)
    end_to_end: Latency = field(default_factory=Latency)  # from arrival to the last token
    queue_s: float | None = None  # these three: where a mean request spent its time
    prefill_s: float | None = None
    decode_s: float | None = None
    batch: float | None = None  # requests in a mean step
    context_tokens: float | None = None  # read by a mean step, over its whole batch
    decode_step_s: float | None = None  # a step that holds no prefill
    prefill_speed_tokens_per_s: float | None = None  # within prefill time
    tokens_per_step: float | None = None  # for one request; above 1 under speculation
    drafted_per_step: float | None = None
    draft_acceptance: float | None = None
    engine_bytes_per_s: float | None = None

    @property
    def stream_tokens_per_s(self) -> float | None:
        """What one user sees."""
        return 1 / self.itl.mean_s if self.itl.mean_s else None


class LastKnown(Struct, frozen=True):
    """The last window that had a figure which the present one lacks."""

    figures: Figures
    age_s: float
    estimated: bool = False


class ReplicaView(Struct, frozen=True):
    """One of several engines behind a URL."""

    latest: Replica
    now: Figures


class ChartPoint(Struct, frozen=True):
    """One column of the charts. A figure that was unknown then is None, and leaves a gap."""

    time_s: float
    decode_tokens_per_s: float | None = None
    prefill_tokens_per_s: float | None = None
    ttft_s: float | None = None
    itl_s: float | None = None
    running: float | None = None
    waiting: float | None = None
    kv_occupancy: float | None = None
    bandwidth_bytes_per_s: float | None = None
    probing: bool = False
    marker: str | None = None
    devices: tuple["DevicePoint", ...] = ()
    restarted: bool = False
    number: int = 0  # of its tick


class DevicePoint(Struct, frozen=True):
    key: str
    busy_share: float | None
    power_watts: float | None
    temperature_c: float | None
    clock_hz: float | None
    throttled: bool


class ProbeSpeeds(Struct, frozen=True):
    """What the last probe measured, for a server that exposes nothing itself."""

    ttft_s: float | None = None
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float | None = None
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    cached_ttft_s: float | None = None
    first_answer_s: float | None = None  # later than the first token by the time spent reasoning
    load_s: float | None = None
    tokens_per_chunk: float | None = None  # of its stream


class Snapshot(Struct, frozen=True):
    time_s: float
    target: str  # its URL
    name: str  # as the screen calls it
    status: Status
    message: str | None = None
    side_effect: str | None = None  # what watching does to the server, and how to avoid it
    info: ServerInfo | None = None
    local: bool = False
    simulated: bool = False
    connecting: bool = False  # no reply or failure yet
    age_s: float | None = None  # of `last_live`, or of its own figures while a reply is late
    last_live: "Snapshot | None" = None  # while the server gives no figures, the last that it gave
    in_long_batch: bool = False
    prefilling: bool = False
    restarts: int = 0  # of the server, or of its model, since phasetop attached
    is_several_servers: bool = False  # they take turns behind the URL, so no figure is that of all the traffic
    restarted_s: float | None = None  # the time of the latest
    running: float | None = None
    waiting: float | None = None
    kv_occupancy: float | None = None
    kv_pool_tokens: float | None = None  # of the fullest replica
    now: Figures = field(default_factory=Figures)
    total: Figures = field(default_factory=Figures)
    estimated: frozenset[str] = frozenset()  # by JSON name
    missing: Mapping[str, str] = field(default_factory=dict)  # by JSON name: why, and the way to get it
    held: Mapping[str, LastKnown] = field(default_factory=dict)  # by JSON name
    replicas: tuple[ReplicaView, ...] = ()
    requests: RequestsView = field(default_factory=RequestsView)
    shape: ModelShape | None = None
    bandwidth: BandwidthView = field(default_factory=BandwidthView)
    hardware: HardwareView = field(default_factory=HardwareView)
    probing: bool = False
    probe: ProbeSpeeds | None = None
    probe_age_s: float | None = None
    from_probe: frozenset[str] = frozenset()  # the figures that the last probe stands in for
    from_requests: frozenset[str] = frozenset()  # the figures that come from single requests, not from the engine
    has_peers: bool = False  # there are other servers or replicas to compare it with
    odd: str | None = None  # how it stands out from them
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    history: tuple[ChartPoint, ...] = ()  # oldest first, one for each tick

    @property
    def is_lost(self) -> bool:
        """It does not answer, or not as an LLM server, or no longer with the figures that it had."""
        if self.status == "no_metrics":
            return not self.replicas and (self.info is None or self.last_live is not None)
        return self.status in ("down", "stale", "unauthorized")

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.diagnosis.findings

    @property
    def idle(self) -> bool:
        """Nothing runs or waits. Seeing only some of its requests is no evidence of that."""
        if self.requests.partial and "running" in self.from_requests:
            return False
        return self.running == 0 and not self.waiting and not self.in_long_batch
