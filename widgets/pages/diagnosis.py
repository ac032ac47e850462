"""Where the wait goes, what is wrong, what is not, and what could not be checked."""

from collections.abc import Mapping
from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.charts import chart
from phasetop.widgets.draw.rows import Row, beside, fill, gap, shares, wrap
from phasetop.widgets.pages.page import Page, scrolled
from phasetop.widgets.panels.findings import episode_rows, finding_rows
from phasetop.widgets.panels.view import View
from phasetop.widgets.state import State

_ROLES = {"queue": "queue", "prefill": "prefill", "decode": "decode", "thinking": "accent"}
_TWO_COLUMNS_FROM = 140
_LABEL = 9
# What a fault shows in: the label, the field of the points, the colour, and the scale's format.
_SYMPTOMS = (
    ("TTFT", "ttft_s", "prefill", numbers.duration),
    ("ITL", "itl_s", "decode", numbers.duration),
    ("waiting", "waiting", "queue", numbers.count),
)


class Diagnosis(Page):
    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        if width >= _TWO_COLUMNS_FROM:
            wide, narrow = shares(width - 3, 2)
            left, right = _sections(_what_was_found(view, wide)), _sections(_what_was_checked(view, narrow))
            rows_high = max(len(left), len(right))
            rows = beside(fill(left, wide + 3, rows_high), fill(right, narrow, rows_high))
        else:
            rows = _sections(_what_was_found(view, width) | _what_was_checked(view, width))
        charts = _charts(view, width, height - len(rows))
        return scrolled(state, Panel("Diagnosis", rows + charts, bottom_right=view.span * bool(charts)), height)


def _sections(sections: Mapping[str, list[Row]]) -> list[Row]:
    return [row for title, rows in sections.items() if rows for row in ([(title, "text bold")], *rows, [])]


def _what_was_found(view: View, width: int) -> dict[str, list[Row]]:
    diagnosis = view.snapshot.diagnosis
    findings = [row for finding in diagnosis.findings for row in (*finding_rows(finding, width), [])][:-1]
    return {
        "Where the wait goes": _wait(view, width),
        "Findings": findings or wrap(diagnosis.verdict or view.snapshot.message or "", "text", width),
    }


def _what_was_checked(view: View, width: int) -> dict[str, list[Row]]:
    diagnosis = view.snapshot.diagnosis
    blind_spots = (f"{', '.join(labels)}: {reason.text}" for reason, labels in diagnosis.blind_spots)
    return {
        "Ruled out": wrap(", ".join(diagnosis.ruled_out), "muted", width),
        "Not checked": [row for text in blind_spots for row in wrap(text, "muted", width, [("· ", "muted")])],
        "Events": episode_rows(view, width),
    }


def _wait(view: View, width: int) -> list[Row]:
    times_s = dict(view.snapshot.diagnosis.wait_s)
    if not (total_s := sum(times_s.values())):
        return []
    return [
        [
            (f"{name:9}", _ROLES.get(name, "device")),
            *bar(seconds / total_s, min(width - 24, 80), _ROLES.get(name, "device"), view.glyphs),
            (f"{numbers.duration(seconds):>9}", "text"),
            (f"{share:>6}", "muted"),
        ]
        for (name, seconds), share in zip(times_s.items(), numbers.percents(list(times_s.values())), strict=True)
    ]


def _charts(view: View, width: int, height: int) -> list[Row]:
    symptoms = [symptom for symptom in _SYMPTOMS if view.has_charted(symptom[1])]
    if not symptoms or height <= 2 * len(symptoms):
        return []
    rows, axis = [], view.axis(width - _LABEL)
    for (label, field, role, style), rows_high in zip(symptoms, shares(height - 1, len(symptoms)), strict=True):
        plot = chart(axis, attrgetter(field), rows_high, role, view.glyphs, style)
        rows += beside(fill([[(label, role)]], _LABEL, rows_high), plot)
    return [*rows, [gap(_LABEL), *view.axis_row(width - _LABEL)]]
