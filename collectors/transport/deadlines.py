"""Deadlines for calls that block. One daemon thread keeps them all, as a thread for each costs more than a request."""

import math
import threading
import time
from collections.abc import Callable


class Deadlines:
    """Thread-safe."""

    def __init__(self) -> None:
        self._pending: dict[object, tuple[float, Callable[[], None]]] = {}
        self._changed = threading.Condition()
        self._wakes_s = math.inf
        self._keeper: threading.Thread | None = None

    def set(self, after_s: float, on_expiry: Callable[[], None]) -> object:
        """Returns a ticket for `cancel`. `on_expiry` must neither block nor raise."""
        ticket, due_s = object(), time.monotonic() + after_s
        with self._changed:
            self._pending[ticket] = (due_s, on_expiry)
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep, daemon=True)
                self._keeper.start()
            if due_s < self._wakes_s:
                self._wakes_s = due_s
                self._changed.notify()
        return ticket

    def cancel(self, ticket: object) -> bool:
        """False if it has expired already."""
        with self._changed:
            return self._pending.pop(ticket, None) is not None

    def _keep(self) -> None:
        with self._changed:
            while True:
                now_s = time.monotonic()
                for ticket in [ticket for ticket, (due_s, _) in self._pending.items() if due_s <= now_s]:
                    _, on_expiry = self._pending.pop(ticket)
                    on_expiry()
                self._wakes_s = min((due_s for due_s, _ in self._pending.values()), default=math.inf)
                self._changed.wait(self._wakes_s - now_s if self._pending else None)
