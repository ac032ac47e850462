"""Decode that has slowed, at the same batch and context."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import SLOWER, RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    duration,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen

_TRUSTED_BASELINE_S = 300.0


def _check(context: RuleContext) -> Outcome:
    usual, speed, slowdown = context.history.baseline.usual, context.step_tokens_per_s, context.slowdown
    if usual is None or slowdown is None or speed is None:
        return Unseen("there is no earlier speed at this batch and context yet")
    if slowdown < SLOWER:
        return CLEAR
    # Where the context in use is not reported, a longer one could be the whole reason.
    comparable = context.now.context_tokens is not None
    return Fault(
        "warning" if usual.seen_s >= _TRUSTED_BASELINE_S and comparable else "info",
        f"Slower than before, cause unknown: {number(speed * slowdown)} → {number(speed)} tok/s",
        (
            f"A decode step takes {duration(context.step_s)}. "
            f"It took {duration(usual.step_s)} over {duration(usual.seen_s)} of like work.",
            None if comparable else "The context in use is not reported, and a longer one would also be slower.",
        ),
        cost=f"decode is {number(slowdown)}× slower",
        weight=slowdown,
    )


RULE = Rule(
    "slower_than_before",
    "a loss of speed",
    _check,
    needs=(needs.speed,),
    confirm_s=3,
    advice={
        "": Advice(
            "see what changed",
            "Look at what was not checked, and at what changed on the machine. Try a restart.",
        ),
    },
    explanation=Explanation(
        title="Slower than before",
        what="Decode has slowed, and no check says why.",
        how="A step takes 1.6 times as long as it did at the same batch and context. It is a note until there are "
        "five minutes of baseline, and where the context in use is not reported.",
        helps="Something that phasetop cannot see. Look at what was not checked.",
    ),
)
