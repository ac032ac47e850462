"""A server that answers, while its requests make no progress."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.queue import (
    NOTHING_MOVES,
    may_read_unseen,
)
from phasetop.monitor.formats.numbers import (
    count,
    duration,
    number,
    percent,
)
from phasetop.monitor.snapshot.hardware import DeviceView

# How long nothing may move: when the hardware rests, when it cannot be seen, and when it may be reading a prompt.
_RESTING_S, _UNSEEN_S, _UNSEEN_PREFILL_S, _WORKING_S = 12.0, 25.0, 120.0, 300.0
_PAUSE_S = 3.0
_SURE = 2  # times that patience: then it is a hang, although the hardware cannot be seen
_IDLE_POWER_SHARE, _IDLE_CORES = 0.3, 0.05
_SPINNING_CORES_PER_GPU = 1.5  # a thread that waits for a GPU keeps its core busy


def _check(context: RuleContext) -> Outcome:
    snapshot, frozen_s = context.snapshot, context.history.frozen_s
    if not context.tokens_are_live:  # then only a scheduler that has stopped reporting shows it
        frozen_s = min(frozen_s, _report_age_s(context))
    if snapshot.in_long_batch or frozen_s < _PAUSE_S:
        return CLEAR if context.now.generated_tokens or not context.tokens_are_live else DOES_NOT_APPLY
    rests, hardware = _hardware_rests(context)
    if frozen_s < _patience_s(context, rests):
        return NOTHING_MOVES
    if snapshot.running:
        summary = f"Looks hung: {count(snapshot.running)} running, no token for {duration(frozen_s)}"
    else:
        summary = f"Looks hung: {count(snapshot.waiting)} wait, and none has started for {duration(frozen_s)}"
    is_silent = _report_age_s(context) >= _RESTING_S
    return Fault(
        "critical" if rests or (rests is None and frozen_s >= _SURE * _patience_s(context, rests)) else "warning",
        summary,
        (
            "The server answers, but its token counts and KV use stand still.",
            f"Its scheduler last reported {duration(_report_age_s(context))} ago." if is_silent else None,
            hardware,
        ),
        cost="no request can finish",
        weight=frozen_s,
    )


def _report_age_s(context: RuleContext) -> float:
    return max((view.latest.report_age_s or 0.0 for view in context.snapshot.replicas), default=0.0)


def _patience_s(context: RuleContext, rests: bool | None) -> float:
    if rests is False:
        return _WORKING_S
    if rests and context.on_cpu:
        return _RESTING_S
    if context.snapshot.running and may_read_unseen(context):
        return _UNSEEN_PREFILL_S
    return _RESTING_S if rests else _UNSEEN_S


def _hardware_rests(context: RuleContext) -> tuple[bool | None, str | None]:
    """With the evidence. Utilisation is no sign of progress: a kernel that spins shows 100%, at idle power."""
    gpus, cores = context.gpus, context.server_cores
    if gpus and all(gpu.power_watts is not None and gpu.power_limit_watts for gpu in gpus):
        gpu = max(gpus, key=_power_share)
        rests = _power_share(gpu) < _IDLE_POWER_SHARE and (cores or 0.0) < _SPINNING_CORES_PER_GPU * len(gpus) + 1
        drawn = f"{number(gpu.power_watts)} of {number(gpu.power_limit_watts)} W"
        return rests, f"The GPU shows {percent(gpu.mean_busy_share)} use while drawing {drawn}."
    if context.on_cpu and cores is not None:
        return cores < _IDLE_CORES, f"The server keeps {number(cores)} CPU cores busy."
    return None, None


def _power_share(gpu: DeviceView) -> float:
    return (gpu.power_watts or 0.0) / (gpu.power_limit_watts or 1.0)


RULE = Rule(
    "hung",
    "a hang",
    _check,
    needs=(needs.live_tokens, needs.queue),
    confirm_s=0,
    advice={
        "": Advice("restart it", "Save the server's log and the output of dmesg, then restart it."),
    },
    explanation=Explanation(
        title="Hung",
        what="The server answers its health checks, but its running requests make no progress, or none of those "
        "that wait is started.",
        how="Token counts and KV use stand still: for 12 s if the hardware rests, for 25 s if it cannot be seen, "
        "and for minutes if a long prompt could be the reason.",
        helps="Only a restart. Keep the log first.",
    ),
)
