"""What to say when no rule gives a warning."""

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.signs.queue import HARMFUL_WAIT_S, LASTING_QUEUE_S, queue_wait_s
from phasetop.monitor.formats.numbers import ago, count, counted, duration, marked, number
from phasetop.monitor.snapshot.findings import VERDICTS, VerdictKind
from phasetop.monitor.snapshot.shown import shown

IDLE = "Idle: no verdict on speed until there is a request or a probe"
_NO_FIGURES = "No live figures from this server: only a probe can judge its speed"
_SILENT_S, _LONG_SILENCE_S = 3.0, 12.0
_SEVERAL_STREAMS = 1.5

Verdict = tuple[str, VerdictKind]


def verdict(context: RuleContext, awaits_warning: bool, noted: bool) -> Verdict:
    """The line, and its kind. `noted`: a note that is not good news stands beside the line."""
    snapshot = context.snapshot
    if snapshot.status not in ("ok", "no_metrics"):
        return snapshot.message or "", "unavailable"
    if symptom := _symptom(context):
        return symptom
    if not context.active:
        if context.has_no_metrics:
            return _last_probe(context, "No live figures") or _NO_FIGURES, "no_figures"
        return _last_probe(context, "Idle") or _idle(context), "idle"
    if context.tokens_per_s is None:
        return _without_speed(context)
    kind = _kind_with_speed(context, awaits_warning, noted)
    return f"{VERDICTS[kind].title}: {_figures(context)}", kind


def _last_probe(context: RuleContext, opening: str) -> str | None:
    """Someone who has just probed is not to be asked for a probe."""
    probe, age_s = context.snapshot.probe, context.snapshot.probe_age_s
    if probe is None or not probe.decode_tokens_per_s or age_s is None:
        return None
    speeds = f"{number(probe.decode_tokens_per_s)} tok/s, first token in {duration(probe.ttft_s)}"
    return f"{opening}. The probe, {ago(age_s)}: {speeds}"


def _idle(context: RuleContext) -> str:
    unseen = context.snapshot.requests.partial and "running" in context.snapshot.from_requests
    return "No request in sight, though other clients may reach the server unseen" if unseen else IDLE


def _symptom(context: RuleContext) -> Verdict | None:
    """Something is amiss, and no rule has named a cause."""
    snapshot, history = context.snapshot, context.history
    if history.queue.length_s >= LASTING_QUEUE_S and (wait_s := queue_wait_s(context)) >= HARMFUL_WAIT_S:
        why = "behind a prompt" if snapshot.prefilling else "for a reason that cannot be seen"
        return f"{count(history.queue.ticks[-1].waiting)} waiting about {duration(wait_s)}, {why}", "unexplained_queue"
    if context.tokens_are_live and history.frozen_s >= _SILENT_S and not snapshot.prefilling:
        return f"Busy, with no token for {duration(history.frozen_s)}", "no_tokens"
    if context.tokens_are_live and history.frozen_s >= _LONG_SILENCE_S:
        return f"No token for {duration(history.frozen_s)}: a long prompt, or a hang", "no_tokens"
    if failed := round(context.now.failed_requests or 0):
        ended = counted(max(context.now.ended_requests or 0, failed), "request")
        return f"{VERDICTS['errors'].title}: {failed:,} of the last {ended}", "errors"
    return None


def _without_speed(context: RuleContext) -> Verdict:
    snapshot, now = context.snapshot, context.now
    if snapshot.prefilling:
        return "Reading a prompt: no verdict until tokens flow", "too_early"
    # The first reading has no count of tokens either, since it takes two to make one.
    if now.generated_tokens is None and (context.has_no_metrics or now.span_s > 0) and not snapshot.probing:
        return _NO_FIGURES, "no_figures"
    return "Working: too few tokens yet for a verdict", "too_early"


def _kind_with_speed(context: RuleContext, awaits_warning: bool, noted: bool) -> VerdictKind:
    if awaits_warning:
        return "checking"
    if context.is_slow:
        return "slow"
    if noted:
        return "notes_only"
    # With no healthy speed to compare, or no sight of the queue, a bad server could pass every check that can be made.
    return "healthy" if context.is_at_healthy_speed and context.snapshot.waiting is not None else "no_fault_found"


def _figures(context: RuleContext) -> str:
    snapshot = context.snapshot
    speed = marked(number(context.tokens_per_s), shown(snapshot, "itl_mean_s").estimated)
    parts = [f"{speed} tok/s" + (" each" if (context.now.batch or 1.0) >= _SEVERAL_STREAMS else "")]
    if context.recently_probed:  # its tiny and cached prompts would pull the window's mean down
        if context.fresh_probe and snapshot.probe and snapshot.probe.ttft_s is not None:
            parts.append(f"first token in {duration(snapshot.probe.ttft_s)}")
    elif (ttft := shown(snapshot, "ttft_mean_s")).value is not None:
        parts.append(f"first token in {ttft.text}")
    if snapshot.waiting == 0:
        parts.append("no queue")
    return ", ".join(parts)
