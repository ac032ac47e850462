"""Follows one target's snapshots, and says what is wrong with it.

A finding is shown once it has held for its rule's time, and stays for a while after it last held, so none flickers.
"""

from msgspec import Struct

from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.episode_log import EpisodeLog
from phasetop.monitor.diagnosis.history.server import ServerHistory
from phasetop.monitor.diagnosis.ranking import SEVERITY_RANK, is_good_news, may_be_hidden, without_duplicates
from phasetop.monitor.diagnosis.rule import CLEAR, Rule
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.diagnosis.verdict import verdict
from phasetop.monitor.diagnosis.wait_split import wait_split
from phasetop.monitor.snapshot.findings import VERDICTS, CheckNotMade, Diagnosis, Finding, Unseen, VerdictKind
from phasetop.monitor.snapshot.server import Snapshot

HOLD_S = 8.0
_IDLE_RULES = tuple(rule for rule in RULES if rule.when_idle)


class _PendingFinding(Struct):
    finding: Finding
    since_s: float
    held_s: float  # when it last held at this severity
    shown: bool = False
    worse_since_s: float | None = None


class Diagnoser:
    def __init__(self) -> None:
        self._history = ServerHistory()
        self._pending: dict[str, _PendingFinding] = {}
        self._log = EpisodeLog()

    def examine(self, snapshot: Snapshot) -> Diagnosis:
        """Called once for each tick."""
        self._history.add(snapshot)
        context = RuleContext(snapshot, self._history)
        cleared, not_made = self._check(context)
        self._forget_what_has_passed(snapshot)
        findings = without_duplicates(each.finding for each in self._pending.values() if each.shown)
        awaits_warning = any(each.finding.severity != "info" for each in self._pending.values())
        kind: VerdictKind
        if findings and findings[0].severity != "info":
            headline, kind = findings[0].summary, "finding"
        else:
            headline, kind = verdict(context, awaits_warning, noted=not all(map(is_good_news, findings)))
        doubts = (*(each.unsure for each in findings), *(each.reason.suspect for each in not_made))
        return Diagnosis(
            headline,
            kind,
            findings,
            wait_split(context),
            ruled_out=tuple(rule.label for rule in cleared if not may_be_hidden(rule, findings)),
            not_made=tuple(not_made),
            episodes=self._log.add(findings, snapshot.time_s),
            suspect=any(doubts) or kind == "checking" or VERDICTS[kind].tone == "doubt",
        )

    def _check(self, context: RuleContext) -> tuple[list[Rule], list[CheckNotMade]]:
        """Notes what the rules find. Returns those that were ruled out, and those that could not be checked."""
        cleared: list[Rule] = []
        not_made: list[CheckNotMade] = []
        if context.snapshot.status in ("down", "unauthorized", "stale"):
            return cleared, not_made
        for rule in RULES if context.active else _IDLE_RULES:
            outcome = rule.judge(context)
            if isinstance(outcome, Finding):
                self._note(rule, outcome, context.snapshot.time_s)
            elif rule.id in self._pending and self._pending[rule.id].shown:
                continue
            elif isinstance(outcome, Unseen):
                not_made.append(CheckNotMade(rule.id, rule.label, outcome))
            elif outcome == CLEAR:
                cleared.append(rule)
        return cleared, not_made

    def _forget_what_has_passed(self, snapshot: Snapshot) -> None:
        is_gone = snapshot.status in ("down", "unauthorized")
        for name, each in list(self._pending.items()):
            if is_gone or snapshot.time_s - each.held_s > (HOLD_S if each.shown else 0.0):
                del self._pending[name]

    def _note(self, rule: Rule, finding: Finding, time_s: float) -> None:
        pending = self._pending.setdefault(rule.id, _PendingFinding(finding, time_s, time_s))
        change = SEVERITY_RANK[pending.finding.severity] - SEVERITY_RANK[finding.severity]
        if change > 0 and not pending.shown:
            pending.since_s = time_s
        if change > 0 and pending.shown:  # a worse severity needs confirming too
            pending.worse_since_s = time_s if pending.worse_since_s is None else pending.worse_since_s
            if time_s - pending.worse_since_s < rule.confirm_s:
                pending.held_s = time_s
                return
        pending.worse_since_s = None
        if change >= 0 or not pending.shown or time_s - pending.held_s > HOLD_S:
            pending.finding, pending.held_s = finding, time_s
        pending.shown = pending.shown or time_s - pending.since_s >= rule.confirm_s
