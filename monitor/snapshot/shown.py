"""The one formatter of figures: it gives each its `~`, its `–` and its age."""

from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.figures import FIGURES, Style
from phasetop.monitor.snapshot.server import Figures, Snapshot


class Shown(Struct, frozen=True):
    """A figure as people see it."""

    text: str
    value: float | None
    estimated: bool = False
    age_s: float | None = None  # set where the value is an old one

    @property
    def age(self) -> str:
        return "" if self.age_s is None else numbers.ago(self.age_s)


def shown(snapshot: Snapshot, name: str, style: Style | None = None) -> Shown:
    """The figure as it is now. `style` replaces the table's."""
    return _shown(name, FIGURES[name].read(snapshot), name in snapshot.estimated, style)


def last_shown(snapshot: Snapshot, name: str, style: Style | None = None) -> Shown:
    """The figure as it is now, else as it last was, with its age."""
    held = snapshot.held.get(name)
    if held is not None:
        return _shown(name, _over(name, held.figures), held.estimated, style, held.age_s)
    age_s = snapshot.probe_age_s if name in snapshot.from_probe else None
    return _shown(name, FIGURES[name].read(snapshot), name in snapshot.estimated, style, age_s)


def total_shown(snapshot: Snapshot, name: str, style: Style | None = None) -> Shown:
    """The figure over all the time since phasetop attached."""
    return _shown(name, _over(name, snapshot.total), name in snapshot.estimated, style)


def sum_shown(snapshots: Sequence[Snapshot], name: str, style: Style | None = None) -> Shown:
    """The figure added up over the servers that have it. One estimate among them makes the sum an estimate."""
    known = [part for snapshot in snapshots if (part := shown(snapshot, name)).value is not None]
    total = sum(part.value or 0.0 for part in known) if known else None
    return _shown(name, total, any(part.estimated for part in known), style)


def _over(name: str, figures: Figures) -> float | None:
    over = FIGURES[name].over
    return over(figures) if over else None


def _shown(name: str, value: float | None, estimated: bool, style: Style | None, age_s: float | None = None) -> Shown:
    text = (style or FIGURES[name].style)(value)
    return Shown(numbers.marked(text, estimated), value, estimated and value is not None, age_s)
