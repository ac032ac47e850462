"""A route that adds to the figures, and so may neither hold them up nor fail them."""

import contextlib
import threading
from collections.abc import Callable

from phasetop.collectors.transport.http import LONGEST_WAIT_S, Reply, ReplyTimeout, TransportError


class SideRoute:
    """It is asked in turn while it answers within `patience_s`, and otherwise on a thread of its own."""

    def __init__(self, get: Callable[[float], Reply], patience_s: float) -> None:
        """`get` takes the timeout."""
        self._get, self._patience_s = get, patience_s
        self._asking: threading.Thread | None = None
        self._late_reply: Reply | None = None
        self._is_slow = False

    def ask(self) -> Reply | None:
        """A reply that has not been handed out before, or None while there is none."""
        if self._asking is not None:
            return None if self._asking.is_alive() else self._collect()
        if not self._is_slow:
            try:
                return self._get(self._patience_s)
            except ReplyTimeout:
                self._is_slow = True
            except TransportError:
                return None
        self._asking = threading.Thread(target=self._wait_for_reply, daemon=True)
        self._asking.start()
        return None

    def _collect(self) -> Reply | None:
        reply, self._late_reply, self._asking = self._late_reply, None, None
        self._is_slow = reply is None or reply.received_s - reply.sent_s > self._patience_s
        return reply

    def _wait_for_reply(self) -> None:
        with contextlib.suppress(TransportError):
            self._late_reply = self._get(LONGEST_WAIT_S)
