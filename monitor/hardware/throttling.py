"""Which of the slowdown flags that an accelerator raises are really holding it back."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from phasetop.collectors.readings.hardware import DeviceReading
from phasetop.monitor.snapshot.hardware import Severity, Throttle

_LOADED_BUSY_SHARE = 0.2  # under a layer split, each of four cards works a quarter of the time
_LOADED_POWER_SHARE = 0.25
_AT_CAP_POWER_SHARE = 0.75
_BROKEN_SENSOR_POWER_SHARE = 2.0
_LOWERED_CAP_SHARE = 0.95
_AT_LIMIT_MARGIN_C, _HOTSPOT_MARGIN_C, _COOL_MARGIN_C = 2, 10, 15
_LEAST_TIME_SHARE = 0.05
_FAR_CLOCK_LOSS = 0.3  # healthy cards run up to 20% below their nominal maximum
_STUCK_CLOCK_SHARE, _STUCK_BUSY_SHARE, _STUCK_SAMPLES = 0.35, 0.8, 3
_HARMLESS = frozenset({"idle", "display_clock", "reliability"})
_SEVERITY_ORDER = ("critical", "warning", "info")


def is_loaded(reading: DeviceReading) -> bool:
    if reading.busy_share is not None:
        return reading.busy_share >= _LOADED_BUSY_SHARE
    power_share = _power_share(reading)  # MIG and Intel give no utilisation
    idle = reading.asleep or "idle" in (reading.slowdown_reasons or ())
    return not idle and (power_share is None or power_share >= _LOADED_POWER_SHARE)


def power_sensor_is_broken(reading: DeviceReading) -> bool:
    """Some laptop drivers report a frozen 588 W, along with a power cap that never lifts."""
    return (_power_share(reading) or 0) > _BROKEN_SENSOR_POWER_SHARE


def cap_is_lowered(reading: DeviceReading) -> bool:
    limit, default = reading.power_limit_watts, reading.default_power_limit_watts
    return limit is not None and default is not None and limit < default * _LOWERED_CAP_SHARE


def runs_freely(reading: DeviceReading) -> bool:
    """Whether this reading shows the clock that the card reaches at work with nothing holding it back."""
    flags = reading.slowdown_reasons
    timed = any(share >= _LEAST_TIME_SHARE for _, share in reading.slowdown_shares)
    return flags is not None and flags <= _HARMLESS and not timed and is_loaded(reading) and not _is_low(reading)


def _power_share(reading: DeviceReading) -> float | None:
    limit = reading.power_limit_watts or reading.default_power_limit_watts
    return reading.power_watts / limit if reading.power_watts is not None and limit else None


def _is_at_cap(reading: DeviceReading) -> bool:
    """Both the flag and its timer also run on cards that draw a fraction of their limit."""
    share = _power_share(reading)
    return is_loaded(reading) and (share is None or _AT_CAP_POWER_SHARE <= share <= _BROKEN_SENSOR_POWER_SHARE)


def _is_loaded_or_hot(reading: DeviceReading) -> bool:
    margin_c = reading.temperature_margin_c
    return is_loaded(reading) or (margin_c is not None and margin_c <= _AT_LIMIT_MARGIN_C)


def _has_hot_spot(reading: DeviceReading) -> bool:
    """RDNA3 and RDNA4 raise the hotspot flag at any temperature."""
    return reading.hotspot_margin_c is not None and reading.hotspot_margin_c <= _HOTSPOT_MARGIN_C


def _always(reading: DeviceReading) -> bool:
    return True


class _Rule(Struct, frozen=True):
    label: str
    severity: Severity
    believed: Callable[[DeviceReading], bool]
    at_once: bool = False  # a hardware signal that does not blip, so the latest reading is enough
    least_clock_loss: float | None = None  # for flags that are routinely set at full speed


_RULES = {
    "power_brake": _Rule("power brake", "critical", _always, at_once=True),
    "hardware_thermal": _Rule("overheating", "critical", _always, at_once=True),
    "hardware_slowdown": _Rule("hardware slowdown", "critical", _always),
    "thermal": _Rule("thermal", "warning", _is_loaded_or_hot),
    "hotspot_thermal": _Rule("hotspot thermal", "warning", _has_hot_spot),
    "thermal_pressure": _Rule("running warm", "info", is_loaded),
    "power_cap": _Rule("power cap", "info", _is_at_cap),
    "current_limit": _Rule("current limit", "info", _is_at_cap),
    "clock_setting": _Rule("clocks set low", "info", is_loaded, least_clock_loss=0.1),
    "sync_boost": _Rule("sync boost", "info", is_loaded, least_clock_loss=0.1),
    "board_limit": _Rule("board limit", "info", is_loaded, least_clock_loss=_FAR_CLOCK_LOSS),
    "reliability": _Rule("voltage limit", "info", is_loaded, least_clock_loss=_FAR_CLOCK_LOSS),
}


def judge_device(readings: Sequence[DeviceReading], free_clock_hz: float | None) -> tuple[Throttle, ...] | None:
    """Judge a window of readings, oldest first. `free_clock_hz` is the best clock seen while it `runs_freely`."""
    readings = [reading for reading in readings if reading.slowdown_reasons is not None or reading.slowdown_shares]
    if not readings:
        return None
    raised = {reason for reading in readings for reason in reading.slowdown_reasons or ()}
    raised.update(reason for reading in readings for reason, share in reading.slowdown_shares if share)
    found = {
        reason: throttle
        for reason in _RULES
        if reason in raised and (throttle := _judge_reason(reason, readings, free_clock_hz))
    }
    if "power_brake" in found or "hardware_thermal" in found:
        found.pop("hardware_slowdown", None)  # the general flag, which those two explain
    if not found and (stuck := _stuck_clock(readings, free_clock_hz)):
        return (stuck,)
    return worst_first(found.values())


def worst_first(throttles: Iterable[Throttle]) -> tuple[Throttle, ...]:
    return tuple(sorted(throttles, key=lambda item: (_SEVERITY_ORDER.index(item.severity), -(item.time_share or 0))))


def _flags_and_timers(reason: str, readings: Sequence[DeviceReading]) -> tuple[list[bool], list[float | None]]:
    """For each reading, as far as it can be believed."""
    believed = [_RULES[reason].believed(reading) for reading in readings]
    flags = [ok and reason in (reading.slowdown_reasons or ()) for ok, reading in zip(believed, readings, strict=True)]
    timers = [dict(reading.slowdown_shares).get(reason) for reading in readings]
    return flags, [share if ok or share is None else 0.0 for ok, share in zip(believed, timers, strict=True)]


def _judge_reason(reason: str, readings: Sequence[DeviceReading], free_clock_hz: float | None) -> Throttle | None:
    rule = _RULES[reason]
    flags, timers = _flags_and_timers(reason, readings)
    active = [flag or (share or 0) >= _LEAST_TIME_SHARE for flag, share in zip(flags, timers, strict=True)]
    if reason == "hardware_slowdown":  # blips on each change of performance state
        lasting = any(before and after for before, after in pairwise(active))
    else:
        lasting = sum(active) >= 2 or (rule.at_once and active[-1])
    time_share = _time_share(flags, [share for share in timers if share is not None])
    if not lasting or (time_share < _LEAST_TIME_SHARE and not rule.at_once):
        return None
    slowed = [reading for reading, is_active in zip(readings, active, strict=True) if is_active]
    lost = _clock_lost(slowed, free_clock_hz)
    if rule.least_clock_loss is not None and (lost or 0) < rule.least_clock_loss:
        return None
    label, severity = _qualify(reason, slowed[-1])
    return Throttle(reason, label, severity, time_share, lost)


def _time_share(flags: Sequence[bool], timers: Sequence[float]) -> float:
    """The driver's timer sees between our samples. Its unit is not certain, so it must roughly agree with the flag."""
    flagged = fmean(flags)
    return fmean(timers) if timers and fmean(timers) >= flagged / 10 else flagged


def _clock_lost(slowed: Sequence[DeviceReading], free_clock_hz: float | None) -> float | None:
    clocks = [reading.clock_hz for reading in slowed if reading.clock_hz]
    reference_hz = free_clock_hz or slowed[-1].max_clock_hz
    return max(1 - fmean(clocks) / reference_hz, 0.0) if clocks and reference_hz else None


def _qualify(reason: str, latest: DeviceReading) -> tuple[str, Severity]:
    """A stock power cap stays a note however much clock it takes: small and laptop cards always run at theirs."""
    rule = _RULES[reason]
    if reason == "power_cap" and latest.on_battery:
        return "power cap on battery", "warning"
    if reason == "power_cap" and cap_is_lowered(latest) and not latest.is_laptop:
        return "lowered power cap", "warning"
    if reason == "thermal" and (latest.temperature_margin_c or 0) >= _COOL_MARGIN_C:
        return "thermal (VRAM?)", rule.severity  # the flag also covers memory, whose sensor most cards hide
    return rule.label, rule.severity


def _is_low(reading: DeviceReading) -> bool:
    clock_hz, max_hz = reading.clock_hz, reading.max_clock_hz
    return bool(clock_hz and max_hz and clock_hz < max_hz * _STUCK_CLOCK_SHARE)


def _stuck_clock(readings: Sequence[DeviceReading], free_clock_hz: float | None) -> Throttle | None:
    """Hard at work on a fraction of its clock with no reason given, as a DGX Spark can be until it is unplugged."""
    busy = [reading for reading in readings if (reading.busy_share or 0) >= _STUCK_BUSY_SHARE]
    drawing_its_limit = any(_power_share(reading) is not None and _is_at_cap(reading) for reading in busy)
    if len(busy) < _STUCK_SAMPLES or drawing_its_limit or not all(map(_is_low, busy)):
        return None
    return Throttle(
        "low_clock", "clock stuck low", "warning", len(busy) / len(readings), _clock_lost(busy, free_clock_hz)
    )
