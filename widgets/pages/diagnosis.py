"""Where the wait goes, what is wrong, what is not, and what could not be checked."""

from phasetop.monitor.formats import numbers
from phasetop.widgets.draw.boxes import bar
from phasetop.widgets.draw.rows import Row, wrap
from phasetop.widgets.panels.findings import episode_rows, finding_rows
from phasetop.widgets.panels.view import View

_ROLES = {"queue": "queue", "prefill": "prefill", "decode": "decode", "thinking": "accent"}


def diagnosis_rows(view: View, width: int) -> list[Row]:
    diagnosis = view.snapshot.diagnosis
    findings = [row for finding in diagnosis.findings for row in (*finding_rows(finding, width), [])][:-1]
    reasons: dict[str, list[str]] = {}
    for name, why in diagnosis.unchecked:
        reasons.setdefault(why, []).append(name)
    sections = {
        "Where the wait goes": _wait(view, width),
        "Findings": findings or wrap(diagnosis.verdict or view.snapshot.message or "", "text", width),
        "Ruled out": wrap(", ".join(diagnosis.ruled_out), "muted", width),
        "Not checked": [
            row
            for why, names in reasons.items()
            for row in wrap(f"{', '.join(names)}: {why}", "muted", width, [("· ", "muted")])
        ],
        "Events": episode_rows(view, width),
    }
    return [row for title, rows in sections.items() if rows for row in ([(title, "text bold")], *rows, [])]


def _wait(view: View, width: int) -> list[Row]:
    parts = view.snapshot.diagnosis.wait_s
    total_s = sum(seconds for _, seconds in parts)
    return [
        [
            (f"{name:9}", _ROLES.get(name, "device")),
            *bar(seconds / total_s, min(width - 24, 80), _ROLES.get(name, "device"), view.glyphs),
            (f"{numbers.duration(seconds):>9}", "text"),
            (f"{numbers.percent(seconds / total_s):>6}", "muted"),
        ]
        for name, seconds in parts
        if total_s > 0
    ]
