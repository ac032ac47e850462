"""A queue that lasts, and what it stands behind."""

from phasetop.collectors.readings.engine import WaitReason
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.queue import QueueTracker
from phasetop.monitor.diagnosis.history.tick import TickDelta
from phasetop.monitor.snapshot.findings import Unseen

LASTING_QUEUE_S = 2.75  # anything shorter is a burst
HARMFUL_WAIT_S = 1.0
FULL_POOL = 0.9
NOTHING_MOVES = Unseen("nothing moves, but a long prompt may be the reason", "watch for longer", suspect=True)
_NOTICED_WAIT_S = 0.3
_MOSTLY = 0.6
_FROZEN_S = 2.0
_LARGE_BATCH = 4


def queue_wait_s(context: RuleContext) -> float:
    """Little's law overshoots while few requests have started, so it is held to what was seen."""
    queue, now = context.history.queue, context.now
    ttft_s = now.ttft.mean_s if queue.starts else None
    if ttft_s is not None and queue.length_s >= now.span_s + ttft_s:  # the whole window's requests have stood in it
        return min(queue.wait_s, ttft_s)
    return min(queue.wait_s, max(queue.length_s, ttft_s or 0.0))


def has_lasting_queue(context: RuleContext) -> bool:
    queue = context.history.queue
    return queue.length_s >= LASTING_QUEUE_S and len(queue.ticks) >= 2 and queue.wait_s >= _NOTICED_WAIT_S


def is_frozen(context: RuleContext) -> bool:
    """No token moves, so the gauges may be the last words of a dead scheduler, and no setting should rest on them."""
    snapshot = context.snapshot
    if not snapshot.running:
        return bool(snapshot.waiting) and not context.history.recent[-1].has_output
    return context.tokens_are_live and context.history.frozen_s >= _FROZEN_S and not may_read_unseen(context)


def may_read_unseen(context: RuleContext) -> bool:
    """One batch of a prompt moves nothing until it is over, and with no KV gauge a whole prompt moves nothing."""
    snapshot = context.snapshot
    in_batch = any(slot.phase == "prefill" for view in snapshot.replicas for slot in view.latest.slots)
    return in_batch or snapshot.kv_occupancy is None


def wait_reason(context: RuleContext) -> WaitReason | None:
    """What the engine says of the replica with the longest queue."""
    replicas = (view.latest for view in context.snapshot.replicas)
    longest = max(replicas, key=lambda replica: replica.waiting or 0.0, default=None)
    return longest.wait_reason if longest else None


def stated_slots(context: RuleContext) -> int | None:
    """The limit in force, over all replicas."""
    limits = [view.latest.slot_limit or context.launch.slots for view in context.snapshot.replicas]
    return sum(filter(None, limits)) or context.launch.slots


def slots_are_full(context: RuleContext) -> bool:
    slots = stated_slots(context)
    return slots is not None and _share_at(context.history.queue, slots) >= _MOSTLY


def plateau(context: RuleContext) -> float | None:
    """The most that run at once, where no limit is stated and the queue seems to stand behind that number."""
    queue, most = context.history.queue, context.history.most_running
    if stated_slots(context) or wait_reason(context) or most < max(context.launch.least_default_slots or 0, 1):
        return None
    if (full := _share_at(queue, most)) < _MOSTLY:
        return None
    # A prompt that takes a step's whole budget also keeps others waiting, and more slots would not help them.
    only_decoding = queue.share(lambda tick: tick.running >= most and bool(tick.generated) and not tick.prefilling)
    mostly_prefill = (context.now.prefill_share or 0.0) >= 0.75
    turning_over = most >= _LARGE_BATCH and queue.starts >= most and full >= 0.8 and not mostly_prefill
    return most if only_decoding >= 0.25 or turning_over else None


def _share_at(queue: QueueTracker, limit: float) -> float:
    """A gauge is read between steps, when finished requests have left and their successors have not yet joined."""
    least = min(limit - 1, 0.9 * limit) if limit >= _LARGE_BATCH else limit
    return queue.share(lambda tick: tick.running >= least)


def pool_is_the_limit(context: RuleContext) -> bool:
    """It is nearly full, or one more request of the present size would not fit."""
    if "kv_occupancy" in context.snapshot.estimated and slots_are_full(context):
        return False  # the pool's size is a guess, and the slots are a fact
    slots = stated_slots(context)

    def is_full(tick: TickDelta) -> bool:
        used, running = tick.kv_occupancy or 0.0, tick.running / context.replica_count
        has_free_slot = slots is None or tick.running < slots
        return used >= FULL_POOL or (has_free_slot and not tick.prefilling and used + used / max(running, 1.0) > 1)

    return context.history.queue.share(is_full) >= 0.5
