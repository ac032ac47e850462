"""The diagnosis in the JSON. Keys may be added here, but never changed or removed."""

from phasetop.monitor.output.json_values import Json
from phasetop.monitor.snapshot.findings import Diagnosis, Finding


def verdict_json(diagnosis: Diagnosis) -> Json:
    """The verdict, and what it rests on."""
    return {
        "verdict": diagnosis.verdict,
        "verdict_kind": diagnosis.kind,
        "healthy": diagnosis.healthy,
        "ruled_out": list(diagnosis.ruled_out),
        "unchecked": dict(diagnosis.unchecked),
    }


def finding_json(finding: Finding) -> Json:
    return {
        "id": finding.id,
        "cause": finding.cause,
        "severity": finding.severity,
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "fix": finding.fix,
    }
