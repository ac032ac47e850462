"""Looks at a server's connections several times a second, on a thread of its own."""

import os
import threading
import time
from collections.abc import Callable, Iterator

from phasetop.collectors.clock import now_s
from phasetop.collectors.discovery.clients import SocketHolders, socket_inodes
from phasetop.collectors.readings.request import Request
from phasetop.collectors.sockets.exchange import SLOW_S
from phasetop.collectors.sockets.kernel import Counters
from phasetop.collectors.sockets.port import Connection
from phasetop.collectors.sockets.tracker import Layout, Tracker

_BUSY_PERIOD_S, _IDLE_PERIOD_S = 0.1, 0.2
_LONGEST_PERIOD_S = 1.0
_MOST_CPU_SHARE = 0.025  # with many connections it looks less often
_STAYS_BUSY_S = 1.0
_NAME_SEARCH_S = 6.0  # a client that is not found by then stays known by its address


class SocketWatch:
    def __init__(
        self,
        counters: Counters,
        layout: Layout,
        ids: Iterator[int],
        helper_pids: Callable[[], tuple[int, ...]] = tuple,
        home: Counters | None = None,
    ) -> None:
        """It takes over the counters. `home` is our own namespace's, if the server's is another.

        The connections of `helper_pids`, like our own, are left out.
        """
        self._namespaces = [counters, *filter(None, [home])]
        self._helper_pids = helper_pids
        self._holders = SocketHolders()
        self._tracker = Tracker(layout, now_s(), ids)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._active_s = 0.0
        self._look()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def shows_queue(self) -> bool:
        return self._tracker.shows_queue

    def read(
        self, layout: Layout, server_is_busy: bool, is_last: bool = False
    ) -> tuple[tuple[Request, ...], tuple[Request, ...]]:
        """The requests in flight, and those that have ended since the last call. Raises OSError."""
        with self._lock:
            self._tracker.follow(layout, now_s())
            self._look()
            return self._tracker.take(now_s(), server_is_busy, is_last)

    def close(self) -> None:
        self._stopped.set()
        with self._lock:
            for counters in self._namespaces:
                counters.close()

    def _run(self) -> None:
        period_s = _BUSY_PERIOD_S
        while not self._stopped.wait(period_s):
            with self._lock:
                before_s = time.thread_time()
                try:
                    self._look()
                except OSError:  # `read` meets the same error, and reports it
                    return
                cost_s = time.thread_time() - before_s
            wanted_s = _BUSY_PERIOD_S if now_s() - self._active_s < _STAYS_BUSY_S else _IDLE_PERIOD_S
            period_s = min(max(wanted_s, cost_s / _MOST_CPU_SHARE), _LONGEST_PERIOD_S)

    def _look(self) -> None:
        counters, time_s = self._namespaces[0], now_s()
        self._tracker.update(counters.samples(self._tracker.ports), time_s, counters.closed_first)
        candidates = [each for each in self._tracker.public.connections.values() if each.may_generate]
        if candidates:
            self._active_s = time_s
            self._look_up([each for each in candidates if not each.client.is_looked_up])
            self._name([each for each in candidates if each.client.inode], time_s)

    def _look_up(self, connections: list[Connection]) -> None:
        """Finds each client's socket, which tells phasetop's own connections from the rest."""
        own = {inode for pid in (os.getpid(), *self._helper_pids()) if connections for inode in socket_inodes(pid)}
        for connection in connections:
            ends, client = connection.sample.ends.reversed(), connection.client
            owner = next(filter(None, (counters.owner(ends) for counters in self._namespaces)), None)
            client.is_looked_up = True
            client.is_phasetop = owner is not None and owner.inode in own
            if owner and not client.is_phasetop and os.geteuid() in (0, owner.user):
                client.inode = owner.inode

    def _name(self, connections: list[Connection], time_s: float) -> None:
        wanted = {}
        for connection in connections:
            exchange, client = connection.exchange, connection.client
            assert exchange is not None and client.inode is not None
            if time_s - exchange.began_s > _NAME_SEARCH_S and client.was_sought:
                client.inode = None
            elif exchange.train or time_s - exchange.began_s > SLOW_S:
                wanted[client.inode], client.was_sought = client, True
        for inode, name in self._holders.names(set(wanted)).items() if wanted else ():
            wanted[inode].name, wanted[inode].inode = name, None
