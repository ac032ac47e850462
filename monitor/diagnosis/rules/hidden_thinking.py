"""A model that reasons for long before it answers."""

from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    duration,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen

_SHOWN_S = 300.0
_NOTICED_S = 1.0


def thinking_s(context: RuleContext) -> float | None:
    """In the last probe. It is all of the reply, where that ended before the answer began."""
    probe, age_s = context.snapshot.probe, context.snapshot.probe_age_s
    if probe is None or probe.ttft_s is None or (age_s or 0.0) > _SHOWN_S:
        return None
    if probe.first_answer_s is not None:
        return max(probe.first_answer_s - probe.ttft_s, 0.0)
    speed = probe.decode_tokens_per_s
    return probe.output_tokens / speed if probe.output_tokens and speed else None


def _check(context: RuleContext) -> Outcome:
    seconds, probe = thinking_s(context), context.snapshot.probe
    if seconds is None or probe is None:
        return Unseen("only a probe can see it")
    # Most reasoning outlasts a probe's short reply, so this is the usual case.
    if probe.first_answer_s is None:
        return Fault(
            "info",
            f"Thinking: the model reasons {duration(seconds)}+ before it answers",
            (f"The probe's replies were still reasoning when they ended, after {number(probe.output_tokens)} tokens.",),
            cost=f"over {duration(seconds)} for each reply; the answers may be the better for it",
        )
    if seconds < max(_NOTICED_S, probe.ttft_s or 0.0):
        return CLEAR
    tokens = seconds * probe.decode_tokens_per_s if probe.decode_tokens_per_s else None
    return Fault(
        "info",
        f"Thinking: the model reasons {duration(seconds)} before it answers",
        (
            f"The probe's first token came after {duration(probe.ttft_s)}, "
            f"and the first of its answer after {duration(probe.first_answer_s)}.",
            f"That is about {number(tokens)} tokens which many clients hide." if tokens else None,
        ),
        cost=f"{duration(seconds)} for each reply; the answers may be the better for it",
    )


RULE = Rule(
    "hidden_thinking",
    "hidden thinking",
    _check,
    needs=(),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice("turn it off", "Ask for less reasoning, or none, where the task does not need it."),
    },
    explanation=Explanation(
        title="Hidden thinking",
        what="The model reasons before it answers, and many clients hide those tokens, so it seems slow to start.",
        how="A probe times the first token and the first token of the answer. The gap must be a second or more, "
        "and longer than the TTFT, or the reply must end while it still reasons.",
        helps="Turning reasoning off or capping it. That is a trade against quality, and no fault.",
        aliases=("thinking", "reasoning"),
    ),
)
