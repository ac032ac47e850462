"""Heat or a power limit that holds the clock down."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    clock_evidence,
    name_of,
)
from phasetop.monitor.formats.numbers import (
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import DeviceView, Severity, Throttle

_HEAT = frozenset({"thermal", "hardware_thermal", "hotspot_thermal", "thermal_pressure"})
_POWER = frozenset({"power_cap", "current_limit", "power_brake", "hardware_slowdown"})
_SOME_CLOCK, _MUCH_CLOCK = 0.1, 0.3  # lost; healthy cards run up to 20% below their nominal maximum
_SHOWN_LOSS = 0.005
_LASTING = 0.5  # of the time


def _check(context: RuleContext) -> Outcome:
    found = [
        (throttle, device)
        for device in _devices(context)
        for throttle in device.throttling or ()
        if _counts(context, throttle)
    ]
    if not found:
        return CLEAR
    throttle, device = max(found, key=lambda pair: (pair[0].severity == "critical", pair[0].clock_lost_share or 0.0))
    return _fault(context, throttle, device)


def _devices(context: RuleContext) -> list[DeviceView]:
    return context.gpus or ([context.host] if context.host and context.on_cpu else [])


def _slowdown_reasons(context: RuleContext) -> Unseen | None:
    for device in _devices(context):
        if device.heat_is_unseen:
            return Unseen("this CPU reports no temperature")
        if device.throttling is None:
            return Unseen(device.throttling_missing or "the driver does not report it")
    return None


def _counts(context: RuleContext, throttle: Throttle) -> bool:
    if throttle.reason in _HEAT:
        return throttle.severity != "info" or context.is_slow
    # Its stock power cap is how a card at full load is meant to run.
    far_too_slow = context.is_slow and (throttle.clock_lost_share or 0.0) >= _MUCH_CLOCK
    return throttle.reason in _POWER and (throttle.severity != "info" or far_too_slow)


def _severity(context: RuleContext, throttle: Throttle) -> Severity:
    lost = throttle.clock_lost_share
    if throttle.reason in _POWER and throttle.severity == "info":
        return "info"
    if context.is_slow and (lost is None or lost >= _SOME_CLOCK):
        return "critical" if throttle.severity == "critical" else "warning"
    # Nobody chooses heat or a brake, and prefill loses what the clock loses. A cap may be a choice, and a cheap one.
    unchosen = throttle.reason in _HEAT or throttle.severity == "critical"
    lasting = (throttle.time_share or 0.0) >= _LASTING
    return "warning" if unchosen and lasting and (lost or 0.0) >= _MUCH_CLOCK else "info"


def _cause(throttle: Throttle, device: DeviceView) -> str:
    if throttle.reason in _HEAT:
        return "heat"
    if throttle.severity == "critical":
        return "supply"
    if device.on_battery:
        return "battery"
    return "cap" if device.raisable_power_limit_watts else "fixed_cap"


def _fault(context: RuleContext, throttle: Throttle, device: DeviceView) -> Fault:
    lost = throttle.clock_lost_share
    clock = f", clock −{percent(lost)}" if lost and lost >= _SHOWN_LOSS else ""
    return Fault(
        _severity(context, throttle),
        f"{name_of(context, device)} throttled: {throttle.label}{clock}",
        (
            f"The driver gave this reason {percent(throttle.time_share)} of the time." if throttle.time_share else None,
            clock_evidence(device),
            context.speed_evidence(),
        ),
        cause=_cause(throttle, device),
        cost=f"prefill slows with the clock, by about {percent(lost)}; decode by less" if lost else None,
        gain=context.gain_to_healthy("at full clock"),
        weight=lost or 0.0,
        blanks={"watts": round(device.raisable_power_limit_watts or 0)},
    )


RULE = Rule(
    "throttled",
    "throttling",
    _check,
    needs=(needs.placement, _slowdown_reasons),
    advice={
        "heat": Advice(
            "improve the cooling",
            "Clear the airflow and raise the fan speed. On NVIDIA, a lower limit (nvidia-smi -pl WATTS) gives a "
            "steadier clock. On a Mac, choose High Power mode.",
        ),
        "cap": Advice("raise the power limit", "Raise the limit to {watts} W. On NVIDIA: nvidia-smi -pl {watts}."),
        "supply": Advice("check the power supply", "Check the card's power cables and the supply's rating."),
        "battery": Advice("plug it in", "Plug the laptop in: on battery its GPU gets a fraction of its power."),
        "fixed_cap": Advice(
            "look elsewhere first",
            "This limit cannot be raised from here. On a laptop, choose the performance profile and use the "
            "full-size adapter.",
        ),
    },
    explanation=Explanation(
        title="Throttled",
        what="Heat or a power limit holds the clock down, and it costs speed.",
        how="The driver gives a lasting reason, and the clock has fallen. A warning needs a measured loss of "
        "speed, or heat that takes 30% of the clock. A card at its stock power cap and a healthy speed is no "
        "finding.",
        helps="Airflow, fans, the power limit, and the mains adapter.",
    ),
)
