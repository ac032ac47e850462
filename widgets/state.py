"""Where the user is in the dashboard, and what it last heard."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from phasetop.monitor.serving.fleet import replica_rows
from phasetop.monitor.serving.timeline import LENGTH
from phasetop.monitor.snapshot.bandwidth import BandwidthView
from phasetop.monitor.snapshot.server import ChartPoint, Snapshot
from phasetop.themes.glyphs import UNICODE, Glyphs
from phasetop.widgets.feeds import Update
from phasetop.widgets.pages.fleet import SORT_ORDERS, Choice
from phasetop.widgets.panels.view import View

if TYPE_CHECKING:
    from phasetop.widgets.pages.probe_run import ProbeRun

Page = Literal["overview", "fleet", "diagnosis", "explain", "requests", "hardware", "probe", "help"]

WANTS_DEMO = "demo"  # as the app's result
SPANS = (30, 60, 180, 450, LENGTH)  # ticks
_WHOLE_SERVER_ONLY = dict.fromkeys(
    ("bandwidth_bytes_per_s", "bandwidth_utilisation"), "It is given for the whole server. Press f to choose that."
)


@dataclass(slots=True)
class State:
    glyphs: Glyphs = UNICODE
    interval_s: float = 1.0
    update: Update | None = None
    page: Page = "overview"
    chosen: Choice = (0, None)
    order: str = SORT_ORDERS[0]
    span: int = SPANS[1]
    scroll: int = 0
    term: int = 0
    notice: str = ""
    marker: str | None = None  # while its name is being typed
    probes: dict[int, "ProbeRun"] = field(default_factory=dict)
    _engine_history: tuple[ChartPoint, ...] = ()

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return self.update.snapshots if self.update else ()

    @property
    def is_fleet(self) -> bool:
        return len(self.snapshots) > 1 or any(len(snapshot.replicas) > 1 for snapshot in self.snapshots)

    def receive(self, update: Update) -> None:
        was_empty = not self.snapshots
        self.update = update
        if len(update.snapshots) > 1 and was_empty:
            self.page = "fleet"
        if engine := self._engine():
            self._engine_history = _with_point(self._engine_history, engine)

    def choose(self, choice: Choice) -> None:
        self.chosen, self._engine_history = choice, ()

    def open(self, page: Page) -> None:
        self.page, self.scroll = page, 0

    def view(self) -> View | None:
        if not self.snapshots:
            return None
        snapshot = self._server()
        if engine := self._engine():
            missing = {**engine.missing, **_WHOLE_SERVER_ONLY}
            snapshot = replace(
                engine, history=self._engine_history, bandwidth=BandwidthView(), missing=missing, held={}
            )
        return View(snapshot, self.glyphs, self.span, self.interval_s)

    def _server(self) -> Snapshot:
        return self.snapshots[min(self.chosen[0], len(self.snapshots) - 1)]

    def _engine(self) -> Snapshot | None:
        engines = replica_rows(self._server()) if self.snapshots and self.chosen[1] is not None else ()
        return next((each for each in engines if each.replicas[0].latest.name == self.chosen[1]), None)


def _with_point(history: tuple[ChartPoint, ...], engine: Snapshot) -> tuple[ChartPoint, ...]:
    """The analysis charts whole servers. One engine's chart starts when it is chosen, and shows windowed means."""
    now = engine.now
    point = ChartPoint(
        engine.time_s,
        now.decode_tokens_per_s,
        now.prefill_tokens_per_s,
        now.ttft.mean_s,
        now.itl.mean_s,
        engine.running,
        engine.waiting,
        engine.kv_occupancy,
        devices=engine.history[-1].devices if engine.history else (),
    )
    return (*(each for each in history[-LENGTH:] if each.time_s < point.time_s), point)
