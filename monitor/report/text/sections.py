"""A run's report in words and tables, for plain text, Markdown and HTML alike."""

from collections.abc import Iterator, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Fact, Section, Table, speed, tokens, wait
from phasetop.monitor.output.snapshot_json import utc
from phasetop.monitor.report.capacity import meets
from phasetop.monitor.report.events import RunEvent
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.tally import Tally
from phasetop.monitor.report.text.answers import answer_section, limits_section, saturation_words, survivors_warning
from phasetop.monitor.report.text.cells import bucket, clock, joules, level_name, mark, percentile, price
from phasetop.monitor.serving.fleet import merged_latency, token_gaps
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.phrases import HEAT_UNSEEN, describe_server, throttle_summary
from phasetop.monitor.snapshot.server import Latency

_LONG_RUN_S = 1800.0


def report_sections(reports: Sequence[TargetReport]) -> list[Section]:
    fleet = [fleet_section(reports)] if len(reports) > 1 else []
    return fleet + [section for report in reports for section in target_sections(report)]


def target_sections(report: TargetReport) -> list[Section]:
    has_figures = bool(report.last.total.span_s)
    answer = answer_section(report) if has_figures else None
    figures = [latency_section(report), concurrency_section(report), steps_section(report)] if has_figures else []
    sections = (answer, totals_section(report), limits_section(report.limits), *figures, _timeline(report))
    return [section for section in sections if section]


def totals_section(report: TargetReport) -> Section:
    title = describe_server(report.described)
    if not report.last.total.span_s:
        why = report.last.message or "The run was too short for a second reading."
        return Section(title, (_watched(report),), warnings=(f"There are no figures. {why}",))
    return Section(title, (_watched(report), *_totals(report), *_hardware(report)), warnings=_unknowns(report))


def _watched(report: TargetReport) -> Fact:
    busy = f", busy for {clock(report.busy.span_s)}" if report.last.total.span_s else ""
    return Fact("watched", clock(report.duration_s), f"from {utc(report.started_unix_s)}{busy}")


def _totals(report: TargetReport) -> Iterator[Fact]:
    total, busy, peaks = report.last.total, report.busy, report.peaks
    crowd = f"at most {numbers.count(peaks.get('running'))} running and {numbers.count(peaks.get('waiting'))} waiting"
    yield Fact("requests", tokens(total.requests), crowd)
    yield Fact("a second", numbers.number(report.requests_per_s), "requests, while busy")
    for label, count in (("failed", total.failed_requests), ("abandoned", total.abandoned_requests)):
        share = numbers.percent(ratio(count, total.ended_requests))
        remark = "not counted: --proxy would" if count is None else f"{share} of those that ended" * bool(count)
        yield Fact(label, tokens(count), remark)
    for label, amount, name, rate in (
        ("generated", total.generated_tokens, "decode_tokens_per_s", busy.decode_tokens_per_s),
        ("prefilled", total.prompt_tokens_computed, "prefill_tokens_per_s", busy.prefill_tokens_per_s),
    ):
        yield Fact(label, tokens(amount), f"tokens, {mark(report, name, speed(rate))} a second while busy")
    hits = mark(report, "cache_hit_rate", numbers.percent(total.cache_hit_rate))
    cached = total.prompt_tokens_cached
    yield Fact("cached", tokens(cached), "" if cached is None else f"tokens, {hits} of all prompt tokens")
    rest = None if total.prefill_share is None else 1 - total.prefill_share
    prefill, decode = (mark(report, "prefill_share", numbers.percent(share)) for share in (total.prefill_share, rest))
    yield Fact("prefill", prefill, "" if rest is None else f"of the engine's busy time, and decode {decode}")
    preempted = "" if total.preemptions is None else f"of the pool, with {tokens(total.preemptions)} preemptions"
    yield Fact("peak KV", mark(report, "kv_occupancy", numbers.percent(peaks.get("kv_occupancy"))), preempted)


def _hardware(report: TargetReport) -> Iterator[Fact]:
    remarks = [f"{reason.replace('_', ' ')} {clock(time_s)}" for reason, time_s in report.throttled_by_s.items()]
    if (hottest_c := report.peaks.get("temperature_c")) is not None:
        remarks.append(f"at most {hottest_c:.0f} °C")
    elif any(device.heat_is_unseen for device in report.last.hardware.serving):
        remarks.append(HEAT_UNSEEN)
    throttled_s = report.throttled_s
    value = numbers.DASH if throttled_s is None else f"~{clock(throttled_s)}" if throttled_s else "never"
    yield Fact("throttled", value, ", ".join(remarks))
    drawn = f"a generated token while busy; ~{numbers.number((report.energy_j or 0.0) / 3600)} Wh in all"
    yield Fact("energy", joules(report.energy_per_token_j), "" if report.energy_j is None else drawn)
    if report.terms.price_per_hour is not None or report.terms.price_per_kwh is not None:
        yield Fact("cost", price(report.cost_per_million_tokens), "for a million generated tokens, idle time too")


def unknown_reasons(report: TargetReport) -> dict[str, str]:
    """By JSON name, why each of the report's own figures is missing."""
    snapshot, reasons = report.described, {}
    if "kv_occupancy" not in report.peaks:
        reasons["peak_kv_occupancy"] = snapshot.missing.get("kv_occupancy", "The server did not give it.")
    if report.throttled_s is None:
        reasons["throttled_s"] = throttle_summary(snapshot.hardware).text
    if report.energy_per_token_j is None:
        unread = "The power of the devices that run the model was not read."
        reasons["energy_per_token_j"] = unread if report.energy_j is None else "No token was generated."
    if report.terms.price_per_kwh is not None and report.energy_j is None:
        reasons["cost_per_million_tokens"] = "--price-per-kwh needs the devices' power, which was not read."
    return reasons


def _unknowns(report: TargetReport) -> tuple[str, ...]:
    total, missing = report.last.total, report.described.missing
    labels = {"peak_kv_occupancy": "KV", "throttled_s": "Throttling", "energy_per_token_j": "Energy"}
    labels["cost_per_million_tokens"] = "Cost"
    reasons = {labels[name]: why for name, why in unknown_reasons(report).items()}
    for label, name, value in (
        ("Phases", "prefill_share", total.prefill_share),
        ("Cache", "cache_hit_rate", total.cache_hit_rate),
        ("TTFT", "ttft_mean_s", total.ttft.mean_s),
        ("ITL", "itl_mean_s", total.itl.mean_s),
    ):
        if value is None and report.busy.span_s and name in missing:
            reasons[label] = missing[name]
    idle = () if report.busy.span_s else ("The server did no work during this run.",)
    return (*idle, *report.caveats, *(f"{label}: {why}" for label, why in reasons.items()))


def _latency_row(report: TargetReport, label: str, mean: str, latency: Latency) -> tuple[str, ...]:
    ranges = (latency.p50_s, latency.p95_s, latency.p99_s, latency.worst_s)
    return label, mean, *(percentile(report, each) for each in ranges), numbers.count(latency.samples or None)


_MET = {True: "yes", False: "no", None: "open"}
_LATENCY_HEADER = ("", "mean", "p50", "p95", "p99", "worst", "n")


def latency_section(report: TargetReport) -> Section:
    total = report.figures()
    rows = [
        _latency_row(report, "TTFT", mark(report, "ttft_mean_s", wait(total.ttft.mean_s)), total.ttft),
        _latency_row(report, "ITL", mark(report, "itl_mean_s", wait(total.itl.mean_s)), total.itl),
    ]
    if total.end_to_end.mean_s is not None:
        rows.append(_latency_row(report, "in all", wait(total.end_to_end.mean_s), total.end_to_end))
    parts = (("queued", total.queue_s), ("in prefill", total.prefill_s), ("in decode", total.decode_s))
    spent = ", ".join(f"{wait(time_s)} {where}" for where, time_s in parts if time_s is not None)
    conclusions = (f"A mean request spent {spent}.",) if spent else ()
    warnings = tuple(filter(None, [survivors_warning(report)]))
    return Section("Latency", table=Table(_LATENCY_HEADER, tuple(rows)), conclusions=conclusions, warnings=warnings)


def _load_table(
    report: TargetReport, first: str, parts: Sequence[tuple[str, Tally, Tally, float | None]]
) -> Table | None:
    """Each part has its name, its work for rates, its work for latency, and its requests a second."""
    has_losses = any(whole.failed or whole.abandoned for _, _, whole, _ in parts)
    targets = report.terms.targets
    rows = tuple(
        (
            name,
            numbers.count(work.waiting),
            clock(work.span_s),
            numbers.number(requests_per_s),
            mark(report, "decode_tokens_per_s", speed(work.decode_tokens_per_s)),
            mark(report, "ttft_mean_s", wait(whole.ttft.mean_s)),
            percentile(report, whole.ttft.p95_s),
            numbers.count(whole.ttft.samples),
            mark(report, "itl_mean_s", wait(whole.itl.mean_s)),
            *[numbers.count((whole.failed or 0.0) + (whole.abandoned or 0.0))] * has_losses,
            *([_MET[meets(targets, whole.figures())]] if targets else []),
        )
        for name, work, whole, requests_per_s in parts
    )
    header = (first, "wait", "time", "req/s", "tok/s", "TTFT", "TTFT p95", "n", "ITL")
    return Table((*header, *["lost"] * has_losses, *["met"] * bool(targets)), rows) if rows else None


def concurrency_section(report: TargetReport) -> Section:
    levels = report.levels.listed()
    parts = [(level_name(level), level.work, level.whole, level.requests_per_s) for level in levels]
    return Section("By concurrency", table=_load_table(report, "load", parts), conclusions=(saturation_words(levels),))


def steps_section(report: TargetReport) -> Section | None:
    parts = [(name, work, work, ratio(work.first_tokens, work.span_s)) for name, work in report.steps if work.span_s]
    return Section("By marked step", table=_load_table(report, "step", parts)) if parts else None


def event_time(report: TargetReport, event: RunEvent) -> str:
    """From the start of a short run, and by the calendar in a long one."""
    is_long = report.duration_s >= _LONG_RUN_S
    began = utc(report.started_unix_s + event.began_s) if is_long else clock(event.began_s)
    if event.ended_s == event.began_s:
        return began
    if is_long:
        return f"{began} " + ("to the end" if event.ended_s is None else f"for {clock(event.ended_s - event.began_s)}")
    return f"{began}–{'end' if event.ended_s is None else clock(event.ended_s)}"


def event_label(event: RunEvent) -> str:
    return {"finding": event.severity, "outage": event.id}.get(event.kind, event.kind)


def advice(report: TargetReport) -> Iterator[str]:
    for held in report.events.findings():
        if held.finding.fix:
            yield f"For {held.finding.id} ({clock(held.held_s)} in all): {held.finding.fix}"


def timeline_remark(report: TargetReport) -> str | None:
    if report.events.left_out:
        return f"{report.events.left_out:,} later entries are left out."
    if report.events.listed:
        return None
    return "No finding, outage or restart." if report.busy.span_s else "No outage or restart, and no work to judge."


def _timeline(report: TargetReport) -> Section:
    lines = [f"{event_time(report, event)} {event_label(event)}: {event.summary}" for event in report.events.listed]
    return Section("Timeline", conclusions=tuple(filter(None, (*lines, timeline_remark(report), *advice(report)))))


def fleet_section(reports: Sequence[TargetReport]) -> Section:
    def row(name: str, part: Sequence[TargetReport]) -> tuple[str, ...]:
        totals = [report.last.total for report in part]
        ttft = merged_latency([(total.ttft, total.ttft.samples or total.requests or 0.0) for total in totals])
        itl = merged_latency([(total.itl, token_gaps(total)) for total in totals])
        made = [total.generated_tokens for total in totals if total.generated_tokens is not None]
        cells = [name, tokens(sum(made) if made else None)]
        failed = [total.failed_requests for total in totals if total.failed_requests is not None]
        cells.append(tokens(sum(failed) if failed else None))
        for figure, latency in (("ttft_mean_s", ttft), ("itl_mean_s", itl)):
            rough = latency.mean_s is not None and any(figure in report.estimated for report in part)
            cells += [numbers.marked(wait(latency.mean_s), rough), bucket(latency.p95_s)]
        return tuple(cells)

    rows = (*(row(report.last.name, [report]) for report in reports), row("all", reports))
    header = ("server", "generated", "failed", "TTFT", "TTFT p95", "ITL", "ITL p95")
    return Section(f"{len(reports)} servers", table=Table(header, rows))
