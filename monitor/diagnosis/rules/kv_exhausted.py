"""Requests that wait, or are preempted, for lack of room in the KV pool."""

import math

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.queue import (
    HARMFUL_WAIT_S,
    NOTHING_MOVES,
    has_lasting_queue,
    is_frozen,
    pool_is_the_limit,
    queue_wait_s,
    stated_slots,
    wait_reason,
)
from phasetop.monitor.formats.numbers import (
    count,
    counted,
    duration,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

_TIGHT_POOL = 0.8
_HEADROOM = 0.8  # of the requests that run now: so many would fit with room to grow


def _check(context: RuleContext) -> Outcome:
    has_queue = has_lasting_queue(context)
    if has_queue and is_frozen(context):
        return NOTHING_MOVES
    queued = has_queue and pool_is_the_limit(context)
    preemptions = sum(tick.preemptions for tick in context.history.recent if not tick.probing)
    # A preemption frees part of the pool, so the polls can miss its peak; but priorities preempt with room to spare.
    is_tight = _fullest(context) >= _TIGHT_POOL or context.snapshot.kv_occupancy is None
    if queued or (preemptions and is_tight):
        return _fault(context, preemptions, queued)
    return _reserved(context) if has_queue and wait_reason(context) == "kv_reserved" else CLEAR


def _preemptions_if_tight(context: RuleContext) -> Unseen | None:
    if context.now.preemptions is not None or _fullest(context) < _TIGHT_POOL:
        return None
    return Unseen("the pool is nearly full, and the server does not count preemptions")


def _fullest(context: RuleContext) -> float:
    return max((tick.kv_occupancy or 0.0 for tick in context.history.recent), default=0.0)


def _fault(context: RuleContext, preemptions: float, queued: bool) -> Fault:
    snapshot, recent, fullest = context.snapshot, context.history.recent, _fullest(context)
    waiting = snapshot.waiting or 0.0
    harm = [f"{count(amount)} {what}" for amount, what in ((preemptions, "preempted"), (waiting, "waiting")) if amount]
    span = duration(recent[-1].time_s - recent[0].time_s + recent[0].elapsed_s)
    pool = f" of its {count(snapshot.kv_pool_tokens)} tokens" if snapshot.kv_pool_tokens else ""
    return Fault(
        "warning" if queued or waiting or preemptions > 1 else "info",
        f"KV exhausted: {', '.join(harm) or 'requests wait'}" + (f", {percent(fullest)} full" if fullest else ""),
        (
            f"The KV pool reached {percent(fullest)}{pool}." if fullest else None,
            f"{counted(preemptions, 'preemption')} in the last {span}." if preemptions else None,
            f"{count(waiting)} waiting and {count(snapshot.running)} running." if waiting else None,
        ),
        cost="a preempted request stops in mid-answer and is computed again" if preemptions else _wait(context),
        weight=preemptions + waiting,
        blanks={"slots": max(math.floor((snapshot.running or 1.0) / context.replica_count * _HEADROOM), 1)},
    )


def _wait(context: RuleContext) -> str:
    return f"about {duration(queue_wait_s(context))} before a request starts"


def _reserved(context: RuleContext) -> Fault:
    snapshot = context.snapshot
    return Fault(
        "warning" if queue_wait_s(context) >= HARMFUL_WAIT_S else "info",
        f"KV reserved: {count(snapshot.waiting)} wait though the pool is {percent(snapshot.kv_occupancy)} full",
        (
            f"{count(snapshot.running)} run, of the {count(stated_slots(context))} that may.",
            "The scheduler keeps room for all the output that each request's max_tokens allows.",
        ),
        cause="reserved",
        cost=_wait(context),
        weight=snapshot.waiting or 0.0,
    )


RULE = Rule(
    "kv_exhausted",
    "a full KV pool",
    _check,
    needs=(needs.real_users, needs.kv_pool, needs.queue, _preemptions_if_tight),
    confirm_s=0,
    advice={
        "": Advice("enlarge the pool", "Give the KV pool more memory, or run at most {slots} requests at once."),
        "reserved": Advice(
            "lower max_tokens",
            "In the clients, lower max_tokens to what a reply needs. Or give the KV pool more memory.",
        ),
    },
    explanation=Explanation(
        title="KV pool exhausted",
        what="The running requests fill the KV pool, so others wait or are preempted. More slots would make it worse.",
        how="Preemptions rise with the pool over 80% full, or a queue lasts while the pool has no room for another "
        "request or the engine has promised the rest to those that run. A full pool alone is no fault.",
        helps="An 8-bit KV type, more memory for the pool, or fewer requests at once.",
    ),
)
