"""A server that spends most of its time reading prompts."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.prompt_patterns import LONG_TOKENS
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.queue import (
    HARMFUL_WAIT_S,
    has_lasting_queue,
    queue_wait_s,
)
from phasetop.monitor.formats.numbers import (
    count,
    duration,
    number,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

_MOSTLY = 0.6
_RECENT_WINDOWS = 3
_SLOW_PROMPT_S = 1.0
_BACKED_UP_S, _LEAST_STARTS = 10.0, 3
_WELL_CACHED = 0.5


def _check(context: RuleContext) -> Outcome:
    now = context.now
    if (now.prefill_share or 0.0) < _MOSTLY or context.recently_probed:
        return CLEAR
    tokens, speed = _mean_prompt_tokens(context), now.prefill_speed_tokens_per_s
    if not tokens or not speed:
        return Unseen("most of the time goes to a prompt whose size is not known yet")
    backed_up = _is_backed_up(context)
    if not backed_up and (tokens / speed < _SLOW_PROMPT_S or tokens < LONG_TOKENS):
        return CLEAR
    return _fault(context, tokens, speed, backed_up)


def _mean_prompt_tokens(context: RuleContext) -> float | None:
    oldest_s = context.snapshot.time_s - _RECENT_WINDOWS * context.now.span_s
    prompts = [each for each in context.history.prompts.prompts if each.time_s >= oldest_s]
    return (
        sum(each.computed * each.count for each in prompts) / sum(each.count for each in prompts) if prompts else None
    )


def _is_backed_up(context: RuleContext) -> bool:
    queue = context.history.queue
    lasts = has_lasting_queue(context) and queue.length_s >= _BACKED_UP_S
    return lasts and queue.starts >= _LEAST_STARTS and queue.wait_s >= HARMFUL_WAIT_S


def _fault(context: RuleContext, tokens: float, speed: float, backed_up: bool) -> Fault:
    now, utilisation = context.now, context.snapshot.bandwidth.prefill_utilisation
    if backed_up:
        what, wait_s = f"{count(context.history.queue.ticks[-1].waiting)} wait behind prompts", queue_wait_s(context)
    else:
        what, wait_s = f"{count(tokens)}-token prompts take {duration(tokens / speed)} each", 0.0
    # Until the cache is cleared of blame, a faster GPU would be dear advice.
    cache_is_cleared = (now.cache_hit_rate or 0.0) >= _WELL_CACHED or "proxy" in context.snapshot.requests.sources
    return Fault(
        "warning" if backed_up else "info",
        f"Prefill-bound: {what}",
        (
            f"Reading prompts takes {percent(now.prefill_share)} of the busy time, at {number(speed)} tok/s.",
            f"That is ~{percent(utilisation)} of the device's peak arithmetic." if utilisation else None,
        ),
        cause="" if cache_is_cleared else "maybe_cache",
        cost=f"about {duration(tokens / speed + wait_s)} before the first token",
    )


RULE = Rule(
    "prefill_bound",
    "long prompts",
    _check,
    needs=(needs.real_users, needs.phases, needs.prompt_sizes),
    advice={
        "": Advice(
            "send less, or reuse it",
            "Send shorter prompts, or put what they share first so that it is cached. "
            "Prefill needs arithmetic: a smaller quant will not speed it up, but a faster or second GPU will.",
        ),
        "maybe_cache": Advice(
            "is the cache missed?",
            "If these prompts are turns of a chat or share their start, the cache is missing them: give --proxy PORT "
            "and point the client at it, to see where they change. If they are unrelated, send shorter ones.",
        ),
    },
    explanation=Explanation(
        title="Prefill-bound",
        what="Most of the time goes to reading prompts. Nothing is broken, and faster decode would not help.",
        how="Prefill takes 60% of the busy time, and a second or more for a mean prompt. It is a warning only if a "
        "queue lasts behind it.",
        helps="Shorter prompts, a shared start that can be cached, or more FLOPs.",
    ),
)
