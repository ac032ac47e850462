"""Where the dashboard's snapshots come from: a live session or a recording, each on a daemon thread of its own."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from phasetop.monitor.formats import numbers
from phasetop.monitor.limits.watch import Breach, LimitWatch
from phasetop.monitor.live.session import Session, unix_time_of
from phasetop.monitor.pipeline import Marker
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.recent import RecentHistory
from phasetop.monitor.recording.recorder import Recorder
from phasetop.monitor.snapshot.server import Snapshot

if TYPE_CHECKING:
    from phasetop.monitor.recording.playback import Playback

KEPT_TICKS = 300  # for stepping back; a fleet shares them out
_LEAST_KEPT_TICKS = 10
_SPEEDS = (0.25, 0.5, 1, 2, 5, 10, 30, 60)
_SHORTEST_FRAME_S = 0.25


class Update(Struct, frozen=True):
    snapshots: tuple[Snapshot, ...] = ()
    paused: bool = False
    position: str | None = None  # how far back it is paused, or where a replay is
    replayed_share: float | None = None
    recording: bool = False
    problem: str | None = None  # that lasts, such as a full disk
    breaches: tuple[Breach, ...] = ()
    unix_offset_s: float = 0.0  # turns the snapshots' times into the clock's


class Feed(ABC):
    """The methods that keys call never block. Those that do not apply say so."""

    def __init__(self, interval_s: float) -> None:
        self.interval_s = interval_s
        self.session: Session | None = None
        self.fault: Exception | None = None
        self.latest: Update | None = None
        self.has_news = threading.Event()
        self._ended = False
        self._on_update: Callable[[Update], None] = lambda _: None
        self._say: Callable[[str], None] = lambda _: None
        self._on_end: Callable[[], None] = lambda: None

    def start(self) -> None:
        def run() -> None:
            try:
                self._run()
            except Exception as error:  # noqa: BLE001  raised again once the terminal is restored
                self.fault = error
            self._ended = True
            self._on_end()

        threading.Thread(target=run, daemon=True).start()

    def connect(
        self, on_update: Callable[[Update], None], say: Callable[[str], None], on_end: Callable[[], None]
    ) -> None:
        """The feed starts before the app, which then catches up."""
        self._on_update, self._say, self._on_end = on_update, say, on_end
        if self.latest:
            on_update(self.latest)
        if self._ended:
            on_end()

    def _deliver(self, update: Update) -> None:
        self.latest = update
        self.has_news.set()
        self._on_update(update)

    @abstractmethod
    def _run(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def toggle_pause(self) -> None: ...

    @abstractmethod
    def step(self, ticks: float) -> None:
        """Infinity goes to either end."""

    def change_speed(self, steps: int) -> None:
        self._say("Only a replay has a speed. Write the recent history with w, then run phasetop replay.")

    def next_finding(self) -> None:
        self._say("Only a replay can look ahead. Press d for the findings so far.")

    def mark(self, name: str) -> None:
        self._say("A replay cannot be marked.")

    def save(self) -> None:
        self._say("This is a recording already.")


class LiveFeed(Feed):
    session: Session

    def __init__(
        self, session: Session, duration_s: float | None, limits: LimitWatch, recorder: Recorder | None
    ) -> None:
        super().__init__(session.interval_s)
        self.session = session
        self._duration_s, self._limits, self._recorder = duration_s, limits, recorder
        self._recent = RecentHistory() if recorder is None else None
        session.listeners += [self._recent] if self._recent else []
        self._past: deque[Update] = deque()
        self._shown: Update | None = None  # while paused
        self._lock = threading.Lock()

    def _run(self) -> None:
        for snapshots in self.session.ticks(self._duration_s):
            problem = self._recorder.problem if self._recorder else None
            recording = self._recorder is not None and problem is None
            update = Update(
                snapshots,
                recording=recording,
                problem=problem or self.session.notice(),
                breaches=self._limits.check(snapshots, unix_time_of(snapshots)),
                unix_offset_s=unix_time_of(snapshots) - snapshots[0].time_s if snapshots else 0.0,
            )
            engines = sum(max(len(snapshot.replicas), 1) for snapshot in snapshots)
            with self._lock:
                self._past.append(update)
                while len(self._past) > max(KEPT_TICKS // max(engines, 1), _LEAST_KEPT_TICKS):
                    self._past.popleft()
            self._publish()

    def stop(self) -> None:
        self.session.stop()

    def toggle_pause(self) -> None:
        self._shown = None if self._shown or not self._past else self._past[-1]
        self._publish()

    def step(self, ticks: float) -> None:
        with self._lock:
            past = list(self._past)
        at = next((index for index, each in enumerate(past) if each is (self._shown or past[-1])), 0)
        self._shown = past[int(max(at + ticks, 0))] if at + ticks < len(past) - 1 else None
        self._publish()

    def mark(self, name: str) -> None:
        if snapshots := self.session.snapshots:
            self.session.post(None, Marker(snapshots[0].time_s, name))

    def save(self) -> None:
        def write(recent: RecentHistory) -> None:
            path = Path(time.strftime("phasetop-%Y%m%d-%H%M%S.ptr"))
            try:
                recent.save(path)
            except RecordingError as error:
                self._say(str(error))
            else:
                self._say(f"Wrote {path}. Open it with phasetop replay or report.")

        if self._recent:
            threading.Thread(target=write, args=(self._recent,), daemon=True).start()
        elif self._recorder:
            self._say(self._recorder.problem or "This run is being recorded already.")

    def _publish(self) -> None:
        if not self._past:
            return
        latest, shown = self._past[-1], self._shown
        if shown is None or not shown.snapshots:
            self._deliver(latest)
            return
        behind = numbers.duration(round(latest.snapshots[0].time_s - shown.snapshots[0].time_s) or 1)
        self._deliver(replace(latest, snapshots=shown.snapshots, paused=True, position=f"{behind} ago"))


def _only_redraw() -> None:
    """An order that changes nothing: the screen is drawn after each."""


class ReplayFeed(Feed):
    def __init__(self, playback: "Playback") -> None:
        super().__init__(playback.interval_s)
        self._playback = playback
        self._orders: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._paused = False
        self._speed = _SPEEDS.index(1)

    def _run(self) -> None:
        playback = self._playback
        order: Callable[[], object] | None = _only_redraw
        while order is not None:
            order()
            self._paused |= playback.position_s >= playback.end_s
            if self._orders.empty():
                self._publish()
            frame_s = max(self.interval_s / _SPEEDS[self._speed], _SHORTEST_FRAME_S)
            try:
                order = self._orders.get(timeout=None if self._paused else frame_s)
            except queue.Empty:
                playback.advance(frame_s * _SPEEDS[self._speed])
                order = _only_redraw

    def stop(self) -> None:
        self._order(None)

    def toggle_pause(self) -> None:
        def toggle() -> None:
            if self._playback.position_s >= self._playback.end_s:
                self._playback.seek(self._playback.start_s)
            self._paused = not self._paused

        self._order(toggle)

    def step(self, ticks: float) -> None:
        self._order(lambda: self._playback.advance(ticks * self.interval_s))

    def change_speed(self, steps: int) -> None:
        self._speed = min(max(self._speed + steps, 0), len(_SPEEDS) - 1)
        self._order(_only_redraw)

    def next_finding(self) -> None:
        def search() -> None:
            self._say("Looking for the next finding or outage…")
            found = self._playback.next_finding() is not None
            self._paused |= found
            self._say("" if found else "No finding or outage begins after this point.")

        self._order(search)

    def _order(self, order: Callable[[], object] | None) -> None:
        self._playback.cancel()
        self._orders.put(order)

    def _publish(self) -> None:
        playback = self._playback
        clock = time.strftime("%b %d %H:%M:%S", time.localtime(playback.unix_time_s))
        share = (playback.position_s - playback.start_s) / max(playback.end_s - playback.start_s, 1e-9)
        position = f"{clock} ×{_SPEEDS[self._speed]:g}"
        offset_s = playback.unix_time_s - playback.position_s
        update = Update(playback.snapshots, self._paused, position, share, problem=playback.notice)
        self._deliver(replace(update, unix_offset_s=offset_s))
