"""The probe: its tests, their cost, live progress, and the results so far."""

from phasetop.monitor.probe.runner import TESTS
from phasetop.monitor.probe.text.sections import Chart, Section, sections
from phasetop.themes.glyphs import Glyphs
from phasetop.widgets.draw.boxes import Panel, bar
from phasetop.widgets.draw.rows import Row, table, wrap
from phasetop.widgets.pages.page import Page, scrolled
from phasetop.widgets.panels.view import View
from phasetop.widgets.probe_run import ProbeRun
from phasetop.widgets.state import State

_LONGEST_BAR = 70


class Probe(Page):
    hints = (("← →", "test"), ("enter", "run"), ("↑↓", "scroll"), ("esc", "back or cancel"))

    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        return scrolled(state, Panel("Probe", _rows(state.probe, state.glyphs, width) if state.probe else []), height)

    def confirm(self, state: State) -> None:
        if state.probe:
            state.probe.start()


def _rows(run: ProbeRun, glyphs: Glyphs, width: int) -> list[Row]:
    tabs = [(f" {name} ", "accent bold reverse" if name == run.test else "muted") for name in TESTS]
    description = TESTS[run.test]
    rows = [tabs, *wrap(f"{description[0].upper()}{description[1:]}. {run.cost()}", "muted", width), []]
    if run.running:
        share, step = (run.progress.share_done, run.progress.step) if run.progress else (0.0, "starting")
        rows += [
            [*bar(share, min(width // 3, 40), "accent", glyphs), (f" {share:4.0%} ", "text bold"), (step, "muted")],
            [],
        ]
    result = run.result or (run.progress.partial if run.progress else None)
    if result is None:
        return rows
    if message := result.message or ("Cancelled. What had finished is kept." if result.cancelled else None):
        rows += [*wrap(message, "warn", width, [("▲ ", "warn")]), []]
    server, *tests = sections(result)
    return [*rows, *(row for section in (*tests, server) for row in _section(section, glyphs, width))]


def _section(section: Section, glyphs: Glyphs, width: int) -> list[Row]:
    rows: list[Row] = [[(section.title, "accent bold")]]
    rows += [row for warning in section.warnings for row in wrap(warning, "warn", width, [("▲ ", "warn")])]
    rows += [
        [(f"{label:13}", "muted"), (f"{value:15}", "text bold"), (remark, "muted")]
        for label, value, remark in section.facts
    ]
    if section.table:
        rows += table(section.table.header, [[[(cell, "text")] for cell in row] for row in section.table.rows], width)
    rows += [row for chart in section.charts for row in _chart(chart, glyphs, width)]
    rows += [row for conclusion in section.conclusions for row in wrap(conclusion, "text", width, [("→ ", "ok")])]
    return [*rows, []]


def _chart(chart: Chart, glyphs: Glyphs, width: int) -> list[Row]:
    if not chart.bars:
        return []
    top = max(each.value for each in chart.bars) or 1.0
    label, text = max(len(each.label) for each in chart.bars), max(len(each.text) for each in chart.bars)
    length = max(min(width - label - text - 2, _LONGEST_BAR), 1)
    bars = [
        [
            (f"{each.label:>{label}} ", "muted"),
            *bar(each.value / top, length, chart.phase, glyphs),
            (f" {each.text:>{text}}", "text"),
        ]
        for each in chart.bars
    ]
    return [[], [(chart.title, "text"), (f"  {chart.unit}", "muted")], *bars]
