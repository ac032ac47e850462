"""Keeps an eye on the monitor's snapshots while a probe runs, and knows which requests are the probe's own."""

import math
import threading
from collections.abc import Callable

from phasetop.collectors.readings.records import replace
from phasetop.monitor.probe.disturbance import Disturbances
from phasetop.monitor.probe.results.contention import LoadSample, OwnRequest, others_present, sighting
from phasetop.monitor.snapshot.server import Snapshot

_RECENT_S = 10.0


class OtherUsersCheck:
    """Thread-safe."""

    def __init__(self, look: Callable[[], Snapshot]) -> None:
        self._look = look
        self._lock = threading.Lock()
        self._own: list[OwnRequest] = []
        self._latest = look()
        self._sightings: list[LoadSample] = [sighting(self._latest)]
        self.disturbances = Disturbances()
        self.described = replace(self._latest, history=())  # the latest that names the model

    def look(self) -> Snapshot:
        with self._lock:
            snapshot = self._look()
            if snapshot is not self._latest:
                self._latest = snapshot
                self.disturbances.add(snapshot)
                if (seen := sighting(snapshot)) != self._sightings[-1]:
                    self._sightings.append(seen)
                probed = self.described.info.model if self.described.info else None
                if snapshot.info and probed in (None, snapshot.info.model):
                    self.described = replace(snapshot, history=())
            return snapshot

    def add_own(self, request: OwnRequest) -> int:
        with self._lock:
            self._own.append(request)
            return len(self._own) - 1

    def replace_own(self, place: int, request: OwnRequest) -> None:
        with self._lock:
            self._own[place] = request

    def was_alone(self, since_s: float) -> bool:
        """Whether at most one of the probe's requests was with the server from then on."""
        with self._lock:
            return sum(each.ended_s > since_s for each in self._own) <= 1

    def is_waiting(self) -> bool:
        with self._lock:
            return any(each.ended_s == math.inf for each in self._own)

    def others_since(self, since_s: float) -> bool | None:
        with self._lock:
            return others_present(self._sightings, self._own, since_s)

    def spare_pool_tokens(self) -> float:
        """A full KV pool preempts other users' requests, or fails them, so beside them only half the rest is used."""
        snapshot = self._latest
        if not snapshot.kv_pool_tokens:
            return math.inf
        if not self.others_since(snapshot.time_s - _RECENT_S):
            return snapshot.kv_pool_tokens
        return snapshot.kv_pool_tokens * max(1 - (snapshot.kv_occupancy or 0.0), 0.1) / 2
