"""What to say when no rule has anything to say, and where a request's wait goes."""

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rules.over_time import thinking_s
from phasetop.monitor.diagnosis.rules.traffic import LASTING_QUEUE_S, queue_wait_s
from phasetop.monitor.formats.numbers import count, duration, number
from phasetop.monitor.snapshot.findings import VerdictKind

IDLE = "Idle: no verdict on speed until there is a request or a probe"
BLIND = "No live figures from this server: only a probe can judge its speed"
SLOW = "Slow, with no visible cause"
_SILENT_S, _LONG_SILENCE_S = 3.0, 12.0
_RECENT_LOAD_S = 120.0


def verdict(case: RuleContext, suspicious: bool, noted: bool) -> tuple[str, VerdictKind]:
    """The line, and its kind.

    `suspicious`: a warning awaits confirmation. `noted`: a note that is not good news stands beside the line.
    """
    snapshot, trail = case.snapshot, case.trail
    if snapshot.status not in ("ok", "no_metrics"):
        return snapshot.message or "", "unavailable"
    if not case.active:
        return (BLIND, "no_figures") if case.has_no_metrics else (IDLE, "idle")
    if trail.queue.length_s >= LASTING_QUEUE_S and (wait_s := queue_wait_s(case)) >= 1:
        why = "behind a prompt" if snapshot.prefilling else "for a reason that cannot be seen"
        return f"{count(trail.queue.beats[-1].waiting)} waiting about {duration(wait_s)}, {why}", "unexplained_queue"
    if trail.frozen_s >= _SILENT_S and not snapshot.prefilling and case.now.generated_tokens is not None:
        return f"Busy, with no token for {duration(trail.frozen_s)}", "no_tokens"
    if trail.frozen_s >= _LONG_SILENCE_S and case.now.generated_tokens is not None:
        return f"No token for {duration(trail.frozen_s)}: a long prompt, or a hang", "no_tokens"
    if case.tokens_per_s is None:
        if snapshot.prefilling:
            return "Reading a prompt: no verdict until tokens flow", "too_early"
        # The first reading has no count of tokens either, since it takes two to make one.
        uncounted = (
            case.now.generated_tokens is None and (case.has_no_metrics or case.now.span_s > 0) and not snapshot.probing
        )
        return (BLIND, "no_figures") if uncounted else ("Working: too few tokens yet for a verdict", "too_early")
    parts = [f"{number(case.tokens_per_s)} tok/s" + (" each" if (case.now.batch or 1.0) >= 1.5 else "")]
    if case.recently_probed:  # its tiny and cached prompts would pull the window's mean down
        if case.fresh_probe and snapshot.probe and snapshot.probe.ttft_s is not None:
            parts.append(f"first token in {duration(snapshot.probe.ttft_s)}")
    elif case.now.ttft.mean_s is not None:
        parts.append(f"first token in {'~' * ('ttft_mean_s' in snapshot.estimated)}{duration(case.now.ttft.mean_s)}")
    if snapshot.waiting == 0:
        parts.append("no queue")
    if suspicious:
        return f"Checking: {', '.join(parts)}", "checking"
    if case.is_slow:
        return f"{SLOW}: {', '.join(parts)}", "slow"
    if noted:
        return f"No clear fault: {', '.join(parts)}", "notes_only"
    # With no healthy speed to compare, a slow server could pass every check that can be made.
    if not case.is_at_healthy_speed:
        return f"No fault found: {', '.join(parts)}", "no_fault_found"
    return f"Nothing is wrong: {', '.join(parts)}", "healthy"


def wait_split(case: RuleContext) -> tuple[tuple[str, float], ...]:
    """Of a mean request in the window, or else since phasetop attached, or else of the last probe."""
    snapshot, reloads = case.snapshot, case.trail.loads.reloads
    now, total, probe = case.now, snapshot.total, snapshot.probe
    figures = now if now.decode_s is not None and now.prefill_s is not None else total
    load_s = reloads[-1].load_s if reloads and snapshot.time_s - reloads[-1].time_s <= _RECENT_LOAD_S else None
    queue_s, prefill_s, decode_s, thought_s = figures.queue_s, figures.prefill_s, figures.decode_s, None
    if prefill_s is None and figures.ttft.mean_s is not None:
        prefill_s = max(figures.ttft.mean_s - (queue_s or 0.0), 0.0)
    if decode_s is None and figures.itl.mean_s and figures.requests and figures.generated_tokens:
        decode_s = figures.itl.mean_s * figures.generated_tokens / figures.requests
    if probe is not None and (snapshot.from_probe or thinking_s(case) or (case.recently_probed and case.fresh_probe)):
        thought_s = thinking_s(case) or None
        whole_s = (probe.output_tokens or 0.0) / probe.decode_tokens_per_s if probe.decode_tokens_per_s else None
        load_s, queue_s, prefill_s = probe.load_s, None, probe.ttft_s
        decode_s = None if whole_s is None else max(whole_s - (thought_s or 0.0), 0.0)
    parts = (
        ("load", load_s),
        ("queue", queue_s),
        ("prefill", prefill_s),
        ("thinking", thought_s),
        ("decode", decode_s),
    )
    return tuple((name, seconds) for name, seconds in parts if seconds is not None)
