"""A GPU that works hard on a fraction of its clock, with no reason given."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.devices import (
    clock_evidence,
    name_of,
    throttle_of,
)
from phasetop.monitor.formats.numbers import (
    number,
    percent,
)


def _check(context: RuleContext) -> Outcome:
    for gpu in context.gpus:
        if throttle := throttle_of(gpu, "low_clock"):
            return Fault(
                "info" if context.is_at_healthy_speed else "warning",
                f"{name_of(context, gpu)} clock stuck low: {number((gpu.clock_hz or 0.0) / 1e6)} MHz under load",
                (clock_evidence(gpu), "It is hard at work, and the driver gives no reason.", context.speed_evidence()),
                cost=f"{percent(throttle.clock_lost_share)} of its clock",
                gain=context.gain_to_healthy("at full clock"),
            )
    return DOES_NOT_APPLY if context.on_cpu else CLEAR


RULE = Rule(
    "clocks_stuck",
    "stuck clocks",
    _check,
    needs=(
        needs.of_gpus("clock_hz", "the clock"),
        needs.of_gpus("max_clock_hz", "the clock"),
        needs.of_gpus("throttling", "why it slows down"),
        needs.gpu_use,
    ),
    advice={
        "": Advice(
            "reset the clocks",
            "On NVIDIA, run nvidia-smi -rgc. On AMD, write auto to power_dpm_force_performance_level. "
            "On a DGX Spark, shut down and unplug the adapter from the mains for some minutes.",
        ),
    },
    explanation=Explanation(
        title="Clocks stuck low",
        what="The GPU works hard on a fraction of its clock, cool, and with no reason given.",
        how="At 80% use or more it stays under 35% of its top clock, and well under its power limit.",
        helps="A reset of the clocks. A DGX Spark may need to be unplugged.",
    ),
)
