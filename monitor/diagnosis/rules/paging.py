"""A machine that is short of RAM, and reads the model from disk again and again."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    throttle_of,
)
from phasetop.monitor.formats.numbers import (
    gibibytes,
    number,
    percent,
    size,
)

_NOTICED_STALL = 0.05


def _check(context: RuleContext) -> Outcome:
    host, load, throttle = context.host, context.host_load, throttle_of(context.host, "paging")
    if host is None or load is None or throttle is None:
        return CLEAR
    swapped, reread = load.swap_in_bytes_per_s or 0.0, load.reread_bytes_per_s or 0.0
    if context.launch.lazy_weights and swapped < reread:
        return CLEAR
    stalled, faults = load.memory_stall_share, load.major_faults_per_s
    harmful = context.is_slow or (not context.is_at_healthy_speed and (stalled is None or stalled >= _NOTICED_STALL))
    used, total = host.memory_used_bytes, host.memory_total_bytes
    return Fault(
        "warning" if harmful else "info",
        f"Short of RAM: {throttle.label} at {size(swapped + reread)}/s",
        (
            f"The server takes {number(faults)} major page faults a second." if faults else None,
            f"{gibibytes(used)} of {gibibytes(total)} GiB of RAM are in use." if used and total else None,
            context.speed_evidence(),
        ),
        cost=f"work waits for the disk {percent(stalled)} of the time" if stalled else "steps wait for the disk",
        gain=context.gain_to_healthy("all in RAM"),
    )


RULE = Rule(
    "paging",
    "paging",
    _check,
    needs=(needs.of_host("swap_in_bytes_per_s", "paging"), needs.of_host("reread_bytes_per_s", "paging")),
    advice={
        "": Advice("free some RAM", "Close other programs, or use a smaller quant or context."),
    },
    explanation=Explanation(
        title="Paging",
        what="The machine is short of RAM, and the model is read from swap or from its file again and again.",
        how="The server takes major page faults while it works, and pages come back from disk. Loading a model "
        "does not count, nor does swap that is only occupied.",
        helps="A smaller model or context, and fewer other programs.",
    ),
)
