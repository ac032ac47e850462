"""Puts findings in order: the worst first, and among equals the root cause."""

from collections.abc import Collection, Iterable

from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.rule import Rule
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.snapshot.findings import Finding

SEVERITY_RANK = {"critical": 0, "warning": 1, "info": 2}
_PLACES = {rule.id: (place, rule) for place, rule in enumerate(RULES)}


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: (SEVERITY_RANK[each.severity], _PLACES[each.id][0])))


def is_worse(finding: Finding, than: Finding) -> bool:
    """For one finding at two times."""
    return (-SEVERITY_RANK[finding.severity], finding.weight) > (-SEVERITY_RANK[than.severity], than.weight)


def is_good_news(finding: Finding) -> bool:
    return _PLACES[finding.id][1].good_news


def may_be_hidden(rule: Rule, findings: Iterable[Finding]) -> bool:
    """Whether a fault accounts for the rule's signs. Then the rule may hold unseen, and is not ruled out."""
    return any(each.id in rule.hidden_by and each.severity != "info" for each in findings)


def is_superseded(finding: Finding, faults: Collection[Finding]) -> bool:
    """Whether it is a note that one of `faults` accounts for, or good news that they belie."""
    if finding.severity != "info":
        return False
    rule = _PLACES[finding.id][1]
    return any(rule.good_news or each.id in rule.hidden_by for each in faults)


def without_duplicates(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drops what another finding accounts for, and marks what merely follows from one."""
    ranked = worst_first(findings)
    faults = [each for each in ranked if each.severity != "info"]
    kept = []
    for finding in ranked:
        rule = _PLACES[finding.id][1]
        rivals = ranked if finding.severity == "info" else faults  # a note never hides a warning
        if is_superseded(finding, faults) or any(each.id in rule.hidden_by for each in rivals):
            continue
        if cause := next((each for each in faults if each.id in rule.follows_from), None):
            note = f"It may only follow from {_PLACES[cause.id][1].label}. Fix that first."
            finding = replace(finding, severity="info", evidence=(*finding.evidence, note))
        kept.append(finding)
    return worst_first(kept)
