"""`doctor`'s report, for a terminal and as JSON."""

import textwrap
from collections.abc import Iterator

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.output.diagnosis_json import finding_json, verdict_json
from phasetop.monitor.output.json_values import Json
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.snapshot.findings import Diagnosis, Finding
from phasetop.monitor.snapshot.phrases import describe_server
from phasetop.monitor.snapshot.server import Snapshot


class Report(Struct, frozen=True):
    snapshot: Snapshot  # the last, with the diagnosis of the whole time
    watched_s: float
    idle: bool
    probed: bool = False
    notes: tuple[str, ...] = ()


def watched_text(report: Report) -> str:
    return f"Watched for {numbers.duration(report.watched_s)}" + (", under a probe's load." if report.probed else ".")


def wait_text(diagnosis: Diagnosis) -> str | None:
    times_s = dict(diagnosis.wait_s)
    if not any(times_s.values()):
        return None
    shares = numbers.percents(list(times_s.values()))
    parts = zip(times_s.items(), shares, strict=True)
    return ", ".join(f"{name} {numbers.duration(seconds)} ({share})" for (name, seconds), share in parts)


def when_text(finding: Finding, diagnosis: Diagnosis) -> str | None:
    """Only for a finding that was over by the end."""
    episodes = [each for each in diagnosis.episodes if each.id == finding.id]
    if not episodes or (ended_s := episodes[-1].ended_s) is None:
        return None
    return f"from {episodes[0].began_s:.0f} s to {ended_s:.0f} s, and not since"


def finding_parts(finding: Finding, diagnosis: Diagnosis) -> list[tuple[str, str]]:
    parts = {"Seen": when_text(finding, diagnosis), "Cost": finding.cost, "Fix": finding.fix, "Gain": finding.gain}
    return [(label, text) for label, text in parts.items() if text]


def unchecked_groups(diagnosis: Diagnosis) -> list[str]:
    return [f"{', '.join(labels)}: {reason.text}" for reason, labels in diagnosis.blind_spots]


def plain_report(report: Report, width: int) -> str:
    return "\n".join(_lines(report, width))


def _lines(report: Report, width: int) -> Iterator[str]:
    def wrapped(text: str, lead: str = "") -> str:
        # A flag is never cut, so that it can be copied.
        return textwrap.fill(
            text,
            width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_on_hyphens=False,
            break_long_words=False,
        )

    diagnosis = report.snapshot.diagnosis
    yield wrapped(describe_server(report.snapshot))
    yield watched_text(report)
    if not diagnosis.findings or diagnosis.findings[0].summary != diagnosis.verdict:
        yield from ("", wrapped(diagnosis.verdict))
    for finding in diagnosis.findings:
        yield from ("", wrapped(f"{finding.summary} [{finding.id}]", f"{finding.severity.upper()}  "))
        yield from (wrapped(line, "  - ") for line in finding.evidence)
        yield from (wrapped(text, f"  {label + ':':6}") for label, text in finding_parts(finding, diagnosis))
    if wait := wait_text(diagnosis):
        yield from ("", wrapped(wait, "A request's time: "))
    if diagnosis.ruled_out:
        yield from ("", wrapped(", ".join(diagnosis.ruled_out), "Ruled out: "))
    if diagnosis.unchecked:
        yield from ("", "Not checked:")
        yield from (wrapped(line, "  - ") for line in unchecked_groups(diagnosis))
    if report.notes:
        yield ""
        yield from map(wrapped, report.notes)


def report_json(report: Report, unix_time_s: float) -> Json:
    diagnosis = report.snapshot.diagnosis
    return snapshot_json(report.snapshot, unix_time_s) | {
        "findings": [finding_json(each) | {"cost": each.cost, "gain": each.gain} for each in diagnosis.findings],
        **verdict_json(diagnosis),
        "idle": report.idle,
        "probed": report.probed,
        "watched_s": round(report.watched_s, 1),
        "request_wait_s": {name: float(f"{seconds:.6g}") for name, seconds in diagnosis.wait_s},
        "episodes": [
            {
                "id": each.id,
                "severity": each.severity,
                "began_s": round(each.began_s, 1),
                "ended_s": None if each.ended_s is None else round(each.ended_s, 1),
            }
            for each in diagnosis.episodes
        ],
        "notes": list(report.notes),
    }
