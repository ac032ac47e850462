"""A run's report as one page: no script, and nothing fetched."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from operator import attrgetter

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Section, Table, speed, wait
from phasetop.monitor.limits.parse import Limit
from phasetop.monitor.output.snapshot_json import utc
from phasetop.monitor.report.capacity import saturation
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.tally import Tally
from phasetop.monitor.report.text import answers, cells
from phasetop.monitor.report.text import sections as words
from phasetop.monitor.report.text.charts import Axis, Line, ShadedSpan, chart, time_ticks
from phasetop.monitor.report.text.style import STYLE
from phasetop.monitor.snapshot.phrases import describe_server, model_name, server_parts

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LEGEND = "~ marks an estimate, and – a figure that could not be read. A percentile is the server's own bucket."
_BANDS = (
    "A bar above a chart is a finding or an outage, and a dashed rule a marker or a restart. The timeline names each."
)

_LATENCIES = (
    ("ITL", "itl", "itl", "decode"),
    ("TTFT", "ttft", "ttft", "prefill"),
    ("End to end", "e2e", "end_to_end", "cache"),
)

_Reader = Callable[[Tally], float | None]
_Plotter = Callable[[str, str, _Reader], Line]


def report_html(reports: Sequence[TargetReport], notice: str | None = None) -> str:
    title = describe_server(reports[0].described) if len(reports) == 1 else f"{len(reports)} servers"
    body = ['<p class="brand">phasetop report</p>']
    if notice:
        body.append('<p class="lead warning">The recording is incomplete. This covers the part that can be read.</p>')
    if len(reports) > 1:
        body.append(f"<article><h1>{escape(title)}</h1>{_body(words.fleet_section(reports))}</article>")
    body += [f"<article>{''.join(_target(report, len(reports) == 1))}</article>" for report in reports]
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>phasetop: {escape(title)}</title><style>{STYLE}</style></head>\n"
        f"<body>{''.join(body)}<footer>{_LEGEND}</footer></body></html>"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()  # so that no shell's encoding can spoil it


def _target(report: TargetReport, alone: bool) -> Iterator[str]:
    snapshot = report.described
    subject = model_name(snapshot.info.model) if alone and snapshot.info and snapshot.info.model else snapshot.name
    badge = ' <span class="badge warning">SIMULATED</span>' if snapshot.simulated else ""
    parts = [part for part in server_parts(snapshot) if part != subject]
    yield f"<h1>{escape(subject)}{badge}</h1>"
    parts.append(f"watched for {cells.clock(report.duration_s)} from {utc(report.started_unix_s)}")
    yield _sentences([" · ".join(parts)], "quiet")
    timeline = f"<h2>Timeline</h2>{''.join(_timeline(report))}"
    if report.last.total.span_s and (answer := answers.answer_section(report)):
        yield _sentences(answer.conclusions, "lead")
    yield _sentences(filter(None, [answers.survivors_warning(report)]), "lead warning")
    if limits := answers.limits_section(report.limits):
        yield f"<h2>{limits.title}</h2>{_body(limits)}"
    if not report.last.total.span_s:
        yield timeline
    else:
        yield f'<div class="tiles">{"".join(_tiles(report))}</div>{_phase_bar(report)}'
        for held in report.events.findings()[:1]:
            finding = held.finding
            held_for = f'<span class="quiet">{finding.severity}, for {cells.clock(held.held_s)}</span>'
            yield f'<p class="lead {finding.severity}">{escape(finding.summary)} {held_for}</p>'
        yield f'<h2>Over time</h2><div class="charts">{"".join(_time_charts(report))}</div>'
        yield _sentences([_BANDS] if _bands(report) else [], "quiet") + timeline
        levels = words.concurrency_section(report)
        yield f"<h2>{levels.title}</h2>{_sentences(levels.conclusions, 'lead')}"
        yield f'<div class="charts">{"".join(_level_charts(report))}</div>{_table(levels.table)}'
        if steps := words.steps_section(report):
            yield f"<h2>{steps.title}</h2>{_body(steps)}"
        yield f"<h2>Latency</h2>{_body(words.latency_section(report))}"
    yield f"<h2>Totals</h2>{_body(words.totals_section(report))}"


def _tiles(report: TargetReport) -> Iterator[str]:
    total, busy = report.figures(), report.busy
    most_waiting = numbers.count(report.peaks.get("waiting"))
    for label, role, name, value, remark in (
        ("Decode", "decode", "decode_tokens_per_s", speed(busy.decode_tokens_per_s), "tok/s while busy"),
        ("Prefill", "prefill", "prefill_tokens_per_s", speed(busy.prefill_tokens_per_s), "tok/s while busy"),
        ("Mean TTFT", "prefill", "ttft_mean_s", wait(total.ttft.mean_s), f"p95 {cells.bucket(total.ttft.p95_s)}"),
        ("Mean ITL", "decode", "itl_mean_s", wait(total.itl.mean_s), f"p95 {cells.bucket(total.itl.p95_s)}"),
        ("Requests", "queue", "", numbers.count(total.requests), f"at most {most_waiting} waiting"),
        ("Peak KV", "cache", "kv_occupancy", numbers.percent(report.peaks.get("kv_occupancy")), "of the pool"),
    ):
        figure = escape(cells.mark(report, name, value))
        yield f'<div class="{role}"><span>{label}</span><b>{figure}</b><small>{escape(remark)}</small></div>'


def _phase_bar(report: TargetReport) -> str:
    share = report.last.total.prefill_share
    if share is None:
        return ""
    prefill, decode = (cells.mark(report, "prefill_share", numbers.percent(each)) for each in (share, 1 - share))
    return (
        f'<div class="card phases"><span>Busy time</span><b class="prefill">prefill {prefill}</b>'
        f'<i class="decode"><i class="prefill" style="width:{share:.1%}"></i></i>'
        f'<b class="decode">decode {decode}</b></div>'
    )


def _speed_charts(report: TargetReport, line: _Plotter, axis: Axis, per: str) -> Iterator[str]:
    def titled(title: str, name: str) -> str:
        return title + per + " (estimated)" * (name in report.estimated)

    for phase in ("decode", "prefill"):
        name = f"{phase}_tokens_per_s"
        yield chart(titled(f"{phase.capitalize()}, tok/s", name), [line(phase, phase, attrgetter(name))], axis, _amount)
    for title, figure, field, role in _LATENCIES:
        own = [target for target in report.terms.targets if target.measure.name.startswith(figure)]
        lines = [line("mean", role, attrgetter(f"{field}.mean_s"))]
        # The target is set against the top of the bucket, which is the most that the percentile may be.
        lines += [line("target's figure, at most", "queue", functools.partial(_at_most, each)) for each in own[:1]]
        if own or figure != "e2e":
            targets = [(target.threshold, answers.target_words(target)) for target in own]
            yield chart(titled(title if own else f"Mean {title}", f"{figure}_mean_s"), lines, axis, _time, 0.0, targets)


def _at_most(target: Limit, work: Tally) -> float | None:
    value = target.measure.over(work.figures()) if target.measure.over else None
    return value[1] if isinstance(value, tuple) else value


def _bands(report: TargetReport) -> list[ShadedSpan]:
    end_s = report.duration_s
    return [
        ShadedSpan(event.began_s, end_s if event.ended_s is None else event.ended_s, event.severity, event.summary)
        for event in report.events.listed
        if event.severity != "info" or event.kind == "marker"
    ]


def _time_charts(report: TargetReport) -> Iterator[str]:
    columns, end_s = report.columns, report.duration_s
    axis = Axis(end_s, [(time_s, cells.clock(time_s)) for time_s in time_ticks(end_s)], _bands(report))

    def line(label: str, role: str, read: _Reader) -> Line:
        return Line(label, role, [(time_s, read(work) if work else None) for time_s, work in columns.in_order()])

    yield from _speed_charts(report, line, axis, "")
    crowds = [line("waiting", "queue", lambda work: work.waiting), line("running", "decode", lambda work: work.running)]
    yield chart("Requests", crowds, axis, _amount, top=4)
    yield chart("KV pool in use", [line("KV", "cache", lambda work: work.peak_kv_occupancy)], axis, numbers.percent, 1)
    yield chart("Power, W", [line("power", "device", lambda work: work.power_watts)], axis, _amount)
    yield chart("Temperature, °C", [line("hottest", "device", lambda work: work.peak_temperature_c)], axis, _amount)


def _level_charts(report: TargetReport) -> Iterator[str]:
    levels = report.levels.listed()
    if len(levels) < 2:
        return
    # The levels are a geometric series, so even spacing is close to a logarithmic scale.
    places = {level.held: index + 0.5 for index, level in enumerate(levels)}
    knee = [places[point.level.held]] if (point := saturation(levels)) else []
    ticks = [(places[level.held], cells.level_name(level)) for level in levels]
    axis = Axis(len(levels), ticks, [ShadedSpan(at, at, "critical", "saturated") for at in knee], dotted=True)

    def line(label: str, role: str, read: _Reader) -> Line:
        is_rate = label in ("decode", "prefill")
        return Line(label, role, [(places[each.held], read(each.work if is_rate else each.whole)) for each in levels])

    yield from _speed_charts(report, line, axis, ", by requests in flight")


def _amount(value: float) -> str:
    return f"{value / 1000:g}k" if value >= 1000 else f"{value:g}"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:g} ms" if 0 < seconds < 1 else f"{seconds:g} s" if seconds else "0"


def _timeline(report: TargetReport) -> Iterator[str]:
    rows = "".join(
        f'<tr><td>{words.event_time(report, event)}</td><td><span class="badge {event.severity}">'
        f"{escape(words.event_label(event))}</span></td><td>{escape(event.summary)}</td></tr>"
        for event in report.events.listed
    )
    yield f'<div class="card"><table class="words">{rows}</table></div>' if rows else ""
    yield _sentences(filter(None, [words.timeline_remark(report)]), "quiet") + _sentences(words.advice(report), "lead")


def _body(section: Section) -> str:
    facts = "".join(_row(fact, "td") for fact in section.facts)
    card = f'<div class="card"><table class="words">{facts}</table></div>' if facts else ""
    return card + _table(section.table) + _sentences((*section.conclusions, *section.warnings), "quiet")


def _table(table: Table | None) -> str:
    if table is None:
        return ""
    rows = _row(table.header, "th") + "".join(_row(row, "td") for row in table.rows)
    return f'<div class="card"><table>{rows}</table></div>'


def _row(cells: Iterable[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _sentences(sentences: Iterable[str], role: str) -> str:
    return "".join(f'<p class="{role}">{escape(sentence)}</p>' for sentence in sentences)
