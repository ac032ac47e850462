"""Other programs that take the cores which the server needs."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import STOP_THE_RIVAL, Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.cores import best_threads
from phasetop.monitor.diagnosis.signs.devices import (
    throttle_of,
)
from phasetop.monitor.formats.numbers import (
    number,
    percent,
)
from phasetop.monitor.snapshot.hardware import HostLoad

_RIVAL_CORES = 0.4
_LEAST_SERVER_CORES = 0.2  # a proxy in front of the engine uses less
_MOST_NAMED = 3


def _check(context: RuleContext) -> Outcome:
    load, waiting = context.host_load, throttle_of(context.host, "cpu_wait")
    if load is None or waiting is None or (context.is_at_healthy_speed and not context.on_cpu):
        return CLEAR
    own, others, wanted = load.server_cores or 0.0, load.other_cores or 0.0, load.waiting_cores or 0.0
    if others < _RIVAL_CORES or own < _LEAST_SERVER_CORES:
        return CLEAR
    threads = context.launch.threads or 1
    return Fault(
        "warning",
        f"CPU contention: other programs take {others:.1f} of {load.cores} cores",
        (
            _rivals(load),
            f"The server's threads wait {number(wanted)} s for a core in every second.",
            f"It asks for {number(own + wanted)} cores and gets {number(own)}.",
            context.speed_evidence(),
        ),
        cause="threads" if threads > 1 and context.on_cpu else "",
        cost=f"its threads are held up {percent(waiting.time_share)} of the time",
        gain=context.gain_to_healthy("the cores to itself"),
        weight=wanted,
        blanks={
            "threads": max(min(round(load.cores - others), best_threads(load), threads - 1), 1),
            "rival": next((f"{each.name} (pid {each.pid})" for each in load.busy_programs), "the other program"),
        },
    )


def _rivals(load: HostLoad) -> str | None:
    named = [f"{each.name} {each.busy_cores:.1f}" for each in load.busy_programs[:_MOST_NAMED]]
    return f"Cores taken: {', '.join(named)}." if named else None


RULE = Rule(
    "cpu_contention",
    "CPU contention",
    _check,
    needs=(needs.core_wait, needs.of_host("other_cores", "what other programs take")),
    advice={
        "": Advice("stop or move them", STOP_THE_RIVAL),
        "threads": Advice("stop or move them", STOP_THE_RIVAL + " Or run on {threads} threads."),
    },
    explanation=Explanation(
        title="CPU contention",
        what="Other programs take the cores that the server needs.",
        how="The server's threads wait for a core a fifth of the time or more, while other programs keep at least "
        "0.4 cores busy.",
        helps="Stop the other program, move it to other cores, or give the server fewer threads.",
        aliases=("cpu hog",),
    ),
)
