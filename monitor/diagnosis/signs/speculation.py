"""Whether a server drafts tokens."""

from phasetop.monitor.diagnosis.context import RuleContext

_CLEARLY_SEVERAL = 1.1  # tokens a step


def speculates(context: RuleContext) -> bool:
    now = context.now
    return context.launch.speculative or bool(now.drafted_per_step) or (now.tokens_per_step or 1.0) > _CLEARLY_SEVERAL
