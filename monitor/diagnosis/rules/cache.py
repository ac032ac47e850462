"""A prefix cache that should be saving work, and is not."""

from phasetop.monitor.diagnosis.context import CLEAR, Outcome, RuleContext, Unchecked
from phasetop.monitor.diagnosis.history.prompt_patterns import Pattern
from phasetop.monitor.formats.numbers import count, duration, number

_NOTICED_S = 0.4  # of needless prefill in each turn
_SHOWN_S = 30.0  # after the last such prompt: an agent thinks between its turns
_LISTED = 5
_TOO_FEW = "So few prompts could grow like this by chance. Watch a few more turns to be sure."


def cache_defeated(case: RuleContext) -> Outcome:
    snapshot, log = case.snapshot, case.trail.prompts
    if snapshot.total.prompt_tokens_computed is None:
        return Unchecked("the server does not count prompt tokens") if case.active else None
    pattern, speed = log.pattern, snapshot.total.prefill_speed_tokens_per_s
    if pattern is None or (snapshot.time_s - pattern.prompts[-1].time_s > _SHOWN_S and not snapshot.prefilling):
        return _no_pattern(case) if case.active else None
    computed = sum(each.computed for each in pattern.prompts[-_LISTED:]) / len(pattern.prompts[-_LISTED:])
    wasted = computed - pattern.new_tokens
    whole_s = computed / speed if speed else snapshot.total.prefill_s or snapshot.total.ttft.mean_s
    if whole_s is None or wasted < computed / 2 or whole_s * wasted / computed < _NOTICED_S:
        return CLEAR
    if pattern.kind == "alike" and not _is_costly(case, computed, whole_s):
        return CLEAR
    wasted_s, off = whole_s * wasted / computed, case.launch.prefix_caching is False
    state = "is off" if off else "defeated" if pattern.certain else "may be defeated"
    return case.finding(
        "cache_defeated.off" if off else "cache_defeated",
        "warning" if pattern.certain else "info",
        f"Cache {state}: a turn rereads {count(wasted)} tokens, {duration(wasted_s)}",
        (
            *_evidence(pattern, snapshot.total.prompt_tokens_cached is not None),
            "The server was started with its prefix cache off." if off else None,
            "This is a fault only if these are turns of one conversation, or share their start.",
            _TOO_FEW if pattern.kind == "growing" and not pattern.certain else None,
        ),
        cost=f"{duration(wasted_s)} more before every reply",
        gain=f"a working cache: prefill about {duration(whole_s)} → {duration(whole_s - wasted_s)}"
        if pattern.new_tokens
        else None,
        weight=wasted,
    )


def _is_costly(case: RuleContext, tokens: float, prefill_s: float) -> bool:
    """A mere suspicion is worth a line only where prefill is what people wait for."""
    share = case.now.prefill_share if case.now.prefill_share is not None else case.snapshot.total.prefill_share
    return (share or 0.0) >= 0.5 and (prefill_s >= 1 or tokens >= 2048) and not case.trail.queue.beats


def _no_pattern(case: RuleContext) -> Outcome:
    latest = list(case.trail.prompts.prompts)[-3:]
    if len(latest) < 3:
        return Unchecked("it takes several prompts to tell")
    if all(each.missed for each in latest):
        return Unchecked("long prompts miss the cache, but they may simply be unrelated")
    return CLEAR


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
