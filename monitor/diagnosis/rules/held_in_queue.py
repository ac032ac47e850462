"""A queue that lasts although neither the slots nor the KV pool are seen to be full."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.queue import (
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

_UNEXPLAINED_S = 8.0  # a cause that another rule can name has shown by then
_MOSTLY = 0.5
_WHY = {
    "lora": "every LoRA slot is taken",
    "deferred": "the scheduler puts them off",
    "": "the cause cannot be seen",
}


def _check(context: RuleContext) -> Outcome:
    if not has_lasting_queue(context) or (wait_s := queue_wait_s(context)) < HARMFUL_WAIT_S:
        return CLEAR
    if is_frozen(context):
        return NOTHING_MOVES
    reason, queue = wait_reason(context), context.history.queue
    if reason == "kv_reserved" or slots_are_full(context) or plateau(context) or pool_is_the_limit(context):
        return DOES_NOT_APPLY
    if reason is None and (queue.length_s < _UNEXPLAINED_S or _is_behind_prompts(context)):
        return Unseen("requests wait, and the cause has not shown yet", "watch for longer", suspect=True)
    slots, latest = stated_slots(context), queue.ticks[-1]
    return Fault(
        "warning",
        f"Held in queue: {count(latest.waiting)} wait {duration(wait_s)}, {_WHY[reason or '']}",
        (
            f"Requests have been waiting for {duration(queue.length_s)}, with {count(latest.running)} running"
            + (f" in {counted(slots, 'slot')}." if slots else "."),
            None if latest.kv_occupancy is None else f"The KV pool is {percent(latest.kv_occupancy)} full.",
        ),
        cause=reason or "",
        cost=f"about {duration(wait_s)} before a request starts",
        weight=latest.waiting * wait_s,
        blanks={"adapters": max(2 * (context.launch.lora_slots or 1), 4)},
    )


def _is_behind_prompts(context: RuleContext) -> bool:
    reading_share = context.history.queue.share(lambda tick: tick.prefilling)
    return max(reading_share, context.now.prefill_share or 0.0) >= _MOSTLY


RULE = Rule(
    "held_in_queue",
    "requests held back",
    _check,
    needs=(needs.real_users, needs.queue),
    confirm_s=0,
    advice={
        "lora": Advice("allow more adapters", "Let one batch hold {adapters} LoRA adapters, or as many as are in use."),
        "deferred": Advice(
            "see the server's log",
            "Look for what the requests wait on: an adapter, a grammar being compiled, or KV on its way from another "
            "server. More slots will not help.",
        ),
        "": Advice(
            "see the server's log",
            "Look at the server's log, and at any limit on tokens in a step or requests in a gateway. More slots may "
            "not help.",
        ),
    },
    explanation=Explanation(
        title="Held in the queue",
        what="Requests wait although the slots and the KV pool are not seen to be full.",
        how="A queue lasts, and the engine says that it waits for a LoRA slot or has put it off. With no reason "
        "given, the queue must last 8 s.",
        helps="More LoRA slots where the engine names those. Otherwise the server's log has the cause.",
        aliases=("lora",),
    ),
)
