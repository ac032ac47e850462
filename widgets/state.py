"""Where the user is in the dashboard, and what it last heard."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from phasetop.monitor.serving.fleet import replica_rows
from phasetop.monitor.serving.timeline import LENGTH
from phasetop.monitor.snapshot.bandwidth import BandwidthView
from phasetop.monitor.snapshot.requests import Excerpt
from phasetop.monitor.snapshot.server import ChartPoint, Snapshot
from phasetop.themes.glyphs import UNICODE, Glyphs
from phasetop.widgets.feeds import Update
from phasetop.widgets.panels.view import View

if TYPE_CHECKING:
    from phasetop.widgets.probe_run import ProbeRun

Choice = tuple[str, str | None]  # the name of a target, and of one of its replicas

WANTS_DEMO = "demo"  # as the app's result
SPANS = (30, 60, 180, 450, LENGTH)  # ticks
_KEPT_BREACHES = 100
_WHOLE_SERVER_ONLY = dict.fromkeys(
    ("bandwidth_bytes_per_s", "bandwidth_utilisation"), "It is given for the whole server. Press f to choose that."
)


class Prompt(Struct):
    """A line at the bottom that takes the keys."""

    purpose: Literal["marker", "search", "quit"]
    text: str = ""


class State(Struct):
    glyphs: Glyphs = UNICODE
    interval_s: float = 1.0
    update: Update | None = None
    page: str = "overview"  # a name in the table of pages
    chosen: Choice = ("", None)
    span: int = SPANS[1]
    notice: str = ""
    prompt: Prompt | None = None
    sorts: dict[str, int] = field(default_factory=dict)  # by page: how often its order was changed
    term: int = 0  # among those that the search leaves
    request_id: int | None = None
    probes: dict[str, "ProbeRun"] = field(default_factory=dict)  # by the target's name
    excerpt_of: Callable[[int], Excerpt | None] = lambda _: None
    # These start afresh on each page.
    scroll: int = 0
    search: str = ""
    shows_detail: bool = False
    # Where the last frame put things, for the mouse.
    page_top: int = 0
    clickable: dict[int, Callable[[], None]] = field(default_factory=dict)  # by row of the page
    _before_stepping: tuple[Snapshot, ...] = ()
    _limits_broken: deque[tuple[str, float]] = field(default_factory=lambda: deque(maxlen=_KEPT_BREACHES))
    _replica_history: tuple[ChartPoint, ...] = ()

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return self.update.snapshots if self.update else ()

    @property
    def is_fleet(self) -> bool:
        return len(self.snapshots) > 1 or any(len(snapshot.replicas) > 1 for snapshot in self.snapshots)

    @property
    def server(self) -> Snapshot:
        """The chosen one, or the first if that has left."""
        return next((each for each in self.snapshots if each.name == self.chosen[0]), self.snapshots[0])

    @property
    def probe(self) -> "ProbeRun | None":
        return self.probes.get(self.server.name) if self.snapshots else None

    def receive(self, update: Update) -> bool:
        """Says whether a limit has just been broken."""
        known = {(each.target, each.limit) for each in self.update.breaches if each.decided} if self.update else set()
        new = [each.target for each in update.breaches if each.decided and (each.target, each.limit) not in known]
        self._limits_broken += ((target, each.time_s) for target in new for each in update.snapshots[:1])
        if len(update.snapshots) > 1 and not self.snapshots:
            self.page = "fleet"
        self.update = update
        if not (update.paused and _is_earlier(update.snapshots, self._before_stepping)):
            self._before_stepping = update.snapshots
        if self.snapshots:
            self.chosen = self.chosen if self.server.name == self.chosen[0] else (self.server.name, None)
        if replica := self._replica():
            self._replica_history = _with_point(self._replica_history, replica)
        return bool(new)

    def choose(self, choice: Choice) -> None:
        self.chosen, self._replica_history = choice, ()

    def open(self, page: str) -> None:
        self.page, self.scroll, self.search, self.shows_detail = page, 0, "", False

    def view(self) -> View | None:
        if self.update is None or not self.snapshots:
            return None
        snapshot, charted = self.server, self._charted()
        if replica := self._replica():
            missing, history = {**replica.missing, **_WHOLE_SERVER_ONLY}, self._replica_history
            snapshot, charted = (
                replace(replica, history=history, bandwidth=BandwidthView(), missing=missing, held={}),
                None,
            )
        broken_s = [time_s for target, time_s in self._limits_broken if target == self.chosen[0]]
        return View(snapshot, self.glyphs, self.span, self.interval_s, self.update.unix_offset_s, charted, broken_s)

    def _charted(self) -> Snapshot | None:
        """While the user steps back the charts stand still, until the cursor nears their left edge."""
        shown = self.server
        later = next((each for each in self._before_stepping if each.name == shown.name), None)
        if later is None or later.time_s <= shown.time_s:
            return None
        is_within = later.history[0].time_s <= shown.time_s
        ahead = [point for point in later.history if point.time_s > shown.time_s] if is_within else []
        return replace(later, history=(*shown.history, *ahead[: 3 * self.span // 4]))

    def _replica(self) -> Snapshot | None:
        replicas = replica_rows(self.server) if self.snapshots and self.chosen[1] is not None else ()
        return next((each for each in replicas if each.replicas[0].latest.name == self.chosen[1]), None)


def _is_earlier(snapshots: tuple[Snapshot, ...], than: tuple[Snapshot, ...]) -> bool:
    return bool(snapshots and than) and snapshots[0].time_s < than[0].time_s


def _with_point(history: tuple[ChartPoint, ...], replica: Snapshot) -> tuple[ChartPoint, ...]:
    """The analysis charts whole servers. One replica's chart starts when it is chosen, and shows windowed means."""
    now = replica.now
    point = replace(
        replica.history[-1] if replica.history else ChartPoint(replica.time_s),
        decode_tokens_per_s=now.decode_tokens_per_s,
        prefill_tokens_per_s=now.prefill_tokens_per_s,
        ttft_s=now.ttft.mean_s,
        itl_s=now.itl.mean_s,
        running=replica.running,
        waiting=replica.waiting,
        kv_occupancy=replica.kv_occupancy,
        bandwidth_bytes_per_s=None,
    )
    return (*(each for each in history[-LENGTH:] if each.time_s < point.time_s), point)
