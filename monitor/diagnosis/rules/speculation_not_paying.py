"""Drafting that costs more than it saves."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext, gain
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.speculation import speculates
from phasetop.monitor.formats.numbers import (
    number,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

_POOR_YIELD = 1.15  # tokens a step
_LEAST_STEPS = 30
_LOSING = 0.85  # of the speed without drafts


def _check(context: RuleContext) -> Outcome:
    if not speculates(context):
        return DOES_NOT_APPLY
    now, speed = context.now, context.step_tokens_per_s
    per_step = now.tokens_per_step
    if per_step is None or speed is None or (now.steps or 0) < _LEAST_STEPS:
        return Unseen("too few steps were counted")
    plain = _speed_without_drafts(context, per_step)
    losing = plain is not None and speed < _LOSING * plain
    wasted = per_step < _POOR_YIELD and (now.drafted_per_step or 0.0) >= 1
    if not losing and not wasted:
        return CLEAR if plain else Unseen("only a run without speculation can tell")
    drafts = f"; {number(now.drafted_per_step)} are drafted, and {percent(now.draft_acceptance)} of those accepted"
    return Fault(
        "warning" if losing else "info",
        f"Speculation does not pay: {per_step:.1f} tokens a step, {number(speed)} tok/s",
        (
            f"A step yields {per_step:.2f} tokens{drafts if now.drafted_per_step else ''}.",
            f"Without it, a healthy server would reach at least {number(plain)} tok/s." if plain else None,
            "Only a run with it off settles the matter.",
        ),
        cost="every step pays for drafts that it mostly throws away" if wasted else "drafting costs more than it saves",
        gain=gain("without speculation", speed, plain),
    )


def _speed_without_drafts(context: RuleContext, per_step: float) -> float | None:
    """The least that a healthy server would do."""
    ceiling = context.snapshot.bandwidth.ceiling_tokens_per_s
    return ceiling / max(per_step, 1.0) * context.band[0] if context.band and ceiling else None


RULE = Rule(
    "speculation_not_paying",
    "wasted speculation",
    _check,
    needs=(needs.speed,),
    confirm_s=3,
    advice={
        "": Advice("draft less", "Draft fewer tokens, or turn speculation off, and compare."),
    },
    explanation=Explanation(
        title="Speculation does not pay",
        what="Drafting costs more time than the accepted tokens save.",
        how="The speed is under the least that a healthy server reaches with no drafts. Drafts that yield under "
        "1.15 tokens a step are a note.",
        helps="Fewer draft tokens, or none. Only a run with it off settles the matter.",
    ),
)
