"""More compute threads than cores, or very few."""

import math

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.cores import best_threads, usable_cores
from phasetop.monitor.diagnosis.signs.devices import (
    throttle_of,
)
from phasetop.monitor.formats.numbers import (
    counted,
    number,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import HostLoad, Throttle

_OVERSUBSCRIBED = 1.5  # runnable threads for each core
_MORE_THAN_A_DRIVER_THREAD = 1.5  # busy cores; with every layer on the GPU, spare threads sleep
_FAR_FEWER = 3
_NEVER_RESTS = 0.8
_SPARE_CORES = 2


def _check(context: RuleContext) -> Outcome:
    load = context.host_load
    if load is None or load.server_cores is None:
        return CLEAR
    if not context.on_cpu and load.server_cores <= _MORE_THAN_A_DRIVER_THREAD:
        return DOES_NOT_APPLY
    waiting, quota = throttle_of(context.host, "cpu_wait"), throttle_of(context.host, "cpu_quota")
    if not _are_too_many(context, load, hits_quota=quota is not None):
        return _too_few(context, load)
    if waiting or quota or (load.waiting_cores is None and context.is_slow):
        return _too_many(context, load, waiting, quota)
    return CLEAR


def _count_of_threads(context: RuleContext) -> Unseen | None:
    return None if context.launch.threads or context.is_at_healthy_speed else needs.flags(context)


def _runnable(load: HostLoad) -> float:
    """Neighbours lengthen the wait of each thread, but cannot add to the number that are runnable."""
    return (load.server_cores or 0.0) + (load.waiting_cores or 0.0)


def _are_too_many(context: RuleContext, load: HostLoad, hits_quota: bool) -> bool:
    threads, usable = context.launch.threads, usable_cores(load)
    if threads:
        return threads > math.ceil(usable) or (hits_quota and threads > usable)
    return _runnable(load) >= _OVERSUBSCRIBED * usable or (hits_quota and usable < load.cores)


def _too_many(context: RuleContext, load: HostLoad, waiting: Throttle | None, quota: Throttle | None) -> Fault:
    usable, held = usable_cores(load), waiting or quota
    cores = f"{usable:.3g} core{'' if usable == 1 else 's'}"
    threads = context.launch.threads or f"about {max(_runnable(load), usable + 1):.0f}"
    share = percent(held.time_share if held else None)
    return Fault(
        "warning",
        f"Too many threads: {threads} fight over {cores}",
        (
            f"Its threads wait {number(load.waiting_cores)} s for a core in every second." if waiting else None,
            f"Its CPU quota of {cores} stops it in {percent(quota.time_share)} of all periods." if quota else None,
            f"The server keeps {number(load.server_cores)} cores busy, and all else {number(load.other_cores)}.",
            context.speed_evidence(),
        ),
        cost=f"threads are held up {share} of the time, and each step waits for the last" if held else None,
        gain=context.gain_to_healthy(counted(best_threads(load), "thread")),
        weight=load.waiting_cores or 0.0,
        blanks={"threads": best_threads(load)},
    )


def _too_few(context: RuleContext, load: HostLoad) -> Outcome:
    threads, best = context.launch.threads, best_threads(load)
    if not threads or not context.on_cpu or context.is_at_healthy_speed or best < _FAR_FEWER * threads:
        return CLEAR
    if (load.server_cores or 0.0) < _NEVER_RESTS * threads or best - threads - (load.other_cores or 0.0) < _SPARE_CORES:
        return CLEAR
    return Fault(
        "warning" if context.is_below_band else "info",
        f"Few threads: the server uses {threads} of {best} cores",
        (f"Its {counted(threads, 'thread')} never rest, and other cores are free.", context.speed_evidence()),
        gain=context.gain_to_healthy(counted(best, "thread")),
        blanks={"threads": best},
    )


RULE = Rule(
    "thread_count",
    "thread count",
    _check,
    needs=(needs.core_wait, _count_of_threads),
    confirm_s=0.75,
    advice={
        "": Advice("use {threads} threads", "Set the engine's compute threads to {threads}."),
    },
    explanation=Explanation(
        title="Thread count",
        what="On a CPU every step waits for its slowest thread, so more threads than cores is far slower. Very few "
        "threads leave speed unused.",
        how="The threads exceed the cores that affinity and the CPU quota allow, and are measured to wait for a "
        "core or to hit the quota.",
        helps="As many threads as there are physical cores that the server may use.",
        aliases=("threads",),
    ),
)
