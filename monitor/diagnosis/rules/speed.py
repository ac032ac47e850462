"""Decode speed set against the roofline: why it is low, or why it can go no higher."""

from phasetop.monitor.diagnosis.context import CLEAR, NO_ROOFLINE, Outcome, RuleContext, Unchecked, band_text, gain
from phasetop.monitor.formats.numbers import count, gigabytes, number, percent, size
from phasetop.monitor.snapshot.hardware import Severity

_FAR_BELOW = 0.6  # of the healthy band's lower edge
_SLOW_KV_TYPES = frozenset({"q4_1", "q5_0", "q5_1"})
_SINGLE_STREAM = 1.3
_NEAR_CEILING = 0.6  # where no band is known
_LONG_CONTEXT_TOKENS, _KV_SHARE = 8192, 0.25
_POOR_YIELD = 1.15  # tokens a step


def _speculates(case: RuleContext) -> bool:
    return case.launch.speculative or bool(case.now.drafted_per_step) or (case.now.tokens_per_step or 1.0) > 1.1


def _known_slow_path(case: RuleContext) -> tuple[str, str, str] | None:
    """The advice that fits, a few words, and a sentence."""
    launch, devices = case.launch, case.snapshot.hardware.serving
    nvidia = any("NVIDIA" in f"{each.name} {each.hardware_class}" for each in devices)
    types = {launch.key_type, launch.value_type} - {None}
    if nvidia and launch.backend == "vulkan":
        return "slow_kernels.backend", "Vulkan on an NVIDIA card", "CUDA is usually the faster backend on this card."
    if nvidia and (len(types) > 1 or types & _SLOW_KV_TYPES):
        pair = f"{launch.key_type}/{launch.value_type}"
        return "slow_kernels.kv", f"KV types {pair}", f"Usual CUDA builds have no fast attention kernel for {pair}."
    if launch.rocm_aiter is False and any("Instinct" in each.name for each in devices):
        return "slow_kernels.aiter", "AITER is off", "AMD's tuned kernels for Instinct cards are not switched on."
    return None


def slow_kernels(case: RuleContext) -> Outcome:
    path = _known_slow_path(case)
    if case.band is None or case.utilisation is None:
        if path and case.utilisation is not None and case.utilisation < 0.2:
            return case.finding(path[0], "info", f"Slow kernels? {path[1]}", (path[2], case.speed_evidence()))
        view = case.snapshot.bandwidth
        return Unchecked(why) if (why := view.ceiling_missing or view.suspect) else NO_ROOFLINE
    if case.utilisation >= (0.75 if path else _FAR_BELOW) * case.band[0] or _speculates(case):
        return CLEAR
    if path is None:
        return case.finding(
            "slow_kernels",
            "info",
            f"Slow, cause unknown: ~{percent(case.utilisation)} of the ceiling, not {band_text(case.band)}",
            (case.speed_evidence(), "With clocks and placement in order, the usual cause is the build or its backend."),
            gain=case.gain_to_healthy("a healthy set-up"),
        )
    return case.finding(
        path[0],
        "warning",
        f"Slow kernels: {path[1]}, ~{percent(case.utilisation)} of the ceiling",
        (case.speed_evidence(), path[2]),
        gain=case.gain_to_healthy("fast kernels"),
    )


def eager_mode(case: RuleContext) -> Outcome:
    if not any(device.kind == "gpu" for device in case.snapshot.hardware.serving):
        return None
    if not case.launch.eager:
        return CLEAR if case.snapshot.local else Unchecked("the server's flags are not visible from here")
    if case.is_at_healthy_speed:
        return CLEAR
    busy = max((gpu.mean_busy_share for gpu in case.gpus if gpu.mean_busy_share is not None), default=None)
    starved = busy is not None and busy < 0.85
    if busy is not None and not starved:
        return CLEAR
    return case.finding(
        "eager_mode",
        "warning" if starved and case.is_below_band else "info",
        "CUDA graphs are off" + (f": the GPU works {percent(busy)} of the time" if starved else ""),
        (
            "The server's flags turn them off, so the CPU launches each kernel of a step by itself.",
            f"The server keeps {number(case.server_cores)} CPU cores busy." if case.server_cores else None,
            case.speed_evidence(),
        ),
        cost="a fixed time in every step, which weighs most on small models",
        gain=case.gain_to_healthy("with graphs"),
    )


def speculation_not_paying(case: RuleContext) -> Outcome:
    now, view = case.now, case.snapshot.bandwidth
    if not _speculates(case):
        return None
    per_step, speed = now.tokens_per_step, case.step_tokens_per_s
    if per_step is None or speed is None or (now.steps or 0) < 30:
        return Unchecked("too few steps were counted")
    # The least that a healthy server would do with no drafts at all.
    plain = (
        view.ceiling_tokens_per_s / max(per_step, 1.0) * case.band[0]
        if case.band and view.ceiling_tokens_per_s
        else None
    )
    losing = plain is not None and speed < 0.85 * plain
    wasted = per_step < _POOR_YIELD and (now.drafted_per_step or 0.0) >= 1
    if not losing and not wasted:
        return CLEAR if plain else Unchecked("only a run without speculation can tell")
    severity: Severity = "warning" if losing else "info"
    drafts = f"{number(now.drafted_per_step)} are drafted, and {percent(now.draft_acceptance)} of those accepted"
    return case.finding(
        "speculation_not_paying",
        severity,
        f"Speculation does not pay: {per_step:.1f} tokens a step, {number(speed)} tok/s",
        (
            f"A step yields {per_step:.2f} tokens" + (f"; {drafts}." if now.drafted_per_step else "."),
            f"Without it, a healthy server would reach at least {number(plain)} tok/s." if plain else None,
            "Only a run with it off settles the matter.",
        ),
        cost="every step pays for drafts that it mostly throws away" if wasted else "drafting costs more than it saves",
        gain=gain("without speculation", speed, plain) if plain else None,
    )


def long_context(case: RuleContext) -> Outcome:
    view, now, speed = case.snapshot.bandwidth, case.now, case.step_tokens_per_s
    if view.kv_bytes is None or not view.weight_bytes or now.context_tokens is None:
        return Unchecked("the context in use, or the model's KV size, is not known")
    tokens, share = now.context_tokens / max(now.batch or 1.0, 1.0), view.kv_bytes / (view.kv_bytes + view.weight_bytes)
    # A loss far beyond what the KV bytes explain has some other cause.
    if speed is None or tokens < _LONG_CONTEXT_TOKENS or share < _KV_SHARE or case.is_below_band:
        return CLEAR
    return case.finding(
        "long_context",
        "info",
        f"Long context: {count(tokens)} tokens cost ~{percent(share)} of decode speed",
        (
            f"A step reads {size(view.kv_bytes)} of KV beside {size(view.weight_bytes)} of weights.",
            case.speed_evidence(),
        ),
        cost=f"~{percent(share)} of every step",
        gain=gain("half the context, or 8-bit KV in place of 16", speed, speed / (1 - share / 2)),
    )


def at_ceiling(case: RuleContext) -> Outcome:
    snapshot, now, speed = case.snapshot, case.now, case.step_tokens_per_s
    view, shape = snapshot.bandwidth, snapshot.shape
    if case.utilisation is None or speed is None or shape is None or shape.rough or _speculates(case):
        return None
    waits_elsewhere = snapshot.waiting or ((now.prefill_share or 0.0) >= 0.5 and not case.recently_probed)
    if (now.batch or 1.0) > _SINGLE_STREAM or waits_elsewhere or view.compute_bound or case.is_slow:
        return None
    if case.utilisation < (case.band[0] if case.band else _NEAR_CEILING):
        return None
    step_bytes = (view.weight_bytes or 0.0) + (view.kv_bytes or 0.0)
    return case.finding(
        "at_ceiling",
        "info",
        f"Nothing is broken: {number(speed)} tok/s is ~{percent(case.utilisation)} of the ceiling",
        (
            f"Each token reads {size(step_bytes)}, and the memory delivers {gigabytes(view.ceiling_bytes_per_s)} GB/s: "
            f"at most {number(view.ceiling_tokens_per_s)} tok/s.",
            f"Healthy set-ups like this one reach {band_text(case.band)}." if case.band else None,
        ),
        gain=gain(
            "weights of half the size", speed, speed * step_bytes / (step_bytes - (view.weight_bytes or 0.0) / 2)
        ),
    )
