"""Everything read about one target goes in; snapshots come out."""

from msgspec import Struct, field

from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.readings.hardware import DeviceSpec, HardwareReading
from phasetop.collectors.readings.model import ModelShape
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import RequestReading
from phasetop.monitor.diagnosis.diagnoser import Diagnoser
from phasetop.monitor.formats import numbers
from phasetop.monitor.hardware.history import HardwareHistory, Placement
from phasetop.monitor.requests.fill import chart_changes, with_requests
from phasetop.monitor.requests.history import RequestHistory
from phasetop.monitor.roofline.live import present_traffic
from phasetop.monitor.serving.engine_history import EngineHistory
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.serving.timeline import Timeline
from phasetop.monitor.snapshot.figures import headline
from phasetop.monitor.snapshot.held import HeldFigures
from phasetop.monitor.snapshot.missing import missing_reasons
from phasetop.monitor.snapshot.server import Latency, ProbeSpeeds, Snapshot

_LATE_INTERVALS, _LEAST_LATE_S = 2.5, 2.5  # then its figures show their age
_LONGEST_REPLY_S = 5.5  # a request times out a little sooner; until then a server is slow, and not lost
_LONGEST_HARDWARE_WINDOW_S = 60.0  # each tick goes through all its readings


class TargetSetup(Struct, frozen=True):
    """What the user said about a target."""

    url: str
    name: str
    window_s: float = 10.0
    interval_s: float = 1.0
    placement: Placement = field(default_factory=Placement)
    simulated: bool = False
    lag_s: float = 0.0  # how long a reading may take to reach phasetop, as it does through Prometheus


class ModelReading(Struct, frozen=True):
    shape: ModelShape | None = None
    problem: str | None = None
    device: DeviceSpec | None = None  # the accelerator that the server names, from the device table


class SourceStarted(Struct, frozen=True):
    """A hardware source is about to be read for the first time."""

    time_s: float
    source: str
    remote: bool = False


class ProbeEvent(Struct, frozen=True):
    time_s: float
    running: bool
    speeds: ProbeSpeeds | None = None


class Marker(Struct, frozen=True):
    """A moment that the user named."""

    time_s: float
    name: str


class TargetLeft(Struct, frozen=True):
    """The target was taken out of its fleet, as when it is scaled away. It has no snapshot from then on."""

    time_s: float


Event = (
    EngineReading | RequestReading | HardwareReading | ModelReading | SourceStarted | ProbeEvent | Marker | TargetLeft
)


class TargetAnalysis:
    def __init__(self, setup: TargetSetup) -> None:
        self.setup = setup
        self._engine = EngineHistory(setup.window_s, setup.interval_s)
        self._hardware = HardwareHistory(
            min(setup.window_s, max(_LONGEST_HARDWARE_WINDOW_S, 3 * setup.interval_s)), setup.interval_s
        )
        self._requests = RequestHistory(setup.window_s)
        self._timeline = Timeline()
        self._reading: EngineReading | None = None
        self._model = ModelReading(problem="The model is not known yet.")
        self._figures_s: float | None = None  # when the last figures came
        self._last_live: Snapshot | None = None
        self._held = HeldFigures()
        self._diagnoser = Diagnoser()
        self._marker: str | None = None
        self._probing = False
        self._probe: ProbeEvent | None = None

    def add(self, event: Event) -> None:
        if isinstance(event, EngineReading):
            if self._reading and self._reading.info and event.info and event.info.model != self._reading.info.model:
                self._held, self._probe = (HeldFigures(), None) if event.info.model else (self._held, self._probe)
            self._reading = self._engine.add(event)
            if self._reading.replicas:
                self._figures_s = event.time_s
                if poll := self._engine.latest_poll:
                    self._timeline.revise(poll, self._engine.revised_from_s)
        elif isinstance(event, RequestReading):
            self._requests.add(event)
        elif isinstance(event, HardwareReading):
            self._hardware.add(event)
        elif isinstance(event, ModelReading):
            self._model = event
        elif isinstance(event, SourceStarted):
            self._hardware.expect(event.source, event.time_s, remote=event.remote)
        elif isinstance(event, Marker):
            self._marker = event.name
        elif isinstance(event, ProbeEvent):
            self._probing = event.running
            self._probe = event if event.speeds else self._probe
            if event.speeds and event.speeds.tokens_per_chunk:
                self._requests.tokens_per_chunk.probed = event.speeds.tokens_per_chunk

    def tick(self, now_s: float) -> Snapshot:
        """The snapshot at `now_s`, which also adds a point to the charts."""
        snapshot = self._snapshot(now_s)
        fresh = snapshot.age_s is None and snapshot.replicas and not snapshot.in_long_batch
        poll = self._engine.latest_poll if fresh else None
        marker, self._marker = self._marker, None
        snapshot = replace(snapshot, history=self._timeline.add(snapshot, poll, marker))
        if snapshot.from_requests:
            snapshot = replace(snapshot, history=self._timeline.amend(chart_changes(snapshot, self._requests.latest)))
        return replace(snapshot, diagnosis=self._diagnoser.examine(snapshot))

    def _snapshot(self, now_s: float) -> Snapshot:
        snapshot = self._server_state(now_s)
        if snapshot.status in ("ok", "no_metrics", "sleeping") and self._engine.replicas:
            snapshot = self._with_figures(snapshot)
        self._requests.tick(snapshot, self._engine.quirks)
        snapshot = with_requests(snapshot, self._requests.latest, self._engine.quirks)
        snapshot = self._with_probe(snapshot)
        snapshot = replace(snapshot, bandwidth=present_traffic(snapshot, self._model.problem))
        missing = missing_reasons(snapshot, dict(self._engine.quirks.missing))
        snapshot = replace(snapshot, missing=missing, estimated=self._estimated(snapshot))
        snapshot = replace(snapshot, held=self._held.update(snapshot))
        if snapshot.replicas:
            self._last_live = snapshot
        elif self._last_live and self._figures_s is not None and snapshot.status not in ("ok", "sleeping"):
            snapshot = replace(snapshot, age_s=now_s - self._figures_s, last_live=self._last_live)
        return snapshot

    def _server_state(self, now_s: float) -> Snapshot:
        setup, reading = self.setup, self._reading
        process = reading.process if reading else None
        placement = replace(
            setup.placement,
            pids=process.pids if process else (),
            local=setup.placement.local or process is not None,
            device=setup.placement.device or (None if process else self._model.device),
        )
        snapshot = Snapshot(
            now_s,
            setup.url,
            setup.name,
            "stale",
            "The server has not answered yet.",
            local=placement.local,
            simulated=setup.simulated,
            probing=self._probing,
            connecting=reading is None,
            restarts=self._engine.restarts,
            is_several_servers=self._engine.is_several_servers,
            restarted_s=self._engine.restarted_s,
            total=self._engine.total(),
            shape=self._model.shape,
            hardware=self._hardware.view(now_s, placement),
        )
        if reading is None:
            return snapshot
        silent_s = now_s - reading.time_s
        overdue_s = silent_s - setup.lag_s if reading.status == "ok" else 0.0
        is_late = overdue_s > max(_LATE_INTERVALS * setup.interval_s, _LEAST_LATE_S)
        if is_late and overdue_s > setup.interval_s + _LONGEST_REPLY_S:
            message = f"{setup.name} has not answered for {numbers.duration(silent_s)}. It may be hung or overloaded."
            return replace(snapshot, message=message, info=reading.info)
        return replace(
            snapshot,
            status=reading.status,
            message=reading.message,
            age_s=silent_s if is_late else None,
            side_effect=reading.quirks.side_effect,
            info=reading.info,
            in_long_batch=reading.in_long_batch,
        )

    def _with_figures(self, snapshot: Snapshot) -> Snapshot:
        now, views = self._engine.window()
        replicas = self._engine.replicas
        fullest = max(replicas, key=lambda replica: replica.kv_occupancy or 0.0)
        if now.cache_hit_rate is None and fullest.counters.prompt_tokens_cached is None:
            now = replace(now, cache_hit_rate=fullest.cache_hit_rate)
        if now.tokens_per_step is None:
            now = replace(now, tokens_per_step=fullest.tokens_per_step)
        running, waiting = _total([each.running for each in replicas]), _total([each.waiting for each in replicas])
        if snapshot.in_long_batch and running == 0:  # the batch is the first sign of a request
            running, now = 1.0, replace(now, prefill_tokens_per_s=None)
        return replace(
            snapshot,
            now=now,
            replicas=views,
            running=running,
            waiting=waiting,
            kv_occupancy=fullest.kv_occupancy,
            kv_pool_tokens=fullest.kv_pool_tokens,
            prefilling=self._engine.prefilling or snapshot.in_long_batch,
        )

    def _with_probe(self, snapshot: Snapshot) -> Snapshot:
        if self._probe is None or (speeds := self._probe.speeds) is None:
            return snapshot
        snapshot = replace(snapshot, probe=speeds, probe_age_s=max(snapshot.time_s - self._probe.time_s, 0.0))
        exposes_latency = any(replica.latest.latencies.itl is not None for replica in snapshot.replicas)
        if exposes_latency or snapshot.total.itl.mean_s or snapshot.status not in ("ok", "no_metrics"):
            return snapshot
        now = replace(snapshot.now, ttft=Latency(speeds.ttft_s), itl=Latency(ratio(1.0, speeds.decode_tokens_per_s)))
        figures = {"ttft_mean_s", "itl_mean_s", "bandwidth_bytes_per_s", "bandwidth_utilisation"}
        return replace(snapshot, now=now, from_probe=frozenset(figures))

    def _estimated(self, snapshot: Snapshot) -> frozenset[str]:
        quirks, replicas = self._engine.quirks, self._engine.replicas
        names = set(quirks.estimated | snapshot.from_probe)
        if not snapshot.bandwidth.measured:
            names |= {"bandwidth_bytes_per_s", "bandwidth_utilisation"}
        if self._engine.phases_estimated:
            names.add("prefill_share")
        if quirks.steps_may_repeat or any(replica.counters.steps is None for replica in replicas):
            names.add("steps_per_s")
        if quirks.counts_at_request_end:
            names |= {"decode_tokens_per_s", "prefill_tokens_per_s"}
        if self._engine.has_unreported_prefill:
            names.add("prefill_tokens_per_s")
        if snapshot.in_long_batch:
            names |= {"running", "waiting"}
        names = (names | snapshot.from_requests) - (snapshot.from_requests & self._requests.latest.exact)
        totals = snapshot.total
        in_total = {"prefill_share": totals.prefill_share, "ttft_mean_s": totals.ttft.mean_s}
        if "itl_mean_s" in snapshot.from_requests:
            in_total["itl_mean_s"] = totals.itl.mean_s
        values = headline(snapshot)
        return frozenset(
            name for name in names | snapshot.from_probe if values[name] is not None or in_total.get(name) is not None
        )


def _total(gauges: list[float | None]) -> float | None:
    known = [value for value in gauges if value is not None]
    return sum(known) if known else None
