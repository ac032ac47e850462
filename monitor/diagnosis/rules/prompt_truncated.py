"""A server that reads only part of a prompt, and says nothing."""

import math

from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.diagnosis.signs.proxied import proxied_requests
from phasetop.monitor.formats.numbers import (
    counted,
    whole,
)
from phasetop.monitor.snapshot.findings import Unseen

_SHOWN_S = 120.0


def _check(context: RuleContext) -> Outcome:
    if "proxy" not in context.snapshot.requests.sources:
        return DOES_NOT_APPLY
    requests = proxied_requests(context, _SHOWN_S)
    cut = [each for each in requests if each.truncated_from_tokens]
    if not cut:
        counted_by_server = any(each.prompt_tokens and "prompt_tokens" not in each.estimated for each in requests)
        return CLEAR if counted_by_server else Unseen("no reply has said how much of its prompt was read")
    latest, longest = cut[0], max(each.truncated_from_tokens or 0 for each in cut)
    sizes = f"~{whole(latest.truncated_from_tokens)} tokens sent, {whole(latest.prompt_tokens)} read"
    return Fault(
        "warning",
        f"Prompt truncated: {sizes}",
        (f"Request {latest.id}: {sizes}.", f"{counted(len(cut), 'prompt')} of the last {len(requests)} were cut."),
        cost="the model answers without part of its prompt, and what is cut moves, which defeats the cache",
        weight=longest,
        blanks={"context": 1 << math.ceil(math.log2(1.25 * longest))},
    )


RULE = Rule(
    "prompt_truncated",
    "truncated prompts",
    _check,
    needs=(),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice("context of {context}", "Give the server a context of {context} tokens or more, or send less."),
    },
    explanation=Explanation(
        title="Truncated prompt",
        what="The prompt does not fit the context, and the server drops part of it without an error.",
        how="The proxy sets the server's count of prompt tokens against the length of the text that was sent. It "
        "needs --proxy.",
        helps="A larger context, or a shorter history.",
        aliases=("truncation",),
    ),
)
