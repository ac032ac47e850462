"""A comparison of two recorded runs, as sections and as JSON."""

from collections.abc import Callable, Iterator

from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Fact, Section, Table, speed, tokens, wait
from phasetop.monitor.output.snapshot_json import SCHEMA, Json
from phasetop.monitor.report.capacity import saturation
from phasetop.monitor.report.comparison import LEAST_CHANGE, RunChange, RunComparison, Value
from phasetop.monitor.report.levels import LoadLevel
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.text.answers import answer_section
from phasetop.monitor.report.text.as_json import level_json, report_json, rounded
from phasetop.monitor.report.text.cells import bucket, clock, joules, level_name, mark, price
from phasetop.monitor.snapshot.phrases import describe_server

_ROWS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "concurrency": ("requests in flight", numbers.number),
    "prompt_tokens_per_request": ("prompt length", tokens),
    "output_tokens_per_request": ("output length", tokens),
    "decode_tokens_per_s": ("decode tok/s", speed),
    "prefill_tokens_per_s": ("prefill tok/s", speed),
    "ttft_mean_s": ("TTFT", wait),
    "ttft_p95_s": ("TTFT p95", wait),
    "itl_mean_s": ("ITL", wait),
    "itl_p95_s": ("ITL p95", wait),
    "error_share": ("failed", numbers.percent),
    "abandoned_share": ("abandoned", numbers.percent),
    "prefill_share": ("prefill share", numbers.percent),
    "cache_hit_rate": ("cache hits", numbers.percent),
    "peak_kv_occupancy": ("peak KV", numbers.percent),
    "preemptions_per_request": ("preemptions a request", numbers.number),
    "throttled_share": ("throttled", numbers.percent),
    "energy_per_token_j": ("energy a token", joules),
    "cost_per_million_tokens": ("cost of 1M tokens", price),
}


def comparison_sections(comparison: RunComparison) -> list[Section]:
    before, after = comparison.before, comparison.after
    sides = tuple(
        Fact(side, clock(report.duration_s), describe_server(report.described))
        for side, report in (("A", before), ("B", after))
    )
    rows = tuple(
        (
            _ROWS[each.name][0],
            _cell(before, each.name, each.before),
            _cell(after, each.name, each.after),
            _share(each),
            "" if each.noise is None else f"±{numbers.percent(each.noise)}",
            each.verdict or "",
        )
        for each in comparison.changes
        if (each.before, each.after) != (None, None)
    )
    table = Table(("", "A", "B", "change", "noise", "B is"), rows)
    conclusions = (_summary(comparison), *_findings(comparison), *_saturations(comparison))
    sections = [Section("Runs", sides, table, conclusions=conclusions, warnings=tuple(_caveats(comparison)))]
    answers = ((side, answer_section(report)) for side, report in _sides(comparison).items())
    sections += [replace(answer, title=f"{side}: the answer") for side, answer in answers if answer]
    return sections + ([_levels(comparison)] if comparison.levels else [])


def _share(change: RunChange) -> str:
    return "" if change.share is None else f"{round(change.share * 100):+,}%"


def _cell(report: TargetReport, name: str, value: Value) -> str:
    return (
        bucket(value) if isinstance(value, tuple) else mark(report, name.removeprefix("peak_"), _ROWS[name][1](value))
    )


def _summary(comparison: RunComparison) -> str:
    parts = [
        f"{verdict} in {', '.join(labels)}"
        for verdict in ("better", "worse")
        if (labels := [_ROWS[each.name][0] for each in comparison.changes if each.verdict == verdict])
    ]
    if parts:
        return f"B is {'; and '.join(parts)}."
    if comparison.before.busy.span_s and comparison.after.busy.span_s:
        return f"Nothing is better or worse by {numbers.percent(LEAST_CHANGE)} or more, and by more than the noise."
    return "There is no work to compare."


def _findings(comparison: RunComparison) -> Iterator[str]:
    before, after = ({held.finding.id: held for held in side.events.findings()} for side in _sides(comparison).values())
    for side, own, other in (("A", before, after), ("B", after, before)):
        yield from (f"Only in {side}: {held.finding.summary}" for name, held in own.items() if name not in other)


def _saturations(comparison: RunComparison) -> Iterator[str]:
    for side, report in _sides(comparison).items():
        if point := saturation(report.levels.listed()):
            rate = speed(point.level.work.decode_tokens_per_s)
            yield f"{side} saturated at about {point.concurrency} in flight, with {rate} tok/s."


def _caveats(comparison: RunComparison) -> Iterator[str]:
    for side, report in _sides(comparison).items():
        if not report.busy.span_s:
            yield f"The server did no work in {side}, or gave no figures."
    if comparison.unlike_load:
        unlike = ", ".join(f"{_ROWS[each.name][0]} {_share(each)}" for each in comparison.unlike_load)
        yield f"The load differed ({unlike}), so these changes may not be the server's doing."


def _levels(comparison: RunComparison) -> Section:
    rows = tuple(
        (
            " / ".join(dict.fromkeys(map(level_name, pair))),
            *(
                mark(report, name, text(level))
                for name, text in _LEVEL_COLUMNS
                for report, level in zip(_sides(comparison).values(), pair, strict=True)
            ),
        )
        for pair in comparison.levels
    )
    header = ("requests", "decode/s A", "B", "TTFT A", "B", "ITL A", "B")
    return Section("By concurrency", table=Table(header, rows))


_LEVEL_COLUMNS: tuple[tuple[str, Callable[[LoadLevel], str]], ...] = (
    ("decode_tokens_per_s", lambda level: speed(level.work.decode_tokens_per_s)),
    ("ttft_mean_s", lambda level: wait(level.whole.ttft.mean_s)),
    ("itl_mean_s", lambda level: wait(level.whole.itl.mean_s)),
)


def _sides(comparison: RunComparison) -> dict[str, TargetReport]:
    return {"A": comparison.before, "B": comparison.after}


def comparison_json(comparison: RunComparison) -> Json:
    changes = {
        each.name: {
            "a": each.before,
            "b": each.after,
            "change": each.share,
            "verdict": each.verdict,
            "noise": each.noise,
        }
        for each in comparison.changes
    }
    return {
        "schema": SCHEMA,
        "kind": "run_comparison",
        "changes": rounded(changes),
        "unlike_load": [each.name for each in comparison.unlike_load],
        "concurrency": rounded([{"a": level_json(old), "b": level_json(new)} for old, new in comparison.levels]),
        "a": report_json(comparison.before),
        "b": report_json(comparison.after),
    }
