"""Decode that runs without CUDA graphs."""

import math

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    cores_evidence,
)
from phasetop.monitor.formats.numbers import (
    count,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

_WELL_FED = 0.85  # of the GPU's time
_MOSTLY = 0.5
_COST = "a fixed time in every step, which weighs most on small models"


def _check(context: RuleContext) -> Outcome:
    if not any(device.kind == "gpu" for device in context.snapshot.hardware.serving):
        return DOES_NOT_APPLY
    busy = max((gpu.mean_busy_share for gpu in context.gpus if gpu.mean_busy_share is not None), default=None)
    if context.is_at_healthy_speed or (busy is not None and busy >= _WELL_FED):
        return CLEAR
    if context.launch.eager:
        return _turned_off(context, busy)
    return _beyond_the_graphs(context, busy) if _batch_outgrows_graphs(context) else CLEAR


def _sight_of_graphs(context: RuleContext) -> Unseen | None:
    return None if context.history.graphs.eager_share is not None else needs.flags(context)


def _batch(context: RuleContext) -> float:
    return max((view.latest.running or 0.0 for view in context.snapshot.replicas), default=0.0)


def _batch_outgrows_graphs(context: RuleContext) -> bool:
    if (eager_share := context.history.graphs.eager_share) is not None:
        return eager_share >= _MOSTLY
    largest = context.snapshot.info.largest_graph_batch if context.snapshot.info else None
    return largest is not None and _batch(context) > largest


def _turned_off(context: RuleContext, busy: float | None) -> Fault:
    return Fault(
        "warning" if busy is not None and context.is_below_band else "info",
        "CUDA graphs are off" + ("" if busy is None else f": the GPU works {percent(busy)} of the time"),
        (
            "The server's flags turn them off, so the CPU launches each kernel of a step by itself.",
            cores_evidence(context),
            context.speed_evidence(),
        ),
        cost=_COST,
        gain=context.gain_to_healthy("with graphs"),
    )


def _beyond_the_graphs(context: RuleContext, busy: float | None) -> Fault:
    info, batch, eager_share = context.snapshot.info, _batch(context), context.history.graphs.eager_share
    largest = info.largest_graph_batch if info else None
    is_the_size = largest is None or batch > largest
    return Fault(
        "info" if busy is None else "warning",
        f"No CUDA graphs: a batch of {count(batch)} runs without them",
        (
            f"{percent(eager_share)} of the recent decode steps replayed no graph." if eager_share else None,
            f"Its graphs reach a batch of {largest}." if largest else None,
            None if busy is None else f"The GPU works {percent(busy)} of the time.",
            context.speed_evidence(),
        ),
        cause="large_batch" if is_the_size else "unexplained",
        cost=_COST,
        blanks={"batch": 1 << math.ceil(math.log2(max(batch, context.history.most_running, 1.0)))},
    )


RULE = Rule(
    "eager_mode",
    "eager mode",
    _check,
    needs=(_sight_of_graphs,),
    advice={
        "": Advice("turn them on", "Turn CUDA graphs on, unless they are off to avoid a crash or to save memory."),
        "large_batch": Advice(
            "capture larger graphs",
            "Have the engine capture graphs up to a batch of {batch}. They take some memory from the KV pool.",
        ),
        "unexplained": Advice(
            "see its log", "Look in the server's log for why it did not capture or replay its graphs."
        ),
    },
    explanation=Explanation(
        title="Eager mode",
        what="Without CUDA graphs the CPU launches each kernel by itself, and the GPU waits between them.",
        how="The server's flags turn graphs off, or its batch is larger than the largest graph that it captured. A "
        "warning also needs an underused GPU.",
        helps="Remove the flag, unless it is there to avoid a crash or to save memory. Or capture larger graphs.",
        aliases=("cuda graphs",),
    ),
)
