"""A run's report in words and tables, for plain text, Markdown and HTML alike."""

from collections.abc import Iterator, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Fact, Section, Table, speed, tokens, wait
from phasetop.monitor.output.snapshot_json import utc
from phasetop.monitor.report.events import RunEvent
from phasetop.monitor.report.levels import LoadLevel, judged_levels, saturation
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.serving.fleet import merged_latency, token_gaps
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.phrases import describe_server, throttle_summary
from phasetop.monitor.snapshot.server import Bucket, Latency


def report_sections(reports: Sequence[TargetReport]) -> list[Section]:
    fleet = [fleet_section(reports)] if len(reports) > 1 else []
    return fleet + [section for report in reports for section in target_sections(report)]


def target_sections(report: TargetReport) -> list[Section]:
    figures = [latency_section(report), concurrency_section(report)] if report.last.total.span_s else []
    return [totals_section(report), *figures, _timeline(report)]


def totals_section(report: TargetReport) -> Section:
    title = describe_server(report.described)
    if not report.last.total.span_s:
        why = report.last.message or "The run was too short for a second reading."
        return Section(title, (_watched(report),), warnings=(f"There are no figures. {why}",))
    return Section(title, (_watched(report), *_totals(report), *_hardware(report)), warnings=_unknowns(report))


def mark(report: TargetReport, name: str, text: str) -> str:
    return f"~{text}" if name in report.estimated and text != numbers.DASH else text


def bucket(edges: Bucket | None) -> str:
    return numbers.duration_range(*edges) if edges else numbers.DASH


def clock(elapsed_s: float) -> str:
    minutes, seconds = divmod(round(elapsed_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def level_name(level: LoadLevel) -> str:
    return f"{level.work.concurrency:.0f}"


def joules(energy_j: float | None) -> str:
    if energy_j is None:
        return numbers.DASH
    return f"~{energy_j:.3g} J" if energy_j < 100 else f"~{energy_j:,.0f} J"


def _watched(report: TargetReport) -> Fact:
    busy = f", busy for {clock(report.busy.span_s)}" if report.last.total.span_s else ""
    return Fact("watched", clock(report.duration_s), f"from {utc(report.started_unix_s)}{busy}")


def _totals(report: TargetReport) -> Iterator[Fact]:
    total, busy, peaks = report.last.total, report.busy, report.peaks
    crowd = f"at most {numbers.count(peaks.get('running'))} running and {numbers.count(peaks.get('waiting'))} waiting"
    yield Fact("requests", tokens(total.requests), crowd)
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
    throttled_s = report.throttled_s
    value = numbers.DASH if throttled_s is None else f"~{clock(throttled_s)}" if throttled_s else "never"
    yield Fact("throttled", value, ", ".join(remarks))
    drawn = f"a generated token while busy; ~{numbers.number((report.energy_j or 0.0) / 3600)} Wh in all"
    yield Fact("energy", joules(report.energy_per_token_j), "" if report.energy_j is None else drawn)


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
    return reasons


def _unknowns(report: TargetReport) -> tuple[str, ...]:
    total, missing = report.last.total, report.described.missing
    labels = {"peak_kv_occupancy": "KV", "throttled_s": "Throttling", "energy_per_token_j": "Energy"}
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
    return (*idle, *(f"{label}: {why}" for label, why in reasons.items()))


def _latency_row(label: str, mean: str, latency: Latency) -> tuple[str, ...]:
    ranges = (latency.p50_s, latency.p95_s, latency.p99_s, latency.worst_s)
    return label, mean, *map(bucket, ranges), numbers.count(latency.samples or None)


_LATENCY_HEADER = ("", "mean", "p50", "p95", "p99", "worst", "n")


def latency_section(report: TargetReport) -> Section:
    total = report.last.total
    rows = (
        _latency_row("TTFT", mark(report, "ttft_mean_s", wait(total.ttft.mean_s)), total.ttft),
        _latency_row("ITL", mark(report, "itl_mean_s", wait(total.itl.mean_s)), total.itl),
    )
    parts = (("queued", total.queue_s), ("in prefill", total.prefill_s), ("in decode", total.decode_s))
    spent = ", ".join(f"{wait(time_s)} {where}" for where, time_s in parts if time_s is not None)
    conclusions = (f"A mean request spent {spent}.",) if spent else ()
    return Section("Latency", table=Table(_LATENCY_HEADER, rows), conclusions=conclusions)


def concurrency_section(report: TargetReport) -> Section:
    levels = report.levels.listed()
    rows = tuple(
        (
            level_name(level),
            numbers.count(level.work.waiting),
            clock(level.work.span_s),
            mark(report, "decode_tokens_per_s", speed(level.work.decode_tokens_per_s)),
            mark(report, "prefill_tokens_per_s", speed(level.work.prefill_tokens_per_s)),
            mark(report, "ttft_mean_s", wait(level.work.ttft.mean_s)),
            bucket(level.work.ttft.p95_s),
            mark(report, "itl_mean_s", wait(level.work.itl.mean_s)),
        )
        for level in levels
    )
    header = ("requests", "wait", "time", "decode/s", "prefill/s", "TTFT", "TTFT p95", "ITL")
    return Section("By concurrency", table=Table(header, rows) if rows else None, conclusions=(_saturation(levels),))


def _saturation(levels: Sequence[LoadLevel]) -> str:
    judged, point = judged_levels(levels), saturation(levels)
    if point is None and len(judged) > 1 and judged[-1].work.concurrency >= 1.5 * judged[0].work.concurrency:
        return f"It did not saturate: throughput was still rising at {level_name(judged[-1])} requests."
    if point is None:
        return "To find where it saturates, hold several levels of concurrency for 5 s or more each."
    knee, top = point.level.work, point.busiest.work
    costs = [
        f"{label} went from {wait(low.mean_s)} to {wait(high.mean_s)}"
        for label, low, high in (("TTFT", knee.ttft, top.ttft), ("ITL", knee.itl, top.itl))
        if (ratio(high.mean_s, low.mean_s) or 0.0) >= 1.2
    ]
    return (
        f"It saturated at about {level_name(point.level)} in flight, with {speed(knee.decode_tokens_per_s)} tok/s. "
        f"At {level_name(point.busiest)} it made {speed(top.decode_tokens_per_s)} tok/s"
        + (f", and {' and '.join(costs)}." if costs else ".")
    )


def event_time(event: RunEvent) -> str:
    if event.ended_s == event.began_s:
        return clock(event.began_s)
    return f"{clock(event.began_s)}–{'end' if event.ended_s is None else clock(event.ended_s)}"


def event_label(event: RunEvent) -> str:
    return {"finding": event.severity, "outage": event.id}.get(event.kind, event.kind)


def advice(report: TargetReport) -> Iterator[str]:
    for held in report.events.findings():
        if held.finding.fix:
            yield f"For {held.finding.id} ({clock(held.held_s)} in all): {held.finding.fix}"


def timeline_remark(report: TargetReport) -> str | None:
    if report.events.left_out:
        return f"{report.events.left_out:,} later entries are left out."
    return None if report.events.listed else "No finding, outage or restart."


def _timeline(report: TargetReport) -> Section:
    lines = [f"{event_time(event)} {event_label(event)}: {event.summary}" for event in report.events.listed]
    return Section("Timeline", conclusions=tuple(filter(None, (*lines, timeline_remark(report), *advice(report)))))


def fleet_section(reports: Sequence[TargetReport]) -> Section:
    def row(name: str, part: Sequence[TargetReport]) -> tuple[str, ...]:
        totals = [report.last.total for report in part]
        ttft = merged_latency([(total.ttft, total.ttft.samples or total.requests or 0.0) for total in totals])
        itl = merged_latency([(total.itl, token_gaps(total)) for total in totals])
        made = [total.generated_tokens for total in totals if total.generated_tokens is not None]
        cells = [name, tokens(sum(made) if made else None)]
        for figure, latency in (("ttft_mean_s", ttft), ("itl_mean_s", itl)):
            rough = latency.mean_s is not None and any(figure in report.estimated for report in part)
            cells += ["~" * rough + wait(latency.mean_s), bucket(latency.p95_s)]
        return tuple(cells)

    rows = (*(row(report.last.name, [report]) for report in reports), row("all", reports))
    header = ("server", "generated", "TTFT", "TTFT p95", "ITL", "ITL p95")
    return Section(f"{len(reports)} servers", table=Table(header, rows))
