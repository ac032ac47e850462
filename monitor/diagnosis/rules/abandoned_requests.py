"""Clients that leave before their reply is complete."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.outcomes import SPAN_S
from phasetop.monitor.diagnosis.rule import CLEAR, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    count,
    counted,
    duration,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

# People press "stop", so a few are normal.
_LEAST, _LEAST_SHARE = 5, 0.25


def _check(context: RuleContext) -> Outcome:
    ended = context.history.outcomes.recent
    if ended.abandoned < _LEAST or ended.abandoned < _LEAST_SHARE * ended.requests:
        return CLEAR
    return Fault(
        "warning",
        f"Clients give up: {count(ended.abandoned)} of the last {count(ended.requests)} left first",
        (
            f"{counted(ended.abandoned, 'client')} hung up within {duration(SPAN_S)}, before the reply was complete.",
            "TTFT counts only the requests that got a token, so the true wait is longer.",
        ),
        cost=f"{percent(ended.abandoned / ended.requests)} of the requests get no whole answer",
        weight=ended.abandoned,
    )


def _count_of_departures(context: RuleContext) -> Unseen | None:
    if context.snapshot.total.abandoned_requests is not None:
        return None
    return Unseen("only the replies show it", needs.GIVE_PROXY)


RULE = Rule(
    "abandoned_requests",
    "clients that give up",
    _check,
    needs=(_count_of_departures,),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice(
            "shorten their wait",
            "Shorten the wait with more slots or replicas, or send fewer at once. If the wait is fine, lengthen the "
            "clients' timeout.",
        ),
    },
    explanation=Explanation(
        title="Abandoned requests",
        what="Clients hang up before their reply is complete, most often because they time out in a queue.",
        how="Five or more requests, and a quarter of those that ended in the last 30 s, were left by their client.",
        helps="A shorter queue, or a longer timeout in the client.",
        aliases=("abandoned",),
    ),
)
