"""A defeated cache, as far as the sizes of prompts betray it."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.prompt_patterns import Pattern
from phasetop.monitor.diagnosis.rule import CLEAR, Fault, Outcome
from phasetop.monitor.formats.numbers import (
    count,
    duration,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen

_NOTICED_S = 0.4  # of needless prefill in each turn
_SHOWN_S = 30.0  # after the last such prompt: an agent thinks between its turns
_LISTED = 5
_LEAST_PROMPTS, _ENOUGH_PROMPTS = 3, 8
_MOSTLY_PREFILL, _SLOW_PREFILL_S, _VERY_LONG_TOKENS = 0.5, 1.0, 2048
_TOO_FEW = "So few prompts could grow like this by chance. Watch a few more turns to be sure."
_ASK_THE_PROXY = "Give --proxy PORT and point the client at it, to see whether and where the prompt changes."


def judge_by_sizes(context: RuleContext) -> Outcome:
    snapshot, pattern = context.snapshot, context.history.prompts.pattern
    if pattern is None or (snapshot.time_s - pattern.prompts[-1].time_s > _SHOWN_S and not snapshot.prefilling):
        return _without_pattern(context)
    latest = pattern.prompts[-_LISTED:]
    computed = sum(each.computed for each in latest) / len(latest)
    wasted_share, speed = 1 - pattern.new_tokens / computed, snapshot.total.prefill_speed_tokens_per_s
    whole_s = computed / speed if speed else snapshot.total.prefill_s or snapshot.total.ttft.mean_s
    if whole_s is None:
        return Unseen("prompts miss the cache, and the time that they take is not reported")
    if wasted_share < 0.5 or whole_s * wasted_share < _NOTICED_S:
        return CLEAR
    if pattern.kind == "alike" and not _is_costly(context, computed, whole_s):
        return _without_pattern(context)
    return _fault(context, pattern, computed * wasted_share, whole_s * wasted_share, whole_s)


def _is_costly(context: RuleContext, tokens: float, prefill_s: float) -> bool:
    """A mere suspicion is worth a line only where prefill is what people wait for."""
    now, total = context.now, context.snapshot.total
    share = total.prefill_share if now.prefill_share is None else now.prefill_share
    is_long = prefill_s >= _SLOW_PREFILL_S or tokens >= _VERY_LONG_TOKENS
    return (share or 0.0) >= _MOSTLY_PREFILL and is_long and not context.history.queue.ticks


def _without_pattern(context: RuleContext) -> Outcome:
    prompts = list(context.history.prompts.prompts)
    latest = prompts[-_LEAST_PROMPTS:]
    # A few more turns would show a pattern, if there is one.
    suspect = 0 < len(prompts) < _ENOUGH_PROMPTS and prompts[-1].missed and len(prompts) > 1
    if len(latest) < _LEAST_PROMPTS:
        return Unseen("it takes several prompts to tell", needs.GIVE_PROXY, suspect)
    if sum(each.missed for each in latest) > 1:
        return Unseen("long prompts miss the cache, but they may be unrelated", needs.GIVE_PROXY, suspect)
    return CLEAR


def _fault(context: RuleContext, pattern: Pattern, wasted: float, wasted_s: float, whole_s: float) -> Fault:
    is_off = context.launch.prefix_caching is False
    state = "is off" if is_off else "defeated" if pattern.certain else "may be defeated"
    saving = f"a working cache: prefill about {duration(whole_s)} → {duration(whole_s - wasted_s)}"
    return Fault(
        "warning" if pattern.certain else "info",
        f"Cache {state}: a turn rereads {count(wasted)} tokens, {duration(wasted_s)}",
        (
            *_evidence(pattern, context.snapshot.total.prompt_tokens_cached is not None),
            "The server was started with its prefix cache off." if is_off else None,
            "This is a fault only if these are turns of one conversation, or share their start.",
            _TOO_FEW if pattern.kind == "growing" and not pattern.certain else None,
        ),
        cause="off" if is_off else "",
        cost=f"{duration(wasted_s)} more before every reply",
        gain=saving if pattern.new_tokens else None,
        weight=wasted,
        caveat=None if is_off else _ASK_THE_PROXY,
        unsure=not pattern.certain and len(context.history.prompts.prompts) < _ENOUGH_PROMPTS,
    )


def _evidence(pattern: Pattern, counts_cached: bool) -> tuple[str, ...]:
    latest = pattern.prompts[-_LISTED:]
    computed = "Tokens computed for the last prompts: " + "; ".join(number(each.computed) for each in latest) + "."
    if pattern.kind == "alike":
        return computed, "Prompts so close in length are usually one template, which should be cached."
    if pattern.kind == "collapsed":
        return computed, f"Just before, prompts like these needed only about {number(pattern.new_tokens)}."
    growth = f"Each prompt is only about {number(pattern.new_tokens)} tokens longer than an earlier one."
    if not counts_cached:
        return computed, growth
    if not (cached := latest[-1].cached):
        return computed, growth, "None of it comes from the cache."
    return computed, growth, f"The cached part stays at {number(cached)} tokens, so the text changes just after them."
