"""Moves through a recording, and gives the snapshots at each place."""

import bisect
import threading
import time
from collections import deque

from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.reader import Bookmark
from phasetop.monitor.recording.rerun import Moment, moments
from phasetop.monitor.recording.series import Series
from phasetop.monitor.serving import timeline
from phasetop.monitor.snapshot.server import Snapshot

_KEPT_SNAPSHOTS = 900  # over all targets, so that stepping back is instant
_LEAD_IN_SNAPSHOTS = 2400  # over all targets: the most that a far seek analyses to fill the charts
_LEAST_TICKS = 60


class Playback:
    """One thread at a time may move it. Raises RecordingError where the file cannot be read."""

    def __init__(self, series: Series) -> None:
        self._recording = series
        self._cancelled = threading.Event()
        self._kept: deque[Moment] = deque()
        self.start_s = self.position_s = self._recording.start_s
        self.end_s = self._recording.end_s
        self._start_at(self._recording.bookmarks[0])
        self._shown = self._kept[0]
        self._first_s = self._shown.time_s
        spacing_s = (self.end_s - self.start_s) / max(series.tick_count - series.bookmarks[0].ticks_before - 1, 1)
        # A target that is read through Prometheus has the longer interval of its scrapes.
        own_s = min((setup.interval_s for setup in self._shown.setups), default=spacing_s or 1.0)
        self.interval_s = spacing_s if 0 < spacing_s < own_s / 1.5 else own_s

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        return self._shown.snapshots

    @property
    def unix_time_s(self) -> float:
        return self._shown.unix_time_s + self.position_s - self._shown.time_s

    @property
    def notice(self) -> str | None:
        since = time.strftime("%b %d %H:%M:%S", time.localtime(self._origin.unix_time_s))
        partial = f"Totals and past findings count from {since}." if self._origin.time_s > self._first_s else None
        return " ".join(filter(None, (self._recording.notice, partial))) or None

    def seek(self, time_s: float) -> tuple[Snapshot, ...]:
        """A far seek analyses only enough to fill the charts, and `notice` then says from when totals count."""
        time_s = min(max(time_s, self.start_s), self.end_s)
        bookmark = self._lead_in(time_s)
        if time_s < self._kept[0].time_s or bookmark.time_s > self._kept[-1].time_s:
            self._start_at(bookmark)
        return self._play_to(time_s)

    def advance(self, seconds: float) -> tuple[Snapshot, ...]:
        return self.seek(self.position_s + seconds)

    def next_finding(self) -> tuple[Snapshot, ...] | None:
        """Go to where a finding or an outage next begins. With none, or when cancelled, stay put and give None."""
        self._cancelled.clear()
        self.seek(self.position_s)  # an earlier search may have read far past it
        before = self._shown
        ahead = deque(moment for moment in self._kept if moment.time_s > before.time_s)
        while not self._cancelled.is_set() and (ahead or self._read_one()):
            moment = ahead.popleft() if ahead else self._kept[-1]
            if _findings(moment) - _findings(before):
                return self._play_to(moment.time_s)
            before = moment
        return None

    def cancel(self) -> None:
        """From any thread: ends a search for the next finding."""
        self._cancelled.set()

    def _lead_in(self, time_s: float) -> Bookmark:
        bookmarks = self._recording.bookmarks
        holding = bookmarks[max(bisect.bisect_right(bookmarks, time_s, key=lambda each: each.time_s) - 1, 0)]
        wanted = holding.ticks_before - min(timeline.LENGTH, self._ticks_for(_LEAD_IN_SNAPSHOTS))
        return bookmarks[max(bisect.bisect_right(bookmarks, wanted, key=lambda each: each.ticks_before) - 1, 0)]

    def _ticks_for(self, snapshots: int) -> int:
        return max(snapshots // max(len(self._kept[-1].snapshots), 1), _LEAST_TICKS)

    def _start_at(self, bookmark: Bookmark) -> None:
        coming = moments(self._recording, bookmark)
        try:
            self._origin = next(coming)
        except RecordingError:
            if not self._kept or bookmark.time_s <= self._kept[-1].time_s:
                raise
            return  # playing on from here finds where the damage begins
        self._coming, self._kept = coming, deque([self._origin])

    def _read_one(self) -> bool:
        moment = next(self._coming, None)
        if moment is None:
            self.end_s = self._kept[-1].time_s
            return False
        self._kept.append(moment)
        while len(self._kept) > self._ticks_for(_KEPT_SNAPSHOTS):
            self._kept.popleft()
        return True

    def _play_to(self, time_s: float) -> tuple[Snapshot, ...]:
        while self._kept[-1].time_s < time_s and self._read_one():
            pass
        self._shown = next((moment for moment in reversed(self._kept) if moment.time_s <= time_s), self._kept[0])
        self.position_s = min(time_s, self.end_s)
        return self._shown.snapshots


def _findings(moment: Moment) -> set[tuple[str, str]]:
    outages = {(each.name, "outage") for each in moment.snapshots if each.is_lost and not each.connecting}
    return outages | {(snapshot.name, finding.id) for snapshot in moment.snapshots for finding in snapshot.findings}
