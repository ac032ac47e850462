"""What a rule is shown, and what it may answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Literal

from phasetop.collectors.readings.process import Launch
from phasetop.monitor.diagnosis.advice import advise
from phasetop.monitor.diagnosis.history.baseline import plain_step_s
from phasetop.monitor.diagnosis.history.server import ServerHistory
from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.findings import Finding
from phasetop.monitor.snapshot.hardware import DeviceView, HostLoad, Severity, Throttle
from phasetop.monitor.snapshot.server import Snapshot

CLEAR: Final = "clear"
SLOWER = 1.6  # times its own usual step: beyond what noise and a fuller context do
_SLOW = 0.75  # of the healthy band's lower edge
_LEAST_TOKENS = 16
_BAND_BATCH = 8  # the bands are from single streams, and hold until arithmetic starts to count
_ACTIVE_S = 3.0
_FRESH_PROBE_S = 10.0
_WORKING_CORES = 0.5
_NO_LAUNCH = Launch()


@dataclass(frozen=True, slots=True)
class Unchecked:
    why: str


# None: the rule does not apply to this kind of server, so it is not worth listing.
Outcome = Finding | Unchecked | Literal["clear"] | None

NO_HARDWARE = Unchecked("the server's hardware is not read; run phasetop on its machine")
NO_HOST = Unchecked("the server's CPU and RAM are not read; run phasetop on its machine")
NO_ROOFLINE = Unchecked("no healthy speed is known for this model, device and batch")


class RuleContext:
    """One tick of one target, with what several rules need worked out once."""

    def __init__(self, snapshot: Snapshot, trail: ServerHistory) -> None:
        self.snapshot, self.trail, self.now = snapshot, trail, snapshot.now
        self.launch = snapshot.info.launch if snapshot.info else _NO_LAUNCH
        devices = [each for each in snapshot.hardware.devices if each.age_s is None]
        self.all_gpus = [each for each in devices if each.kind == "gpu" and each.key != "given"]
        self.gpus = [each for each in self.all_gpus if each.serving]
        self.host = next((each for each in devices if each.kind == "cpu"), None)
        self.host_load: HostLoad | None = self.host.host_load if self.host else None
        self.server_cores = self.host_load.server_cores if self.host_load else None
        self.on_cpu = self.host is not None and self.host.serving
        self.fresh_probe = snapshot.probe_age_s is not None and snapshot.probe_age_s <= _FRESH_PROBE_S
        self.has_no_metrics = snapshot.running is None and snapshot.now.generated_tokens is None
        self.active = (
            snapshot.time_s - trail.worked_s <= _ACTIVE_S
            or (self.fresh_probe and bool(snapshot.from_probe))
            or (self.has_no_metrics and (self.server_cores or 0.0) >= _WORKING_CORES)
        )
        self.timed = self.fresh_probe if snapshot.from_probe else (self.now.generated_tokens or 0) >= _LEAST_TOKENS
        self.tokens_per_s = self.now.stream_tokens_per_s if self.timed else None  # as one user sees it
        self.step_s = plain_step_s(self.now) if self.timed else None
        # One stream's speed between prefills.
        per_step = max(self.now.tokens_per_step or 1.0, 1.0)
        self.step_tokens_per_s = per_step / self.step_s if self.step_s else self.tokens_per_s
        view = snapshot.bandwidth
        self.utilisation = view.decode_utilisation if self.timed and not view.suspect else None
        if self.step_s and view.decode_utilisation is None and view.ceiling_tokens_per_s and not view.suspect:
            self.utilisation = per_step / self.step_s / view.ceiling_tokens_per_s
        self.band = view.healthy_band if self.utilisation else None
        # A large batch may rightly fall short of the band, but one that reaches it is healthy all the more.
        is_large = (self.now.batch or 1.0) > _BAND_BATCH
        if self.band and is_large and (view.at_most or (self.utilisation or 0.0) < self.band[0]):
            self.band = None
        usual = trail.baseline.usual
        self.slowdown = self.step_s / usual.step_s if usual and self.step_s else None
        self.recently_probed = snapshot.time_s - trail.probed_s <= max(self.now.span_s, _ACTIVE_S)

    @property
    def is_below_band(self) -> bool:
        return self.band is not None and (self.utilisation or 0.0) < _SLOW * self.band[0]

    @property
    def is_slow(self) -> bool:
        """Measured, against the hardware or against the server's own past."""
        return self.is_below_band or (self.slowdown or 0.0) >= SLOWER

    @property
    def is_at_healthy_speed(self) -> bool:
        return self.band is not None and (self.utilisation or 0.0) >= self.band[0] and not self.is_slow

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

    def finding(
        self,
        advice: str,
        severity: Severity,
        summary: str,
        evidence: Iterable[str | None],
        cost: str | None = None,
        gain: str | None = None,
        weight: float = 0.0,
        **values: object,
    ) -> Finding:
        """`advice` is the finding's id, with a variant after a dot. `values` fill the blanks in its text."""
        short_fix, fix = advise(advice, self.snapshot.info, values)
        lines = tuple(filter(None, evidence))
        return Finding(advice.partition(".")[0], severity, summary, lines, fix, short_fix, cost, gain, weight)


def throttle_of(device: DeviceView | None, *reasons: str) -> Throttle | None:
    return next((each for each in device.throttling or () if each.reason in reasons), None) if device else None


def band_text(band: tuple[float, float]) -> str:
    return f"{band[0] * 100:.0f}–{band[1]:.0%}"


def gain(change: str, before: float, after: float) -> str | None:
    if after < 1.1 * before:
        return None
    return f"{change}: about {numbers.number(before)} → {numbers.number(after)} tok/s"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + ("" if round(count) == 1 else "s")
