"""The findings, in full on their own page and in brief on a wide dashboard."""

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.findings import Finding
from phasetop.widgets.draw.boxes import Panel
from phasetop.widgets.draw.rows import Row, wrap
from phasetop.widgets.panels.verdict import TONES
from phasetop.widgets.panels.view import SEVERITIES, View


def findings_panel(view: View, width: int, height: int) -> Panel:
    diagnosis = view.snapshot.diagnosis
    rows = [row for finding in diagnosis.findings for row in (*finding_rows(finding, width), [])]
    if not rows:
        sign, role = TONES[diagnosis.tone]
        mark = [(f"{sign} ", role)]
        rows = [*wrap(diagnosis.verdict, "text", width, mark), []] if diagnosis.verdict else []
    if diagnosis.ruled_out:
        rows += [*wrap(", ".join(diagnosis.ruled_out), "muted", width, [("ruled out  ", "ok")]), []]
    rows += episode_rows(view, width)
    return Panel("Diagnosis", rows, bottom_right=[("d for more", "muted")] if len(rows) > height else [])


def finding_rows(finding: Finding, width: int) -> list[Row]:
    mark, role = SEVERITIES[finding.severity]
    rows = wrap(finding.summary, f"{role} bold", width, [(f"{mark} ", role)])
    for evidence in finding.evidence:
        rows += wrap(evidence, "text", width, [("  · ", "muted")])
    for label, text, style in (
        ("cost", finding.cost, "text"),
        ("fix", finding.fix, "accent"),
        ("gain", finding.gain, "ok"),
    ):
        rows += wrap(text or "", style, width, [(f"  {label:5}", "muted")])
    return rows


def episode_rows(view: View, width: int) -> list[Row]:
    rows = []
    for episode in reversed(view.snapshot.diagnosis.episodes):
        mark, role = SEVERITIES[episode.severity]
        lasted = "ongoing" if episode.ended_s is None else f"for {numbers.duration(episode.ended_s - episode.began_s)}"
        when = f"{numbers.ago(view.snapshot.time_s - episode.began_s)}, {lasted}"
        rows += wrap(episode.summary, "text", width, [(f"{mark} ", role), (f"{when:23} ", "muted")], most=1)
    return rows
