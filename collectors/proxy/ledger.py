"""Turns the relay's events into the records of requests."""

import contextlib
from collections.abc import Iterator

from phasetop.collectors.proxy.client_names import ClientNames
from phasetop.collectors.proxy.events import Event
from phasetop.collectors.proxy.exchange import Exchange, Knowledge
from phasetop.collectors.readings.request import Excerpt, Request

_KEPT_EXCERPTS = 500


class Ledger:
    def __init__(self, ids: Iterator[int], keeps_text: bool) -> None:
        self._ids, self._knowledge, self._names = ids, Knowledge(keeps_text), ClientNames()
        self._open: dict[int, Exchange] = {}
        self._finished: list[Request] = []
        self.excerpts: dict[int, Excerpt] = {}

    def __len__(self) -> int:
        return len(self._open)

    def take(self, event: Event) -> None:
        """Whatever goes wrong in reading costs figures of that one request."""
        kind, number, time_s, what = event
        if kind == "request":
            request = Request(next(self._ids), "proxy", time_s, what["host"])
            with contextlib.suppress(OSError):
                client = self._names.name(what["host"], what["port"], what["agent"], time_s)
                request = Request(request.id, "proxy", time_s, client)
            self._open[number] = Exchange(request, what["path"], self._knowledge, was_alone=not self._open)
        elif kind == "end":
            self._end(self._open.pop(number), event)
        else:
            with contextlib.suppress(Exception):
                getattr(self._open[number], kind)(what, time_s)

    def read(self) -> tuple[tuple[Request, ...], tuple[Request, ...]]:
        """Those in flight, and those that have ended since the last call."""
        finished, self._finished = tuple(self._finished), []
        return tuple(each.so_far() for each in self._open.values() if not each.only_loads), finished

    def _end(self, exchange: Exchange, event: Event) -> None:
        _, _, time_s, (how, has_whole_reply) = event
        request = exchange.unread(how, time_s)
        with contextlib.suppress(Exception):
            request = exchange.end(how, has_whole_reply, time_s)
        if not exchange.only_loads:
            self._finished.append(request)
        if exchange.match and exchange.match.excerpt:
            self.excerpts[request.id] = exchange.match.excerpt
            if len(self.excerpts) > _KEPT_EXCERPTS:
                del self.excerpts[next(iter(self.excerpts))]
