"""What a rule is shown: one tick of one server, with what several rules need worked out once."""

from phasetop.collectors.readings.process import Launch
from phasetop.monitor.diagnosis.history.baseline import plain_step_s
from phasetop.monitor.diagnosis.history.server import ServerHistory
from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.hardware import HostLoad
from phasetop.monitor.snapshot.server import Snapshot

SLOWER = 1.6  # times its own usual step: beyond what noise and a fuller context do
_SLOW = 0.75  # of the healthy band's lower edge
_LEAST_TOKENS = 16
_BAND_BATCH = 8  # the bands are from single streams, and hold until arithmetic starts to count
_ACTIVE_S = 3.0
_FRESH_PROBE_S = 10.0
_WORKING_CORES = 0.5
_LEAST_GAIN = 1.1
_NO_LAUNCH = Launch()


class RuleContext:
    def __init__(self, snapshot: Snapshot, history: ServerHistory) -> None:
        self.snapshot, self.history, self.now = snapshot, history, snapshot.now
        self.launch = snapshot.info.launch if snapshot.info else _NO_LAUNCH
        self.replica_count = max(len(snapshot.replicas), 1)
        self._find_devices()
        self._judge_activity()
        self._time_steps()
        self._set_against_ceiling()

    def _find_devices(self) -> None:
        devices = [each for each in self.snapshot.hardware.devices if each.age_s is None]
        self.all_gpus = [each for each in devices if each.kind == "gpu" and each.key != "given"]
        self.gpus = [each for each in self.all_gpus if each.serving]
        self.host = next((each for each in devices if each.kind == "cpu"), None)
        self.host_load: HostLoad | None = self.host.host_load if self.host else None
        self.server_cores = self.host_load.server_cores if self.host_load else None
        self.on_cpu = self.host is not None and self.host.serving

    def _judge_activity(self) -> None:
        snapshot, now = self.snapshot, self.now
        self.fresh_probe = snapshot.probe_age_s is not None and snapshot.probe_age_s <= _FRESH_PROBE_S
        self.recently_probed = snapshot.time_s - self.history.probed_s <= max(now.span_s, _ACTIVE_S)
        self.has_no_metrics = now.generated_tokens is None and snapshot.running is None and not snapshot.waiting
        self.active = (
            snapshot.time_s - self.history.worked_s <= _ACTIVE_S
            or (self.fresh_probe and bool(snapshot.from_probe))
            or (self.has_no_metrics and (self.server_cores or 0.0) >= _WORKING_CORES)
        )
        # An engine's own estimate of the rate comes from counts that move only when a request ends.
        in_lumps = "decode_tokens_per_s" in snapshot.estimated - snapshot.from_requests
        self.tokens_are_live = now.decode_tokens_per_s is not None and not in_lumps

    def _time_steps(self) -> None:
        now, usual = self.now, self.history.baseline.usual
        self.timed = self.fresh_probe if self.snapshot.from_probe else (now.generated_tokens or 0) >= _LEAST_TOKENS
        self.tokens_per_s = now.stream_tokens_per_s if self.timed else None  # as one user sees it
        self.step_s = plain_step_s(now) if self.timed else None
        # One stream's speed between prefills.
        per_step = max(now.tokens_per_step or 1.0, 1.0)
        self.step_tokens_per_s = per_step / self.step_s if self.step_s else self.tokens_per_s
        self.slowdown = self.step_s / usual.step_s if usual and self.step_s else None

    def _set_against_ceiling(self) -> None:
        view = self.snapshot.bandwidth
        self.utilisation = view.decode_utilisation if self.timed and not view.suspect else None
        if self.step_s and view.decode_utilisation is None and view.ceiling_tokens_per_s and not view.suspect:
            self.utilisation = (self.step_tokens_per_s or 0.0) / view.ceiling_tokens_per_s
        self.band = view.healthy_band if self.utilisation else None
        # A large batch may rightly fall short of the band, but one that reaches it is healthy all the more.
        is_large = (self.now.batch or 1.0) > _BAND_BATCH
        if self.band and is_large and (view.at_most or (self.utilisation or 0.0) < self.band[0]):
            self.band = None

    @property
    def is_below_band(self) -> bool:
        return self.band is not None and (self.utilisation or 0.0) < _SLOW * self.band[0]

    @property
    def is_slow(self) -> bool:
        """Measured, against the hardware or against the server's own past."""
        return self.is_below_band or (self.slowdown or 0.0) >= SLOWER

    @property
    def is_at_healthy_speed(self) -> bool:
        return self.reaches_published_runs and not self.is_slow

    @property
    def reaches_published_runs(self) -> bool:
        """The band's margin keeps a server from being called slow, but is no evidence that it is fast."""
        lowest = self.snapshot.bandwidth.lowest_published
        return self.band is not None and (self.utilisation or 0.0) >= (lowest or self.band[0])

    def speed_evidence(self) -> str | None:
        speed = self.step_tokens_per_s
        if speed is None:
            return None
        text = f"Each stream decodes at {numbers.number(speed)} tok/s"
        if self.band:
            text += f", ~{numbers.percent(self.utilisation)} of the bandwidth ceiling (healthy: {band_text(self.band)})"
        if self.slowdown and self.slowdown >= SLOWER:
            text += f"; it was {numbers.number(speed * self.slowdown)} at this batch and context"
        return text + "."

    def gain_to_healthy(self, change: str) -> str | None:
        """What the server did before, or else the middle of the healthy band."""
        speed = self.step_tokens_per_s
        if speed and self.slowdown and self.slowdown >= SLOWER:
            return gain(change, speed, speed * self.slowdown)
        if speed and self.band and self.utilisation:
            return gain(change, speed, speed * sum(self.band) / 2 / self.utilisation)
        return None


def band_text(band: tuple[float, float]) -> str:
    return f"{band[0] * 100:.0f}–{band[1]:.0%}"


def gain(change: str, before: float | None, after: float | None) -> str | None:
    """Of a change that would take one stream from one speed to another."""
    if not before or not after or after < _LEAST_GAIN * before:
        return None
    return f"{change}: about {numbers.number(before)} → {numbers.number(after)} tok/s"
