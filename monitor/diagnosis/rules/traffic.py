"""Requests in each other's way: queues, a full KV pool, and prompts that hold up streams."""

import math

from phasetop.monitor.diagnosis.context import CLEAR, Outcome, RuleContext, Unchecked, counted
from phasetop.monitor.diagnosis.history.prompt_patterns import LONG_TOKENS
from phasetop.monitor.diagnosis.history.queue import QueueTracker
from phasetop.monitor.diagnosis.history.tick import TickDelta
from phasetop.monitor.formats.numbers import count, duration, number, percent
from phasetop.monitor.snapshot.hardware import Severity
from phasetop.monitor.snapshot.server import ReplicaView

LASTING_QUEUE_S = 2.75  # anything shorter is a burst
_NOTICED_WAIT_S, _HARMFUL_WAIT_S = 0.3, 1.0
_FULL_POOL, _TIGHT_POOL = 0.9, 0.8
_MOSTLY = 0.6
_STALL_SHOWN_S = 5.0
_LOPSIDED_S = 4.5


def queue_wait_s(case: RuleContext) -> float:
    """Little's law overshoots while few requests have started, so it is held to what was seen."""
    queue, now = case.trail.queue, case.now
    ttft_s = now.ttft.mean_s if queue.starts else None
    if ttft_s is not None and queue.length_s >= now.span_s + ttft_s:  # the whole window's requests have stood in it
        return min(queue.wait_s, ttft_s)
    return min(queue.wait_s, max(queue.length_s, ttft_s or 0.0))


def _lasting_queue(case: RuleContext) -> bool:
    queue = case.trail.queue
    return queue.length_s >= LASTING_QUEUE_S and len(queue.beats) >= 2 and queue.wait_s >= _NOTICED_WAIT_S


def _slot_limit(case: RuleContext) -> float | None:
    """The most requests that run at once, if that is what the queue stands behind."""
    queue, replicas = case.trail.queue, len(case.snapshot.replicas)
    if slots := case.launch.slots:
        if _share_at(queue, slots * replicas) >= _MOSTLY:
            return slots * replicas
        if replicas == 1:
            return None
    most = case.trail.most_running
    if not most or (full := _share_at(queue, most)) < _MOSTLY:
        return None
    # A prompt that takes a step's whole budget also keeps others waiting, and more slots would not help them.
    only_decoding = queue.share(lambda beat: beat.running >= most and bool(beat.generated) and not beat.prefilling)
    turning_over = most >= 4 and queue.starts >= most and full >= 0.8 and (case.now.prefill_share or 0.0) < 0.75
    return most if only_decoding >= 0.25 or turning_over else None


def _share_at(queue: QueueTracker, limit: float) -> float:
    """A gauge is read between steps, when finished requests have left and their successors have not yet joined."""
    least = min(limit - 1, 0.9 * limit) if limit >= 4 else limit
    return queue.share(lambda beat: beat.running >= least)


def _pool_is_the_limit(case: RuleContext) -> bool:
    """It is nearly full, or one more request of the present size would not fit."""
    slots = case.launch.slots

    def is_full(beat: TickDelta) -> bool:
        used, running = beat.kv_occupancy or 0.0, beat.running / len(case.snapshot.replicas)
        has_free_slot = slots is None or running < slots
        return used >= _FULL_POOL or (has_free_slot and not beat.prefilling and used + used / max(running, 1.0) > 1)

    return case.trail.queue.share(is_full) >= 0.5


def queueing(case: RuleContext) -> Outcome:
    if case.snapshot.waiting is None:
        return Unchecked("the server does not report its queue")
    if not _lasting_queue(case) or _pool_is_the_limit(case) or any(beat.preemptions for beat in case.trail.recent):
        return CLEAR
    if case.trail.lopsided or (limit := _slot_limit(case)) is None:
        return CLEAR
    queue, wait_s = case.trail.queue, queue_wait_s(case)
    latest = queue.beats[-1]
    used = max((beat.kv_occupancy for beat in queue.beats if beat.kv_occupancy is not None), default=None)
    wanted = max(beat.running + beat.waiting for beat in queue.beats)
    if used:
        wanted = min(wanted, limit * _FULL_POOL / used)
    slots = max(math.floor(wanted), int(limit) + 1) / len(case.snapshot.replicas)
    wait = duration(wait_s) if queue.starts else f"over {duration(wait_s)}"
    room = "" if used is None else ", KV has room"
    waits = "waits" if latest.waiting == 1 else "wait"
    return case.finding(
        "queueing",
        "warning" if wait_s >= _HARMFUL_WAIT_S else "info",
        f"Queueing: {count(latest.waiting)} {waits} {wait} behind {counted(limit, 'slot')}{room}",
        (
            f"Requests have been waiting for {duration(queue.length_s)}, with {count(limit)} running.",
            None if case.launch.slots else "The limit is not reported; it is the most that were seen to run at once.",
            "KV use is not reported." if used is None else f"The KV pool was at most {percent(used)} full.",
        ),
        cost=f"{'about ' * bool(queue.starts)}{wait} before a request starts",
        gain=f"{counted(math.ceil(slots), 'slot')}: a shorter wait, and each stream somewhat slower",
        weight=latest.waiting * wait_s,
        slots=math.ceil(slots),
    )


def kv_exhausted(case: RuleContext) -> Outcome:
    snapshot, recent = case.snapshot, case.trail.recent
    if snapshot.kv_occupancy is None and case.now.preemptions is None:
        return Unchecked("the server does not report its KV pool")
    preemptions = sum(beat.preemptions for beat in recent if not beat.probing)
    queued = _lasting_queue(case) and _pool_is_the_limit(case)
    if not preemptions and not queued:
        return CLEAR
    fullest = max((beat.kv_occupancy or 0.0 for beat in recent), default=0.0)
    # A preemption frees part of the pool, so the polls can miss its peak; but priorities preempt with room to spare.
    if fullest < _TIGHT_POOL and not queued and snapshot.kv_occupancy is not None:
        return CLEAR
    waiting = snapshot.waiting or 0.0
    harm = [f"{count(preemptions)} preempted"] * bool(preemptions) + [f"{count(waiting)} waiting"] * bool(waiting)
    span = duration(recent[-1].time_s - recent[0].time_s + recent[0].elapsed_s)
    pool = f" of its {count(snapshot.kv_pool_tokens)} tokens" if snapshot.kv_pool_tokens else ""
    fits = max(math.floor((snapshot.running or 1.0) / max(len(snapshot.replicas), 1) * 0.8), 1)
    return case.finding(
        "kv_exhausted",
        "warning" if queued or waiting or preemptions > 1 else "info",
        f"KV exhausted: {', '.join(harm) or 'requests wait'}" + (f", {percent(fullest)} full" if fullest else ""),
        (
            f"The KV pool reached {percent(fullest)}{pool}." if fullest else None,
            f"{counted(preemptions, 'preemption')} in the last {span}." if preemptions else None,
            f"{count(waiting)} waiting and {count(snapshot.running)} running." if waiting else None,
        ),
        cost="a preempted request stops in mid-answer and is computed again"
        if preemptions
        else f"about {duration(queue_wait_s(case))} before a request starts",
        weight=preemptions + waiting,
        slots=fits,
    )


def prefill_stalls_decode(case: RuleContext) -> Outcome:
    if case.has_no_metrics or (case.snapshot.replicas and case.snapshot.replicas[0].latest.latencies.itl is None):
        return Unchecked("the server does not time its tokens")
    stall = case.trail.stalls.latest
    if stall is None or case.snapshot.time_s - stall.ended_s > _STALL_SHOWN_S:
        return CLEAR
    times = stall.gap_s / stall.step_s if stall.step_s else math.inf if stall.gap_s >= 2 else 0.0
    # Many short prompts in a row are ordinary load, and no setting spreads them further.
    long_prompt = not stall.prompts or stall.long_prompts or stall.gap_s >= 2.5
    lost_s = stall.lost_s / max(stall.long_prompts, 1)
    if not long_prompt or stall.gap_s < 0.35 or times < 8 or lost_s < 1:
        return CLEAR
    harmful = stall.gap_s >= 0.4 and ((lost_s >= 2 and times >= 15) or (lost_s >= 4 and times >= 10))
    budget = case.launch.step_tokens
    chunk = _chunk_tokens(case, budget, stall.gap_s)
    if budget and chunk >= budget:  # it is spread as thinly as it can be
        return CLEAR
    return case.finding(
        "prefill_stalls_decode",
        "warning" if harmful else "info",
        f"Prefill stall: a prompt held {counted(stall.streams, 'stream')} for {duration(lost_s)}",
        (
            f"While it was read, tokens came {duration(stall.gap_s)} or more apart"
            + (f", against {duration(stall.step_s)} before." if stall.step_s else "."),
            f"{number(stall.prompt_tokens)} prompt tokens were computed meanwhile." if stall.prompt_tokens else None,
            f"One step may take up to {number(budget)} tokens." if budget else None,
        ),
        cost=f"{duration(lost_s)} lost by each stream, for each such prompt",
        gain="smaller chunks: shorter pauses, and a later first token for the long prompt",
        weight=lost_s,
        chunk=chunk,
    )


def _chunk_tokens(case: RuleContext, budget: int | None, gap_s: float) -> int:
    """The power of two that is read in about a fifth of a second."""
    speed = case.snapshot.total.prefill_speed_tokens_per_s or (budget / gap_s if budget else 1280.0)
    tokens = min(max(speed / 5, 32.0), 2048.0, max(budget / 2, 32.0) if budget else math.inf)
    return 1 << int(math.log2(tokens))


def prefill_bound(case: RuleContext) -> Outcome:
    now = case.now
    if now.prefill_share is None:
        return Unchecked("the server does not report its prompts") if now.busy_share is None else CLEAR
    if now.prefill_share < _MOSTLY or case.recently_probed:
        return CLEAR
    prompts = [each for each in case.trail.prompts.prompts if case.snapshot.time_s - each.time_s <= 3 * now.span_s]
    speed = now.prefill_speed_tokens_per_s
    if not prompts or not speed:
        return CLEAR
    tokens = sum(each.computed * each.count for each in prompts) / sum(each.count for each in prompts)
    queue = case.trail.queue
    backed_up = _lasting_queue(case) and queue.length_s >= 10 and queue.starts >= 3 and queue.wait_s >= _HARMFUL_WAIT_S
    if (tokens / speed < 1 or tokens < LONG_TOKENS) and not backed_up:
        return CLEAR
    severity: Severity = "warning" if backed_up else "info"
    what = f"{count(queue.beats[-1].waiting)} wait behind prompts" if backed_up else f"{count(tokens)}-token prompts"
    utilisation, hit_rate = case.snapshot.bandwidth.prefill_utilisation, now.cache_hit_rate
    return case.finding(
        "prefill_bound",
        severity,
        f"Prefill-bound: {what} take {duration(tokens / speed)} each" if not backed_up else f"Prefill-bound: {what}",
        (
            f"Reading prompts takes {percent(now.prefill_share)} of the busy time, at {number(speed)} tok/s.",
            f"That is ~{percent(utilisation)} of the device's peak arithmetic." if utilisation else None,
            None
            if hit_rate is not None and hit_rate >= 0.5
            else "If these prompts share their start, the cache is missing it: look for text that changes early.",
        ),
        cost=f"about {duration(tokens / speed + (queue_wait_s(case) if backed_up else 0.0))} before the first token",
    )


def uneven_replicas(case: RuleContext) -> Outcome:
    replicas = case.snapshot.replicas
    if len(replicas) < 2:
        return None
    if any(map(_has_one_role, replicas)):
        return CLEAR
    lopsided = case.trail.lopsided
    if lopsided is None or case.snapshot.time_s - lopsided[1] < _LOPSIDED_S or lopsided[0] >= len(replicas):
        return _slow_replica(case)
    full = replicas[lopsided[0]].latest
    spare = min((view.latest for view in replicas), key=lambda each: (each.running or 0.0) + (each.waiting or 0.0))
    return case.finding(
        "uneven_replicas",
        "warning",
        f"Uneven replicas: {count(full.waiting)} wait on one while another runs {count(spare.running)}",
        (
            f"Replica {full.name} has {count(full.running)} running and {count(full.waiting)} waiting.",
            f"Replica {spare.name} has {count(spare.running)} running and none waiting.",
            f"It has been so for {duration(case.snapshot.time_s - lopsided[1])}.",
        ),
        cost="requests wait while capacity stands idle",
    )


def _has_one_role(view: ReplicaView) -> bool:
    """A replica that only reads prompts, or only decodes, is not meant to look like the others."""
    counters = view.latest.counters
    generated, computed = counters.generated_tokens, counters.prompt_tokens_computed
    return generated is not None and computed is not None and bool(generated) != bool(computed)


def _slow_replica(case: RuleContext) -> Outcome:
    timed = [view for view in case.snapshot.replicas if view.now.decode_step_s and (view.now.steps or 0) >= 30]
    if len(timed) < 2:
        return CLEAR
    timed.sort(key=lambda view: view.now.decode_step_s or 0.0)
    fast, slow = timed[0], timed[-1]
    times = (slow.now.decode_step_s or 0.0) / (fast.now.decode_step_s or 1.0)
    more_work = (slow.now.batch or 1.0) > 1.2 * (fast.now.batch or 1.0) or (
        (slow.now.context_tokens or 0.0) > 1.2 * max(fast.now.context_tokens or 0.0, 2048.0)
    )
    unlike = slow.latest.kv_pool_tokens != fast.latest.kv_pool_tokens or len({gpu.name for gpu in case.gpus}) > 1
    if times < 1.6 or more_work or unlike:
        return CLEAR
    return case.finding(
        "uneven_replicas.slow",
        "info",
        f"Uneven replicas: one is {number(times)}× slower at the same load",
        (
            f"A step takes {duration(slow.now.decode_step_s)} on replica {slow.latest.name} "
            f"and {duration(fast.now.decode_step_s)} on replica {fast.latest.name}.",
        ),
    )
