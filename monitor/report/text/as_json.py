"""A run's report as JSON: the last line of `watch --json`, with the findings of the whole run and a `report` key."""

from dataclasses import asdict

from phasetop.monitor.output.snapshot_json import Json, finding_json, snapshot_json, utc
from phasetop.monitor.report.levels import LoadLevel, saturation
from phasetop.monitor.report.summary import TargetReport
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
        "concurrency": [level_json(level) for level in levels],
        "saturation": level_json(point.level) if point else None,
        "timeline": [asdict(event) for event in report.events.listed],
        "timeline_left_out": report.events.left_out,
        "estimated": sorted(report.estimated | {"throttled_s", "energy_j", "energy_per_token_j"}),
        "missing": unknown_reasons(report),
        "notice": notice,
    }
    findings = [finding_json(held.finding) | {"held_s": held.held_s} for held in report.events.findings()]
    return snapshot_json(report.last, report.ended_unix_s) | {
        "findings": rounded(findings),
        "report": rounded(whole_run),
    }


def level_json(level: LoadLevel) -> Json:
    work = level.work
    return {
        "concurrency": work.concurrency,
        "band": [level.low, level.high],
        "span_s": work.span_s,
        "running": work.running,
        "waiting": work.waiting,
        "decode_tokens_per_s": work.decode_tokens_per_s,
        "prefill_tokens_per_s": work.prefill_tokens_per_s,
        "ttft_mean_s": work.ttft.mean_s,
        "ttft_p95_s": work.ttft.p95_s,
        "ttft_samples": round(work.ttft.samples),
        "itl_mean_s": work.itl.mean_s,
        "itl_p95_s": work.itl.p95_s,
        "itl_samples": round(work.itl.samples),
    }


def rounded(value: object) -> object:
    """Six significant digits, at any depth."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
