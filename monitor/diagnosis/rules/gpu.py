"""A GPU that is slowed, shared or badly connected."""

from phasetop.monitor.diagnosis.context import CLEAR, NO_HARDWARE, Outcome, RuleContext, Unchecked, throttle_of
from phasetop.monitor.formats.numbers import GIB, gibibytes, gigabytes, number, percent
from phasetop.monitor.roofline.layout import PCIE_LANE_BYTES_PER_S
from phasetop.monitor.snapshot.hardware import DeviceView, Severity, Throttle

_HEAT = frozenset({"thermal", "hardware_thermal", "hotspot_thermal", "thermal_pressure"})
_POWER = frozenset({"power_cap", "current_limit", "power_brake", "hardware_slowdown"})
_SOME_CLOCK, _MUCH_CLOCK = 0.1, 0.3  # lost; healthy cards run up to 20% below their nominal maximum
_NARROW_LINK_BYTES_PER_S = 8e9
_RIVAL_BUSY_SHARE = 0.3
_POOR_PREFILL = 0.15  # of the peak


def _clock(device: DeviceView) -> str | None:
    if not device.clock_hz:
        return None
    most = f" of {number(device.max_clock_hz / 1e6)}" if device.max_clock_hz else ""
    power = f", drawing {number(device.power_watts)} W" if device.power_watts else ""
    heat = f", at {number(device.temperature_c)} °C" if device.temperature_c is not None else ""
    return f"It runs at {number(device.clock_hz / 1e6)}{most} MHz{power}{heat}."


def _which(case: RuleContext, device: DeviceView) -> str:
    return "CPU" if device.kind == "cpu" else f"GPU {device.index}" if len(case.gpus) > 1 else "GPU"


def throttled(case: RuleContext) -> Outcome:
    devices = case.gpus or ([case.host] if case.host and case.on_cpu else [])
    if not devices:
        return NO_HARDWARE
    found = [
        (throttle, device)
        for device in devices
        for throttle in device.throttling or ()
        # A power cap is how a card at full load is meant to run.
        if throttle.reason in _HEAT | _POWER
        and (throttle.severity != "info" or (case.is_slow and throttle.reason in _HEAT))
    ]
    if not found:
        if case.on_cpu and devices[0].temperature_c is None:
            return Unchecked("this CPU reports no temperature")
        unread = next((device for device in devices if device.throttling is None), None)
        return Unchecked(unread.throttling_missing or "the driver does not report it") if unread else CLEAR
    throttle, device = max(found, key=lambda pair: (pair[0].severity == "critical", pair[0].clock_lost_share or 0.0))
    lost, heat = throttle.clock_lost_share, throttle.reason in _HEAT
    clock = f", clock −{percent(lost)}" if lost and lost >= 0.005 else ""
    return case.finding(
        "throttled.heat" if heat else "throttled.cap" if throttle.severity != "critical" else "throttled.supply",
        _throttle_severity(case, throttle),
        f"{_which(case, device)} throttled: {throttle.label}{clock}",
        (
            f"The driver gave this reason {percent(throttle.time_share)} of the time." if throttle.time_share else None,
            _clock(device),
            case.speed_evidence(),
        ),
        cost=f"prefill slows with the clock, by about {percent(lost)}; decode by less" if lost else None,
        gain=case.gain_to_healthy("at full clock"),
        weight=lost or 0.0,
    )


def _throttle_severity(case: RuleContext, throttle: Throttle) -> Severity:
    lost = throttle.clock_lost_share
    if case.is_slow and (lost is None or lost >= _SOME_CLOCK):
        return "critical" if throttle.severity == "critical" else "warning"
    # Nobody chooses heat or a brake, and prefill loses what the clock loses. A cap may be a choice, and a cheap one.
    unchosen = throttle.reason in _HEAT or throttle.severity == "critical"
    lasting = (throttle.time_share or 0.0) >= 0.5
    return "warning" if unchosen and lasting and (lost or 0.0) >= _MUCH_CLOCK else "info"


def clocks_stuck(case: RuleContext) -> Outcome:
    if not case.gpus:
        return None if case.on_cpu else NO_HARDWARE
    for gpu in case.gpus:
        if throttle := throttle_of(gpu, "low_clock"):
            return case.finding(
                "clocks_stuck",
                "info" if case.is_at_healthy_speed else "warning",
                f"{_which(case, gpu)} clock stuck low: {number((gpu.clock_hz or 0.0) / 1e6)} MHz under load",
                (_clock(gpu), "It is hard at work, and the driver gives no reason.", case.speed_evidence()),
                cost=f"{percent(throttle.clock_lost_share)} of its clock",
                gain=case.gain_to_healthy("at full clock"),
            )
    return CLEAR if all(gpu.clock_hz for gpu in case.gpus) else Unchecked("the driver does not report the clock")


def gpu_shared(case: RuleContext) -> Outcome:
    if not case.gpus:
        return None if case.on_cpu else NO_HARDWARE
    others = [process for gpu in case.gpus for process in gpu.other_processes]
    if not others:
        return CLEAR
    held = sum(process.memory_bytes or 0 for process in others)
    info, busy_while_idle = case.snapshot.info, case.trail.gpu_busy_while_idle
    rival_busy = busy_while_idle if (busy_while_idle or 0.0) >= _RIVAL_BUSY_SHARE else None
    crowded_out = held >= GIB and info is not None and info.gpu_share is not None and info.gpu_share < 0.98
    saturated = busy_while_idle is None and max(gpu.mean_busy_share or 0.0 for gpu in case.gpus) >= 0.9
    # The driver does not say which process is busy, so an idle one must not take the blame for a slow server.
    if not crowded_out and not (rival_busy and not case.is_at_healthy_speed) and not (case.is_slow and saturated):
        return CLEAR
    names = ", ".join(f"{process.name} (pid {process.pid})" for process in others[:3])
    return case.finding(
        "gpu_shared",
        "warning" if crowded_out or (rival_busy and case.is_slow) else "info",
        "GPU shared: another program " + (f"holds {gibibytes(held)} GiB of it" if held else "computes on it"),
        (
            f"Also on the GPU: {names}.",
            f"The GPU was {percent(rival_busy)} busy while the server was idle." if rival_busy else None,
            "Part of the model did not fit beside it." if crowded_out else None,
            case.speed_evidence(),
        ),
        gain=case.gain_to_healthy("the GPU to itself"),
    )


def slow_gpu_link(case: RuleContext) -> Outcome:
    launch = case.launch
    # Under a layer split only one activation crosses the link for each token.
    chatty = (launch.tensor_parallel or 1) > 1 or launch.split_mode in ("row", "tensor")
    if not chatty or (len(case.gpus) == 1 and case.host is not None):
        return None
    links = [(gpu, gpu.link_under_load) for gpu in case.gpus if not gpu.memory_is_shared]
    speeds = [(PCIE_LANE_BYTES_PER_S.get(link.generation, 0.0) * link.width, gpu, link) for gpu, link in links if link]
    if not speeds:
        return Unchecked("the GPUs' links have not been read under load") if links or not case.gpus else None
    speed, gpu, link = min(speeds, key=lambda each: each[0] or float("inf"))
    prefill = case.snapshot.bandwidth.prefill_utilisation
    long_prompts = (case.now.prompt_tokens_computed or 0.0) >= 1000 * (case.now.requests or 1.0)
    slow_prefill = prefill is not None and long_prompts and prefill < _POOR_PREFILL
    if not 0 < speed <= _NARROW_LINK_BYTES_PER_S or not (slow_prefill or case.is_slow):
        return CLEAR
    return case.finding(
        "slow_gpu_link",
        "warning",
        f"Slow link: GPU {gpu.index} shares every layer over PCIe {link.generation} ×{link.width}",
        (
            f"Under load that link carries at most {gigabytes(speed)} GB/s. NVLink, if there is one, is not read.",
            f"Prefill reaches ~{percent(prefill)} of the GPUs' peak arithmetic." if slow_prefill else None,
            case.speed_evidence(),
        ),
        cost="the GPUs wait for each other twice in every layer, most of all in prefill",
        gpus=len(case.gpus),
    )
