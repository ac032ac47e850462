"""Puts findings in order: the worst first, and among equals the root cause."""

from collections.abc import Iterable
from dataclasses import replace

from phasetop.monitor.analysis.findings import Finding
from phasetop.monitor.diagnosis.rules.table import RULES

SEVERITY_RANK = {"critical": 0, "warning": 1, "info": 2}
_PLACES = {rule.id: (place, rule) for place, rule in enumerate(RULES)}


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: (SEVERITY_RANK[each.severity], _PLACES[each.id][0])))


def is_worse(finding: Finding, than: Finding) -> bool:
    """For one finding at two times."""
    return (-SEVERITY_RANK[finding.severity], finding.weight) > (-SEVERITY_RANK[than.severity], than.weight)


def without_echoes(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drops what another finding accounts for, and marks what merely follows from one."""
    by_id = {each.id: each for each in findings}
    faults = {name for name, each in by_id.items() if each.severity != "info"}
    kept = []
    for name, finding in by_id.items():
        rule = _PLACES[name][1]
        # A note never hides a warning.
        if rule.hidden_by & (by_id.keys() if finding.severity == "info" else faults):
            continue
        if name == "at_ceiling" and faults:
            continue
        if causes := rule.follows_from & faults:
            cause = worst_first(by_id[each] for each in causes)[0]
            note = f"It may only follow from {_PLACES[cause.id][1].label}. Mend that first."
            finding = replace(finding, severity="info", evidence=(*finding.evidence, note))
        kept.append(finding)
    return worst_first(kept)
