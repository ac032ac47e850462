"""What a report leads with: capacity within the target, and how each limit fared."""

from collections.abc import Iterator, Sequence

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Section, Table, speed, wait
from phasetop.monitor.limits.parse import Limit
from phasetop.monitor.limits.watch import LimitResult, value_text
from phasetop.monitor.output.snapshot_json import utc
from phasetop.monitor.report.capacity import NEAR_PEAK, Capacity, capacity, judged_levels, saturation, share_met
from phasetop.monitor.report.levels import LoadLevel
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.report.text.cells import mark
from phasetop.monitor.serving.rates import ratio

_CLEARLY_HIGHER, _CLEARLY_SLOWER = 1.5, 1.2


def target_words(target: Limit) -> str:
    """Such as "TTFT p95 < 2.5 s"."""
    figure, _, statistic = target.measure.name.removesuffix("_s").partition("_")
    name = {"ttft": "TTFT", "itl": "ITL", "e2e": "end-to-end"}.get(figure, figure)
    return " ".join(filter(None, (name, statistic, target.comparison, value_text(target, target.threshold))))


def answer_section(report: TargetReport) -> Section | None:
    lines = [*_capacity(report), *_shares_met(report)] if report.terms.targets else []
    warnings = tuple(filter(None, [survivors_warning(report)]))
    return Section(f"{report.last.name}: the answer", conclusions=tuple(lines), warnings=warnings) if lines else None


def survivors_warning(report: TargetReport) -> str | None:
    total = report.last.total
    counts = (("failed", total.failed_requests), ("were abandoned by their clients", total.abandoned_requests))
    lost = " and ".join(f"{count:,.0f} {how}" for how, count in counts if count)
    if not lost:
        return None
    return f"Of {total.ended_requests or 0:,.0f} requests, {lost}. Latency counts only those that were served."


def _capacity(report: TargetReport) -> Iterator[str]:
    targets, levels = report.terms.targets, report.levels.listed()
    found, within = capacity(targets, levels), " and ".join(map(target_words, targets))
    if level := found.level:
        tokens = mark(report, "decode_tokens_per_s", speed(level.work.decode_tokens_per_s))
        rates = f"{numbers.number(level.requests_per_s)} requests and {tokens} tokens a second"
        at_least = "at least " * (level is levels[-1])
        yield f"Within {within} it holds {at_least}{level.held} in flight: {rates}."
    elif not levels:
        yield f"No level of load was held long enough to judge {within}."
    else:
        yield f"No level of load is known to meet {within}."
    yield from _capacity_caveats(found)


def _capacity_caveats(found: Capacity) -> Iterator[str]:
    held = found.level.held if found.level else 0
    if lower := [level for level in found.missed if level.held < held]:
        yield f"But it missed the target at {_names(lower)}, so run it for longer to be sure."
    if found.left_open:
        yield (
            f"At {_names(found.left_open)} it is left open: the target lies inside one of the server's buckets, or "
            "there is no such figure. Put the target on a bucket's edge, or give --proxy."
        )


def _names(levels: Sequence[LoadLevel]) -> str:
    return " and ".join(str(level.held) for level in levels)


def _shares_met(report: TargetReport) -> Iterator[str]:
    figures = report.figures()
    for target in report.terms.targets:
        if share := share_met(target, figures):
            amount = " to ".join(dict.fromkeys(map(numbers.percent, share)))
            what = "had their first token" if target.measure.name.startswith("ttft") else "were complete"
            yield f"Of all requests, {amount} {what} within {numbers.duration(target.threshold)}."


def _was_rising(lowest: LoadLevel, highest: LoadLevel) -> bool:
    gain = ratio(highest.work.decode_tokens_per_s, lowest.work.decode_tokens_per_s) or 0.0
    return highest.held >= _CLEARLY_HIGHER * lowest.held and gain > 1 / NEAR_PEAK


def saturation_words(levels: Sequence[LoadLevel]) -> str:
    judged, point = judged_levels(levels), saturation(levels)
    if point is None and judged and _was_rising(judged[0], judged[-1]):
        return f"It did not saturate: throughput was still rising at {judged[-1].held} requests."
    if point is None:
        return "To find where it saturates, hold several levels of concurrency for 5 s or more each."
    knee, top = point.level, point.busiest
    costs = [
        f"{label} went from {wait(low.mean_s)} to {wait(high.mean_s)}"
        for label, low, high in (("TTFT", knee.whole.ttft, top.whole.ttft), ("ITL", knee.whole.itl, top.whole.itl))
        if (ratio(high.mean_s, low.mean_s) or 0.0) >= _CLEARLY_SLOWER
    ]
    queue = f" with {numbers.number(top.work.waiting)} waiting" if point.by_queue else ""
    return (
        f"It saturated at about {point.concurrency} in flight, with {speed(knee.work.decode_tokens_per_s)} tok/s. "
        f"At {top.held} it made {speed(top.work.decode_tokens_per_s)} tok/s{queue}"
        + (f", and {' and '.join(costs)}." if costs else ".")
    )


def limits_section(results: Sequence[LimitResult]) -> Section | None:
    rows = tuple(
        (each.limit, each.result, each.worst_text, utc(each.worst_unix_s) if each.worst_unix_s else "")
        for each in results
    )
    warnings = tuple(each.message for each in results if each.result in ("undecided", "unchecked"))
    return Section("Limits", table=Table(("limit", "result", "worst", "at"), rows), warnings=warnings) if rows else None
