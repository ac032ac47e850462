"""Follows one target's snapshots, and says what is wrong with it.

A finding is shown once it has held for its rule's time, and stays for a while after it last held, so none flickers.
"""

from dataclasses import dataclass

from phasetop.monitor.diagnosis.context import CLEAR, RuleContext, Unchecked
from phasetop.monitor.diagnosis.episode_log import EpisodeLog
from phasetop.monitor.diagnosis.history.server import ServerHistory
from phasetop.monitor.diagnosis.ranking import SEVERITY_RANK, is_good_news, without_duplicates
from phasetop.monitor.diagnosis.rules.table import RULES, Rule
from phasetop.monitor.diagnosis.verdict import verdict, wait_split
from phasetop.monitor.snapshot.findings import CheckNotMade, Diagnosis, Finding, Unseen, VerdictKind
from phasetop.monitor.snapshot.server import Snapshot

HOLD_S = 8.0
_ONLY_USERS = "only real traffic shows it, and the load was a probe's"
_IDLE_RULES = tuple(rule for rule in RULES if rule.when_idle)


@dataclass(slots=True)
class _PendingFinding:
    finding: Finding
    since_s: float
    held_s: float  # when it last held at this severity
    shown: bool = False
    worse_since_s: float | None = None


class Diagnoser:
    def __init__(self) -> None:
        self._trail = ServerHistory()
        self._suspicions: dict[str, _PendingFinding] = {}
        self._log = EpisodeLog()

    def examine(self, snapshot: Snapshot) -> Diagnosis:
        """Called once for each tick."""
        time_s = snapshot.time_s
        self._trail.add(snapshot)
        case = RuleContext(snapshot, self._trail)
        ruled_out, unchecked = [], []
        if snapshot.status in ("down", "unauthorized"):
            self._suspicions.clear()
        elif snapshot.status != "stale":
            for rule in RULES if case.active else _IDLE_RULES:
                outcome = rule.check(case)
                if isinstance(outcome, Finding):
                    self._suspect(rule, outcome, time_s)
                elif not case.active or (rule.id in self._suspicions and self._suspicions[rule.id].shown):
                    continue
                elif outcome is not None and rule.needs_users and case.recently_probed:
                    unchecked.append(CheckNotMade(rule.id, rule.label, Unseen(_ONLY_USERS)))
                elif isinstance(outcome, Unchecked):
                    unchecked.append(CheckNotMade(rule.id, rule.label, Unseen(outcome.why)))
                elif outcome == CLEAR:
                    ruled_out.append(rule.label)
        self._suspicions = {
            name: each for name, each in self._suspicions.items() if time_s - each.held_s <= HOLD_S * each.shown
        }
        suspicions = self._suspicions.values()
        findings = without_duplicates(each.finding for each in suspicions if each.shown) if suspicions else ()
        episodes = self._log.add(findings, time_s)
        kind: VerdictKind
        if findings and findings[0].severity != "info":
            text, kind = findings[0].summary, "finding"
        else:
            suspicious = any(each.finding.severity != "info" for each in suspicions)
            text, kind = verdict(case, suspicious, not all(map(is_good_news, findings)))
        return Diagnosis(text, kind, findings, wait_split(case), tuple(ruled_out), tuple(unchecked), episodes)

    def _suspect(self, rule: Rule, finding: Finding, time_s: float) -> None:
        suspicion = self._suspicions.setdefault(rule.id, _PendingFinding(finding, time_s, time_s))
        change = SEVERITY_RANK[suspicion.finding.severity] - SEVERITY_RANK[finding.severity]
        if change > 0 and not suspicion.shown:
            suspicion.since_s = time_s
        if change > 0 and suspicion.shown:  # a worse severity needs confirming too
            suspicion.worse_since_s = time_s if suspicion.worse_since_s is None else suspicion.worse_since_s
            if time_s - suspicion.worse_since_s < rule.confirm_s:
                suspicion.held_s = time_s
                return
        suspicion.worse_since_s = None
        if change >= 0 or not suspicion.shown or time_s - suspicion.held_s > HOLD_S:
            suspicion.finding, suspicion.held_s = finding, time_s
        suspicion.shown = suspicion.shown or time_s - suspicion.since_s >= rule.confirm_s
