"""Faults that show only in the course of time: hangs, reloads, thinking, and a loss of speed."""

from phasetop.monitor.diagnosis.context import CLEAR, SLOWER, Outcome, RuleContext, Unchecked, counted
from phasetop.monitor.formats.numbers import count, duration, number, percent

# How long nothing may move: when the hardware rests, when it cannot be seen, and when it may be reading a prompt.
_RESTING_S, _UNSEEN_S, _UNSEEN_PREFILL_S, _WORKING_S = 12.0, 25.0, 120.0, 300.0
_PAUSE_S = 3.0
_IDLE_POWER_SHARE, _IDLE_CORES = 0.3, 0.05
_RELOAD_SHOWN_S = 120.0
_SLOW_LOAD_S = 2.0
_PROBE_SHOWN_S = 300.0
_TRUSTED_BASELINE_S = 300.0
_TOO_SOON = "nothing moves, but a long prompt may be the reason; watch for longer"


def _hardware_rests(case: RuleContext) -> tuple[bool, str] | None:
    """Utilisation is no sign of progress: a kernel that spins shows 100%, at idle power."""
    powers = [(gpu.power_watts, gpu.power_limit_watts, gpu.mean_busy_share) for gpu in case.gpus]
    if powers and all(watts is not None and limit for watts, limit, _ in powers):
        watts, limit, busy = max(powers, key=lambda each: (each[0] or 0.0) / (each[1] or 1.0))
        rests = (watts or 0.0) < _IDLE_POWER_SHARE * (limit or 0.0) and (case.server_cores or 0.0) < 1.5 * len(
            powers
        ) + 1
        return rests, f"The GPU shows {percent(busy)} use while drawing {number(watts)} of {number(limit)} W."
    if case.on_cpu and case.server_cores is not None:
        return case.server_cores < _IDLE_CORES, f"The server keeps {number(case.server_cores)} CPU cores busy."
    return None


def hung(case: RuleContext) -> Outcome:
    snapshot, frozen_s = case.snapshot, case.trail.frozen_s
    if case.now.generated_tokens is None or "decode_tokens_per_s" in snapshot.estimated:
        return Unchecked("the server has no live count of tokens")
    if snapshot.in_long_batch or (frozen_s < _PAUSE_S and case.now.generated_tokens):
        return CLEAR
    if frozen_s < _RESTING_S:
        return Unchecked(_TOO_SOON) if frozen_s >= _PAUSE_S else None
    rests, hardware = _hardware_rests(case) or (None, None)
    # One batch of a prompt moves nothing until it is over, and with no KV gauge a whole prompt moves nothing.
    in_batch = any(slot.phase == "prefill" for view in snapshot.replicas for slot in view.latest.slots)
    if in_batch or snapshot.kv_occupancy is None:
        needed_s = _WORKING_S if rests is False else _UNSEEN_PREFILL_S
    else:
        needed_s = _RESTING_S if rests else _UNSEEN_S if rests is None else _WORKING_S
    if frozen_s < needed_s:
        return Unchecked(_TOO_SOON)
    return case.finding(
        "hung",
        "critical" if rests else "warning",
        f"Looks hung: {count(snapshot.running)} running, no token for {duration(frozen_s)}",
        ("The server answers, but its token counts and KV use stand still.", hardware),
        cost="no request can finish",
        weight=frozen_s,
    )


def reloading(case: RuleContext) -> Outcome:
    reloads = case.trail.loads.reloads
    if len(reloads) < 2 or case.snapshot.time_s - reloads[-1].time_s > _RELOAD_SHOWN_S:
        return CLEAR if case.active else None
    times = [each.load_s for each in reloads if each.load_s]
    load_s = sum(times) / len(times) if times else None
    limits = sorted({limit for each in reloads if not each.swapped for limit in each.context_limits if limit})
    after_idle = all(each.after_idle for each in reloads)
    swapped = any(each.swapped for each in reloads)
    advice = "reloading.idle" if after_idle and not swapped else "reloading.swap" if swapped else "reloading"
    span = duration(case.snapshot.time_s - reloads[0].time_s)
    # Someone who tries models in turn, or comes back after a break, may not mind a quick load.
    harmful = (load_s or 0.0) >= _SLOW_LOAD_S if after_idle else len(reloads) >= 3 or not swapped
    return case.finding(
        advice,
        "warning" if harmful else "info",
        f"Reloading: the model was loaded again {len(reloads)} times in {span}",
        (
            f"{counted(len(reloads), 'load')} of a model that had been loaded before"
            + (f", about {duration(load_s)} each." if load_s else "."),
            f"Its context went between {' and '.join(map(number, limits))} tokens." if len(limits) > 1 else None,
            "Models are taking each other's place." if swapped else None,
            "Each time it had been unloaded while idle." if after_idle else None,
        ),
        cost=f"{f'about {duration(load_s)}' if load_s else 'a load'} and an empty prefix cache, each time",
        weight=len(reloads),
    )


def thinking_s(case: RuleContext) -> float | None:
    """All of the probe's reply, where it ended before the answer began."""
    probe, age_s = case.snapshot.probe, case.snapshot.probe_age_s
    if probe is None or probe.ttft_s is None or (age_s or 0.0) > _PROBE_SHOWN_S:
        return None
    if probe.first_answer_s is not None:
        return max(probe.first_answer_s - probe.ttft_s, 0.0)
    speed = probe.decode_tokens_per_s
    return probe.output_tokens / speed if probe.output_tokens and speed else None


def hidden_thinking(case: RuleContext) -> Outcome:
    seconds, probe = thinking_s(case), case.snapshot.probe
    if seconds is None or probe is None:
        return Unchecked("only a probe can see it") if case.active else None
    # Most reasoning outlasts a probe's short reply, so this is the usual case.
    if probe.first_answer_s is None:
        return case.finding(
            "hidden_thinking",
            "info",
            f"Thinking: the model reasons {duration(seconds)}+ before it answers",
            (f"The probe's replies were still reasoning when they ended, after {number(probe.output_tokens)} tokens.",),
            cost=f"over {duration(seconds)} for each reply; the answers may be the better for it",
        )
    if seconds < max(1.0, probe.ttft_s or 0.0):
        return CLEAR
    tokens = seconds * probe.decode_tokens_per_s if probe.decode_tokens_per_s else None
    return case.finding(
        "hidden_thinking",
        "info",
        f"Thinking: the model reasons {duration(seconds)} before it answers",
        (
            f"The probe's first token came after {duration(probe.ttft_s)}, "
            f"and the first of its answer after {duration(probe.first_answer_s)}.",
            f"That is about {number(tokens)} tokens which many clients hide." if tokens else None,
        ),
        cost=f"{duration(seconds)} for each reply; the answers may be the better for it",
    )


def slower_than_before(case: RuleContext) -> Outcome:
    usual, speed = case.trail.baseline.usual, case.step_tokens_per_s
    if usual is None or case.slowdown is None or speed is None:
        return Unchecked("there is no earlier speed at this batch and context yet")
    if case.slowdown < SLOWER:
        return CLEAR
    # Where the context in use is not reported, a longer one could be the whole reason.
    comparable = case.now.context_tokens is not None
    return case.finding(
        "slower_than_before",
        "warning" if usual.seen_s >= _TRUSTED_BASELINE_S and comparable else "info",
        f"Slower than before, cause unknown: {number(speed * case.slowdown)} → {number(speed)} tok/s",
        (
            f"A decode step takes {duration(case.step_s)}. "
            f"It took {duration(usual.step_s)} over {duration(usual.seen_s)} of like work.",
            None if comparable else "The context in use is not reported, and a longer one would also be slower.",
        ),
        cost=f"decode is {number(case.slowdown)}× slower",
        weight=case.slowdown,
    )
