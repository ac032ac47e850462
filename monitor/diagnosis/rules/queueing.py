"""A queue behind the limit on requests that run at once."""

import math

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.queue import (
    FULL_POOL,
    HARMFUL_WAIT_S,
    NOTHING_MOVES,
    has_lasting_queue,
    is_frozen,
    plateau,
    pool_is_the_limit,
    queue_wait_s,
    slots_are_full,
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

_CHECK_THE_LIMIT = "The limit is not reported, so first check that it is {limit}; if it is higher, leave it."


def _check(context: RuleContext) -> Outcome:
    history = context.history
    if not has_lasting_queue(context):
        return CLEAR
    if is_frozen(context):
        return NOTHING_MOVES
    if history.lopsided or pool_is_the_limit(context) or any(tick.preemptions for tick in history.recent):
        return DOES_NOT_APPLY  # another rule names this queue
    slots = stated_slots(context)
    if limit := slots if slots_are_full(context) else plateau(context):
        return _fault(context, limit, is_stated=slots is not None)
    if slots or wait_reason(context) or context.launch.least_default_slots:
        return CLEAR
    return Unseen("requests wait, and the server's limit is not reported")


def _wanted_slots(context: RuleContext, limit: float, kv_used: float | None) -> int:
    """For each replica: enough for the peak, as far as the pool has room."""
    wanted = context.history.queue.peak
    if kv_used:
        wanted = min(wanted, limit * FULL_POOL / kv_used)
    return math.ceil(max(math.floor(wanted), int(limit) + 1) / context.replica_count)


def _fault(context: RuleContext, limit: float, is_stated: bool) -> Fault:
    queue, wait_s, info = context.history.queue, queue_wait_s(context), context.snapshot.info
    waiting = queue.ticks[-1].waiting
    kv_used = max((tick.kv_occupancy for tick in queue.ticks if tick.kv_occupancy is not None), default=None)
    slots, own_limit = _wanted_slots(context, limit, kv_used), round(limit / context.replica_count)
    # The flag may be one that the replicas divide among them, and the engine may have capped what it was given.
    sharers, asked = (info.slot_sharers or 1, info.asked_slots or 0) if info else (1, 0)
    is_capped = asked // sharers > own_limit
    wait = duration(wait_s) if queue.starts else f"over {duration(wait_s)}"
    behind = counted(limit, "slot") + ("" if kv_used is None else ", KV has room")
    return Fault(
        "warning" if wait_s >= HARMFUL_WAIT_S else "info",
        f"Queueing: {count(waiting)} {'waits' if waiting == 1 else 'wait'} {wait} behind {behind}",
        (
            f"Requests have been waiting for {duration(queue.length_s)}, with {count(limit)} running.",
            None if is_stated else "The limit is not reported; it is the most that were seen to run at once.",
            f"It was asked for {asked}, and allows itself fewer." if is_capped else None,
            "KV use is not reported." if kv_used is None else f"The KV pool was at most {percent(kv_used)} full.",
        ),
        cause="capped" if is_capped else "",
        cost=f"{'about ' if queue.starts else ''}{wait} before a request starts",
        gain=f"{counted(slots, 'slot')}: a shorter wait, and each stream somewhat slower",
        weight=waiting * wait_s,
        blanks={"slots": slots * sharers},
        caveat=None if is_stated else _CHECK_THE_LIMIT.format(limit=own_limit),
    )


RULE = Rule(
    "queueing",
    "too few slots",
    _check,
    needs=(needs.real_users, needs.queue),
    confirm_s=0,
    advice={
        "": Advice("allow {slots} at once", "Let the server run {slots} requests at once, or add a replica."),
        "capped": Advice(
            "give it more memory",
            "The engine caps the limit that it was given, for lack of memory. Give it more, or add a replica.",
        ),
    },
    explanation=Explanation(
        title="Queueing",
        what="Every slot is taken and requests wait, though the KV pool could hold more.",
        how="A queue stands for 3 s with the batch at the limit in force. Where no limit is reported, the most "
        "that ran at once stands in for it, and the advice says so. The wait is the queue's length over the "
        "rate at which requests start.",
        helps="More slots, or another replica. If decode is slow for some other reason, fix that first.",
    ),
)
