"""A history so long that reading its KV cache slows every step."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext, gain
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    count,
    percent,
    size,
)
from phasetop.monitor.snapshot.findings import Unseen

_LONG_TOKENS, _KV_SHARE = 8192, 0.25


def _check(context: RuleContext) -> Outcome:
    view, now, speed = context.snapshot.bandwidth, context.now, context.step_tokens_per_s
    if view.kv_bytes is None or not view.weight_bytes or now.context_tokens is None:
        return Unseen("the context in use, or the model's KV size, is not known")
    tokens, share = now.context_tokens / max(now.batch or 1.0, 1.0), view.kv_bytes / (view.kv_bytes + view.weight_bytes)
    if speed is None or tokens < _LONG_TOKENS or share < _KV_SHARE:
        return CLEAR
    if context.is_below_band:  # a loss far beyond what the KV bytes explain has some other cause
        return DOES_NOT_APPLY
    return Fault(
        "info",
        f"Long context: {count(tokens)} tokens cost ~{percent(share)} of decode speed",
        (
            f"A step reads {size(view.kv_bytes)} of KV beside {size(view.weight_bytes)} of weights.",
            context.speed_evidence(),
        ),
        cost=f"~{percent(share)} of every step",
        gain=gain("half the context, or 8-bit KV in place of 16", speed, speed / (1 - share / 2)),
    )


RULE = Rule(
    "long_context",
    "long context",
    _check,
    needs=(needs.speed,),
    advice={
        "": Advice("trim the history", "Shorten the history, or store the KV cache in 8 bits."),
    },
    explanation=Explanation(
        title="Long context",
        what="Every step reads the KV cache of the whole history, so decode slows as a conversation grows.",
        how="Requests hold 8,192 tokens or more, and KV is a quarter or more of a step's bytes.",
        helps="A shorter history, or a smaller KV type.",
    ),
)
