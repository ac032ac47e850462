"""The figures of a report as text."""

from phasetop.monitor.formats import numbers
from phasetop.monitor.report.levels import LoadLevel
from phasetop.monitor.report.summary import TargetReport
from phasetop.monitor.snapshot.server import Bucket


def mark(report: TargetReport, name: str, text: str) -> str:
    return numbers.marked(text, name in report.estimated)


def bucket(edges: Bucket | None) -> str:
    return numbers.duration_range(*edges) if edges else numbers.DASH


def clock(elapsed_s: float) -> str:
    minutes, seconds = divmod(round(elapsed_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def level_name(level: LoadLevel) -> str:
    return str(level.held)


def joules(energy_j: float | None) -> str:
    if energy_j is None:
        return numbers.DASH
    return f"~{energy_j:.3g} J" if energy_j < 100 else f"~{energy_j:,.0f} J"


def price(cost: float | None) -> str:
    """In whatever currency the user gave."""
    return numbers.DASH if cost is None else f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.2g}"


def percentile(report: TargetReport, edges: Bucket | None) -> str:
    """An exact one that rests on the sockets' timing is an estimate."""
    is_rough = edges is not None and edges[0] == edges[1] and "single_requests" in report.estimated
    return numbers.marked(bucket(edges), is_rough)
