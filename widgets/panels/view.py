"""What the pages draw from."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.figures import Style
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.monitor.snapshot.shown import shown
from phasetop.themes.glyphs import UNICODE, Glyphs
from phasetop.widgets.draw.charts import AXIS
from phasetop.widgets.draw.rows import Row, Span, gap, wrap
from phasetop.widgets.draw.time_axis import Mark, TimeAxis, axis_row, clock_marks

SEVERITIES = {"critical": ("■", "bad"), "warning": ("▲", "warn"), "info": ("●", "accent")}


class View(Struct, frozen=True):
    """Made anew for each frame."""

    snapshot: Snapshot
    glyphs: Glyphs = UNICODE
    ticks: int = 60  # that the charts span
    interval_s: float = 1.0
    unix_offset_s: float = 0.0  # turns the snapshot's times into the clock's
    charted: Snapshot | None = None  # a later one, whose history the charts show while the user steps back
    limits_broken_s: Sequence[float] = ()
    _said: set[str] = field(default_factory=set)

    def axis(self, width: int) -> TimeAxis:
        """For a chart that takes `width` cells with its scale."""
        history, cursor_s = (
            (self.charted.history, self.snapshot.time_s) if self.charted else (self.snapshot.history, None)
        )
        return TimeAxis(history, self.ticks, max(width - AXIS, 1), cursor_s)

    def axis_row(self, width: int) -> Row:
        """Clock times and events, to go under a chart that takes `width` cells with its scale."""
        axis = self.axis(width)
        if not axis.history:
            return []
        end_s = axis.history[-1].time_s
        clock = clock_marks(end_s - self.ticks * self.interval_s, end_s, axis.width, self.unix_offset_s)
        return [gap(AXIS), *axis_row([*clock, *self._events(axis)], axis.column_of, axis.width)]

    def _events(self, axis: TimeAxis) -> Iterator[Mark]:
        was_probing = False
        for point in axis.history[-self.ticks :]:
            if point.probing and not was_probing:
                yield Mark(point.time_s, "▼probe", "accent")
            if point.restarted:
                yield Mark(point.time_s, "◐restart", "warn")
            was_probing = point.probing
        for episode in (self.charted or self.snapshot).diagnosis.episodes:
            if episode.severity != "info":
                sign, role = SEVERITIES[episode.severity]
                yield Mark(episode.began_s, sign + episode.id, role)
        yield from (Mark(time_s, "■limit", "bad") for time_s in self.limits_broken_s)
        yield from (
            Mark(each.time_s, f"▼{each.marker}", "accent") for each in axis.history[-self.ticks :] if each.marker
        )

    @property
    def span(self) -> Row:
        """For the corner of a panel with a chart."""
        return [(f"{'' if self.charted else 'last '}{numbers.duration(self.ticks * self.interval_s)}", "muted")]

    def has_charted(self, name: str) -> bool:
        """Whether a field of the points has any value within the span."""
        history = (self.charted or self.snapshot).history
        return any(getattr(point, name) is not None for point in reversed(history[-self.ticks :]))

    def figure(self, name: str, style: Style | None = None, role: str = "text bold") -> Span:
        figure = shown(self.snapshot, name, style)
        return figure.text, "muted" if figure.value is None else role

    def reasons(self, width: int, height: int, *names: str) -> list[Row]:
        """Why these figures are missing. No reason is given twice, nor one that the top line already gives."""
        snapshot = self.snapshot
        missing = (snapshot.missing[name] for name in names if name in snapshot.missing and name not in snapshot.held)
        new = [reason for reason in dict.fromkeys(missing) if reason not in self._said]
        reasons = [reason for reason in new if reason != snapshot.message or snapshot.replicas]
        if height <= 0:
            return []
        self._said.update(reasons)
        return wrap(" ".join(reasons), "muted", width, most=height)
