"""What a rule consists of, and what its check may answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct, field

from phasetop.collectors.readings.engine import ServerInfo
from phasetop.monitor.diagnosis.advice import Advice, engines_advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.needs import Need
from phasetop.monitor.snapshot.findings import Finding, Unseen
from phasetop.monitor.snapshot.hardware import Severity

CLEAR: Final = "clear"
DOES_NOT_APPLY: Final = "does not apply"  # to this kind of server, so the check is not worth listing


class Fault(Struct, frozen=True):
    """What a check found. Its rule adds the id and the advice."""

    severity: Severity
    summary: str
    evidence: Sequence[str | None]
    cause: str = ""  # a key of the rule's advice
    cost: str | None = None
    gain: str | None = None
    weight: float = 0.0
    blanks: Mapping[str, object] = field(default_factory=dict)  # what fills the braces in the advice
    caveat: str | None = None  # a sentence that goes before the advice
    unsure: bool = False  # watching for longer may make it a warning


Outcome = Fault | Unseen | Literal["clear", "does not apply"]


class Explanation(Struct, frozen=True):
    """For the glossary."""

    title: str
    what: str
    how: str  # how it is found
    helps: str
    aliases: tuple[str, ...] = ()


class Rule(Struct, frozen=True):
    id: str  # public: it is in the JSON and the exported metrics
    label: str  # as "ruled out" lists it
    check: Callable[[RuleContext], Outcome]
    needs: tuple[Need, ...]  # without every one of these it cannot be ruled out, whatever `check` answers
    advice: Mapping[str, Advice]  # for any engine, by cause; "" is for every cause that is not listed
    explanation: Explanation
    confirm_s: float = 1.5  # how long it must hold before it is shown; 0 for a check that looks back by itself
    when_idle: bool = False
    good_news: bool = False  # not shown beside any warning
    hidden_by: frozenset[str] = frozenset()  # findings that account for the same signs
    follows_from: frozenset[str] = frozenset()  # findings that make this one a consequence

    def judge(self, context: RuleContext) -> Finding | Unseen | Literal["clear", "does not apply"]:
        outcome = self.check(context)
        if isinstance(outcome, Fault):
            return self._finding(outcome, context.snapshot.info)
        if outcome == DOES_NOT_APPLY or not context.active:
            return DOES_NOT_APPLY
        return next(filter(None, (need(context) for need in self.needs)), outcome)

    def advice_for(self, cause: str, info: ServerInfo | None) -> Advice:
        cause = cause if cause in self.advice else ""
        return engines_advice(f"{self.id}.{cause}" if cause else self.id, info) or self.advice[cause]

    def _finding(self, fault: Fault, info: ServerInfo | None) -> Finding:
        advice = self.advice_for(fault.cause, info)
        return Finding(
            self.id,
            fault.severity,
            fault.summary,
            evidence=tuple(filter(None, fault.evidence)),
            fix=" ".join(filter(None, (fault.caveat, advice.fix.format_map(fault.blanks)))),
            short_fix=advice.short.format_map(fault.blanks),
            cost=fault.cost,
            gain=fault.gain,
            weight=fault.weight,
            cause=fault.cause or None,
            unsure=fault.unsure,
        )
