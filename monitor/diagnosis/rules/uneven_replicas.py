"""One replica with a queue beside one with room, or one that is slower than the rest."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import SLOWER, RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    count,
    duration,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.server import ReplicaView

_LOPSIDED_S = 4.5
_LEAST_STEPS = 30
_MORE_WORK = 1.2
_SHORT_CONTEXT_TOKENS = 2048.0


def _check(context: RuleContext) -> Outcome:
    replicas, lopsided = context.snapshot.replicas, context.history.lopsided
    if len(replicas) < 2 or any(map(_has_one_role, replicas)):
        return DOES_NOT_APPLY
    if lopsided is None or context.snapshot.time_s - lopsided[1] < _LOPSIDED_S or lopsided[0] >= len(replicas):
        return _slow_replica(context)
    full = replicas[lopsided[0]].latest
    spare = min((view.latest for view in replicas), key=lambda each: (each.running or 0.0) + (each.waiting or 0.0))
    return Fault(
        "warning",
        f"Uneven replicas: {count(full.waiting)} wait on one while another runs {count(spare.running)}",
        (
            f"Replica {full.name} has {count(full.running)} running and {count(full.waiting)} waiting.",
            f"Replica {spare.name} has {count(spare.running)} running and none waiting.",
            f"It has been so for {duration(context.snapshot.time_s - lopsided[1])}.",
        ),
        cost="requests wait while capacity stands idle",
    )


def _step_times(context: RuleContext) -> Unseen | None:
    if all(view.now.decode_step_s or not view.latest.running for view in context.snapshot.replicas):
        return None
    return Unseen("the steps of some replicas have not been timed")


def _has_one_role(view: ReplicaView) -> bool:
    """A replica that only reads prompts, or only decodes, is not meant to look like the others."""
    counters = view.latest.counters
    generated, computed = counters.generated_tokens, counters.prompt_tokens_computed
    return generated is not None and computed is not None and bool(generated) != bool(computed)


def _slow_replica(context: RuleContext) -> Outcome:
    replicas = context.snapshot.replicas
    timed = [view for view in replicas if view.now.decode_step_s and (view.now.steps or 0) >= _LEAST_STEPS]
    if len(timed) < 2:
        return CLEAR
    timed.sort(key=lambda view: view.now.decode_step_s or 0.0)
    fast, slow = timed[0], timed[-1]
    times = (slow.now.decode_step_s or 0.0) / (fast.now.decode_step_s or 1.0)
    unlike = slow.latest.kv_pool_tokens != fast.latest.kv_pool_tokens or len({gpu.name for gpu in context.gpus}) > 1
    if times < SLOWER or unlike or _has_more_work(slow, fast):
        return CLEAR
    return Fault(
        "info",
        f"Uneven replicas: one is {number(times)}× slower at the same load",
        (
            f"A step takes {duration(slow.now.decode_step_s)} on replica {slow.latest.name} "
            f"and {duration(fast.now.decode_step_s)} on replica {fast.latest.name}.",
        ),
        cause="slow",
    )


def _has_more_work(one: ReplicaView, other: ReplicaView) -> bool:
    larger_batch = (one.now.batch or 1.0) > _MORE_WORK * (other.now.batch or 1.0)
    others_context = max(other.now.context_tokens or 0.0, _SHORT_CONTEXT_TOKENS)
    return larger_batch or (one.now.context_tokens or 0.0) > _MORE_WORK * others_context


RULE = Rule(
    "uneven_replicas",
    "uneven replicas",
    _check,
    needs=(needs.real_users, needs.queue, _step_times),
    confirm_s=0.75,
    advice={
        "": Advice(
            "route by load", "Have the router choose the least loaded replica. That costs some prefix cache hits."
        ),
        "slow": Advice("check its GPU", "Compare that replica's GPU with the rest: clocks, heat, neighbours."),
    },
    explanation=Explanation(
        title="Uneven replicas",
        what="One replica has a queue while another has room, or one is slower at the same work.",
        how="The same replica queues for 5 s while another runs half as many or fewer. Replicas with separate "
        "prefill and decode roles are not compared.",
        helps="The router's policy. Routing by load costs some cache hits.",
        aliases=("replicas",),
    ),
)
