"""What the pages draw from."""

from collections.abc import Callable
from dataclasses import dataclass

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.figures import HEADLINE
from phasetop.monitor.snapshot.phrases import figure
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.themes.glyphs import UNICODE, Glyphs
from phasetop.widgets.draw.charts import AXIS, TimeAxis
from phasetop.widgets.draw.rows import Row, Span, wrap

SEVERITIES = {"critical": ("■", "bad"), "warning": ("▲", "warn"), "info": ("●", "ok")}


@dataclass(frozen=True, slots=True)
class View:
    snapshot: Snapshot
    glyphs: Glyphs = UNICODE
    ticks: int = 60  # that the charts span
    interval_s: float = 1.0

    def axis(self, width: int) -> TimeAxis:
        """For a chart that takes `width` cells with its scale."""
        return TimeAxis(self.snapshot.history, self.ticks, max(width - AXIS, 1))

    def span(self, axis: TimeAxis) -> Row:
        """For the corner of a panel: each fits its charts to its own width."""
        return [(f"last {numbers.duration(axis.shown_ticks * self.interval_s)}", "muted")]

    def figure(self, name: str, style: Callable[[float | None], str], role: str = "text bold") -> Span:
        known = HEADLINE[name](self.snapshot) is not None
        return figure(self.snapshot, name, style), role if known else "muted"

    def reasons(self, width: int, height: int, *names: str) -> list[Row]:
        """Why these figures are missing. The top line already says what is wrong with the whole server."""
        snapshot = self.snapshot
        missing = (snapshot.missing[name] for name in names if name in snapshot.missing and name not in snapshot.held)
        reasons = [reason for reason in dict.fromkeys(missing) if reason != snapshot.message or snapshot.replicas]
        return wrap(" ".join(reasons), "muted", width, most=height) if height > 0 else []


def ago(age_s: float) -> str:
    """In coarse steps, so that an idle screen is not redrawn each second."""
    if age_s < 60:
        return f"{age_s:.0f} s ago" if age_s < 10 else f"{age_s // 10 * 10:.0f} s ago"
    return f"{age_s // 60:.0f} min ago" if age_s < 7200 else f"{numbers.number(age_s // 3600)} h ago"
