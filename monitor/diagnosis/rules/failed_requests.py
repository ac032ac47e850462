"""Requests that end in an error."""

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.outcomes import SPAN_S
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    count,
    counted,
    duration,
    percent,
)
from phasetop.monitor.snapshot.findings import Unseen

_LEAST, _LEAST_SHARE = 3, 0.05
_MANY, _MOST_SHARE = 10, 0.5


def _check(context: RuleContext) -> Outcome:
    ended = context.history.outcomes.recent
    if ended.failed < _LEAST or ended.failed < _LEAST_SHARE * ended.requests:
        return DOES_NOT_APPLY if ended.failed else CLEAR
    share = ended.failed / ended.requests
    return Fault(
        "critical" if ended.failed >= _MANY and share >= _MOST_SHARE else "warning",
        f"Requests fail: {count(ended.failed)} of the last {count(ended.requests)} ({percent(share)})",
        (
            f"{counted(ended.failed, 'request')} ended in an error within {duration(SPAN_S)}.",
            _latest_failure(context),
            "TTFT and ITL count only the requests that got a token.",
        ),
        cost=f"{percent(share)} of the requests get no whole answer",
        weight=ended.failed,
    )


def _count_of_failures(context: RuleContext) -> Unseen | None:
    if context.snapshot.total.failed_requests is not None:
        return None
    return Unseen("only the replies show it", needs.GIVE_PROXY)


def _latest_failure(context: RuleContext) -> str | None:
    failed = (each for each in reversed(context.snapshot.requests.recent) if each.failure)
    return next((f"The latest, request {each.id}: {each.failure}" for each in failed), None)


RULE = Rule(
    "failed_requests",
    "failing requests",
    _check,
    needs=(_count_of_failures,),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice(
            "see the server's log",
            "Read the errors in the server's log or the client's. A status 400 is most often a prompt beyond the "
            "context, or a wrong model name.",
        ),
    },
    explanation=Explanation(
        title="Failed requests",
        what="Requests end in an error, and so are missing from every latency figure.",
        how="Three or more requests, and a twentieth of those that ended in the last 30 s, failed. The count is "
        "the engine's own or the proxy's.",
        helps="The cause is in the server's log.",
        aliases=("errors",),
    ),
)
