"""The times at which a server that stayed up loaded a model that it had loaded before."""

from collections import deque

from msgspec import Struct

from phasetop.monitor.snapshot.server import Snapshot

_KEPT = 16
_REMEMBERED_S = 1800.0
_OUR_OWN_S = 5.0  # after a probe


class Reload(Struct, frozen=True):
    time_s: float
    load_s: float | None  # as far as the polls saw it
    unloaded_s: float  # how long the server was seen with no model before it
    context_limits: tuple[int | None, int | None]  # before and after
    swapped: bool  # another model was loaded in between


class LoadLog:
    def __init__(self) -> None:
        self.reloads: deque[Reload] = deque(maxlen=_KEPT)
        self._models: deque[str] = deque(maxlen=_KEPT)
        self._last: Snapshot | None = None  # with a model loaded
        self._loading_from_s: float | None = None
        self._slept_s = 0.0
        self._probed_s = -_OUR_OWN_S - 1
        self._just_loaded = False

    def add(self, snapshot: Snapshot) -> None:
        time_s, status = snapshot.time_s, snapshot.status
        if snapshot.probing:
            self._probed_s = time_s
        while self.reloads and time_s - self.reloads[0].time_s > _REMEMBERED_S:
            self.reloads.popleft()
        if status == "down":  # a restart of the whole server, which someone meant
            self._models.clear()
            self._last, self._loading_from_s, self._slept_s = None, None, 0.0
        elif status == "loading":
            self._loading_from_s = self._loading_from_s or time_s
        elif status == "sleeping":
            self._slept_s = time_s - self._last.time_s if self._last else 0.0
        elif status in ("ok", "no_metrics") and snapshot.info and snapshot.info.model:
            self._loaded(snapshot, snapshot.info.model)

    def _loaded(self, snapshot: Snapshot, model: str) -> None:
        last, time_s = self._last, snapshot.time_s
        if last is not None and last.info is not None and snapshot.info is not None:
            limits = (last.info.context_limit, snapshot.info.context_limit)
            swapped = model != last.info.model
            seen = swapped or self._slept_s > 0 or self._loading_from_s is not None or limits[0] != limits[1]
            # A new runner may be noticed a poll after the load that started it.
            loaded = seen or (snapshot.restarts > last.restarts and not self._just_loaded)
            self._just_loaded = loaded
            if loaded and model in self._models and time_s - self._probed_s > _OUR_OWN_S:
                load_s = None if self._loading_from_s is None else time_s - self._loading_from_s
                self.reloads.append(Reload(time_s, load_s, self._slept_s, limits, swapped))
        if model not in self._models:
            self._models.append(model)
        self._last, self._loading_from_s, self._slept_s = snapshot, None, 0.0
