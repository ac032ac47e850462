"""A run's report as JSON: the last line of `watch --json`, with the findings of the whole run and a `report` key."""

from msgspec.structs import asdict

from phasetop.collectors.readings.records import replace
from phasetop.monitor.limits.watch import LimitResult
from phasetop.monitor.output.snapshot_json import Json, finding_json, snapshot_json, utc
from phasetop.monitor.report.capacity import capacity, meets, saturation, share_met
from phasetop.monitor.report.levels import LoadLevel, band_of
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.tally import Tally
from phasetop.monitor.report.text.sections import unknown_reasons


def report_json(report: TargetReport, notice: str | None = None) -> Json:
    levels = report.levels.listed()
    point = saturation(levels)
    whole_run = {
        "started": utc(report.started_unix_s),
        "duration_s": report.duration_s,
        "busy_s": report.busy.span_s,
        "decode_tokens_per_s": report.busy.decode_tokens_per_s,
        "prefill_tokens_per_s": report.busy.prefill_tokens_per_s,
        **{f"peak_{name}": report.peaks.get(name) for name in ("running", "waiting", "kv_occupancy", "temperature_c")},
        "throttled_s": report.throttled_s,
        "throttled_by_reason_s": report.throttled_by_s,
        "energy_j": report.energy_j,
        "energy_per_token_j": report.energy_per_token_j,
        "energy_per_million_tokens_kwh": report.energy_per_token_j and report.energy_per_token_j / 3.6,
        "cost_per_million_tokens": report.cost_per_million_tokens,
        "requests_per_s": report.requests_per_s,
        "concurrency": [level_json(level) | _met_json(report, level.whole) for level in levels],
        "steps": [{"name": name} | _work_json(work, work) | _met_json(report, work) for name, work in report.steps],
        "saturation": level_json(point.level) | {"concurrency": point.concurrency} if point else None,
        "capacity": _capacity_json(report) if report.terms.targets else None,
        "limits": [limit_json(each) for each in report.limits],
        "caveats": list(report.caveats),
        "timeline": [
            asdict(each) | {"began": utc(report.started_unix_s + each.began_s)} for each in report.events.listed
        ],
        "timeline_left_out": report.events.left_out,
        "estimated": sorted(report.estimated | {"throttled_s", "energy_j", "energy_per_token_j"}),
        "missing": unknown_reasons(report),
        "notice": notice,
    }
    findings = [finding_json(held.finding) | {"held_s": held.held_s} for held in report.events.findings()]
    figures = report.figures()
    last = replace(report.last, total=replace(report.last.total, ttft=figures.ttft, end_to_end=figures.end_to_end))
    return snapshot_json(last, report.ended_unix_s) | {
        "findings": rounded(findings),
        "report": rounded(whole_run),
    }


def limit_json(result: LimitResult) -> Json:
    return {
        "limit": result.limit,
        "result": result.result,
        "message": result.message,
        "worst": result.worst,
        "worst_at": utc(result.worst_unix_s) if result.worst_unix_s else None,
    }


def _capacity_json(report: TargetReport) -> Json:
    targets, figures = report.terms.targets, report.figures()
    found = capacity(targets, report.levels.listed())
    return {
        "concurrency": found.level and found.level.held,
        "requests_per_s": found.level and found.level.requests_per_s,
        "decode_tokens_per_s": found.level and found.level.work.decode_tokens_per_s,
        "missed_at": [level.held for level in found.missed],
        "open_at": [level.held for level in found.left_open],
        "targets": [{"target": each.text, "share_met": share_met(each, figures)} for each in targets],
    }


def _met_json(report: TargetReport, work: Tally) -> Json:
    return {"meets_slo": meets(report.terms.targets, work.figures()) if report.terms.targets else None}


def level_json(level: LoadLevel) -> Json:
    own = {"concurrency": level.held, "band": band_of(level.held)}
    return own | _work_json(level.work, level.whole) | {"requests_per_s": level.requests_per_s}


def _work_json(work: Tally, whole: Tally) -> Json:
    """Rates come from `work`, and latency and outcomes from `whole`."""
    ttft, itl, end_to_end = whole.ttft, whole.itl, whole.end_to_end
    return {
        "span_s": work.span_s,
        "running": work.running,
        "waiting": work.waiting,
        "decode_tokens_per_s": work.decode_tokens_per_s,
        "prefill_tokens_per_s": work.prefill_tokens_per_s,
        "ttft_mean_s": ttft.mean_s,
        "ttft_p95_s": ttft.p95_s,
        "ttft_samples": round(ttft.samples),
        "itl_mean_s": itl.mean_s,
        "itl_p95_s": itl.p95_s,
        "itl_samples": round(itl.samples),
        "end_to_end_mean_s": end_to_end.mean_s,
        "end_to_end_p95_s": end_to_end.p95_s,
        "failed_requests": whole.failed,
        "abandoned_requests": whole.abandoned,
    }


def rounded(value: object) -> object:
    """Six significant digits, at any depth."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
