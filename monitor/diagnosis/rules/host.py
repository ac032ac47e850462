"""A CPU or RAM that holds the server back."""

import math

from phasetop.monitor.diagnosis.context import (
    CLEAR,
    NO_HARDWARE,
    NO_HOST,
    Outcome,
    RuleContext,
    Unchecked,
    counted,
    throttle_of,
)
from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.numbers import number, percent
from phasetop.monitor.snapshot.hardware import HostLoad

_RIVAL_CORES = 0.4
_LEAST_SERVER_CORES = 0.2  # a proxy in front of the engine uses less
_OVERSUBSCRIBED = 1.5  # runnable threads for each core
_NO_WAIT = Unchecked("this system does not report how long the server waits for a core")


def _usable_cores(load: HostLoad) -> float:
    return min(load.cores, load.allowed_cpus or load.cores, load.quota_cores or load.cores)


def _best_threads(load: HostLoad) -> int:
    return max(math.floor(min(_usable_cores(load), load.physical_cores or load.cores)), 1)


def _computes_on_cpu(case: RuleContext) -> bool:
    """With every layer on the GPU, spare threads sleep."""
    return case.on_cpu or (case.server_cores or 0.0) > 1.5


def thread_count(case: RuleContext) -> Outcome:
    load = case.host_load
    if load is None or load.server_cores is None:
        return NO_HOST if case.gpus else NO_HARDWARE
    if not _computes_on_cpu(case):
        return None
    threads, usable = case.launch.threads, _usable_cores(load)
    waiting, quota = throttle_of(case.host, "cpu_wait"), throttle_of(case.host, "cpu_quota")
    runnable = load.server_cores + (load.waiting_cores or 0.0)
    if threads:
        too_many = threads > math.ceil(usable) or (quota is not None and threads > usable)
    else:
        # Neighbours lengthen the wait of each thread, but cannot add to the number that are runnable.
        too_many = runnable >= _OVERSUBSCRIBED * usable or (quota is not None and usable < load.cores)
    if not too_many:
        return _too_few_threads(case, load) or (_NO_WAIT if load.waiting_cores is None and not threads else CLEAR)
    if not (waiting or quota) and not (load.waiting_cores is None and case.is_slow):
        return _NO_WAIT if load.waiting_cores is None else CLEAR
    held = waiting or quota
    cores = f"{usable:.3g} core{'' if usable == 1 else 's'}"
    return case.finding(
        "thread_count",
        "warning",
        f"Too many threads: {threads or f'about {max(runnable, usable + 1):.0f}'} fight over {cores}",
        (
            f"Its threads wait {number(load.waiting_cores)} s for a core in every second." if waiting else None,
            f"Its CPU quota of {cores} stops it in {percent(quota.time_share)} of all periods." if quota else None,
            f"The server keeps {number(load.server_cores)} cores busy, and all else {number(load.other_cores)}.",
            case.speed_evidence(),
        ),
        cost=f"threads are held up {percent(held.time_share)} of the time, and each step waits for the last"
        if held
        else None,
        gain=case.gain_to_healthy(counted(_best_threads(load), "thread")),
        weight=load.waiting_cores or 0.0,
        threads=_best_threads(load),
    )


def _too_few_threads(case: RuleContext, load: HostLoad) -> Outcome:
    threads, best = case.launch.threads, _best_threads(load)
    if not threads or not case.on_cpu or best < 3 * threads or (load.server_cores or 0.0) < 0.8 * threads:
        return None
    if case.is_at_healthy_speed or best - threads - (load.other_cores or 0.0) < 2:
        return None
    return case.finding(
        "thread_count",
        "warning" if case.is_below_band else "info",
        f"Few threads: the server uses {threads} of {best} cores",
        (f"Its {counted(threads, 'thread')} never rest, and other cores are free.", case.speed_evidence()),
        gain=case.gain_to_healthy(counted(best, "thread")),
        threads=best,
    )


def cpu_contention(case: RuleContext) -> Outcome:
    load = case.host_load
    if load is None or load.server_cores is None:
        return NO_HOST if case.gpus else NO_HARDWARE
    if load.waiting_cores is None or load.other_cores is None:
        return _NO_WAIT
    waiting = throttle_of(case.host, "cpu_wait")
    if waiting is None or load.other_cores < _RIVAL_CORES or load.server_cores < _LEAST_SERVER_CORES:
        return CLEAR
    if case.is_at_healthy_speed and not case.on_cpu:
        return CLEAR
    threads = case.launch.threads or 1
    return case.finding(
        "cpu_contention.threads" if threads > 1 and case.on_cpu else "cpu_contention",
        "warning",
        f"CPU contention: other programs take {load.other_cores:.1f} of {load.cores} cores",
        (
            f"The server's threads wait {number(load.waiting_cores)} s for a core in every second.",
            f"It asks for {number(load.server_cores + load.waiting_cores)} cores and gets {number(load.server_cores)}.",
            case.speed_evidence(),
        ),
        cost=f"its threads are held up {percent(waiting.time_share)} of the time",
        gain=case.gain_to_healthy("the cores to itself"),
        weight=load.waiting_cores,
        threads=max(min(round(load.cores - load.other_cores), _best_threads(load), threads - 1), 1),
    )


def paging(case: RuleContext) -> Outcome:
    load = case.host_load
    if load is None or case.host is None:
        return NO_HOST if case.gpus else NO_HARDWARE
    throttle = throttle_of(case.host, "paging")
    if throttle is None:
        return Unchecked("this system does not report paging") if load.swap_in_bytes_per_s is None else CLEAR
    swapped, reread = load.swap_in_bytes_per_s or 0.0, load.reread_bytes_per_s or 0.0
    if case.launch.lazy_weights and swapped < reread:
        return CLEAR
    stalled = load.memory_stall_share
    harmful = case.is_slow or (not case.is_at_healthy_speed and (stalled is None or stalled >= 0.05))
    used, total = case.host.memory_used_bytes, case.host.memory_total_bytes
    return case.finding(
        "paging",
        "warning" if harmful else "info",
        f"Short of RAM: {throttle.label} at {numbers.size(swapped + reread)}/s",
        (
            f"The server takes {number(load.major_faults_per_s)} major page faults a second."
            if load.major_faults_per_s
            else None,
            f"{numbers.gibibytes(used)} of {numbers.gibibytes(total)} GiB of RAM are in use."
            if used and total
            else None,
            case.speed_evidence(),
        ),
        cost=f"work waits for the disk {percent(stalled)} of the time" if stalled else "steps wait for the disk",
        gain=case.gain_to_healthy("all in RAM"),
    )
