"""One server, read again and again: finds its engine, and turns each kind of failure into a reading."""

import math
from collections.abc import Callable
from dataclasses import replace

from phasetop.collectors.discovery.command_line import merged_launch
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady
from phasetop.collectors.engines.detect import GENERIC, adapter_of, detect
from phasetop.collectors.readings.engine import EngineReading, ServerInfo, Status
from phasetop.collectors.transport.http import Endpoint, ReplyTimeout, TransportError

_DETECT_AGAIN_S = 8.0  # while a server gives no figures, in case another has taken its port


class EngineSource:
    def __init__(
        self,
        endpoint: Endpoint,
        engine: str | None = None,
        served_model: str | None = None,
        local: LocalServer | None = None,
        on_waiting: Callable[[EngineReading], None] = lambda _: None,
    ) -> None:
        """`on_waiting` gets a sign of life each second while a reply is held up behind a batch."""
        self._endpoint = endpoint
        self._engine = engine
        self._on_waiting = on_waiting
        self._local = local or LocalServer()
        self._connection = Connection(endpoint, served_model, self._local, self._report_long_batch)
        self._detect_at_s: float | None = None
        self._info: ServerInfo | None = None
        self.adapter: Adapter | None = None

    def read(self) -> EngineReading:
        try:
            return self._read()
        except NotReady as state:
            if state.status in ("sleeping", "loading") and self.adapter is not None and self.adapter.info:
                self._info = self.adapter.info
            return self._without_figures(state.status, str(state))
        except ReplyTimeout as error:
            return self._without_figures("stale", str(error))
        except TransportError as error:
            return self._without_figures("down", str(error))

    def _read(self) -> EngineReading:
        now_s = self._endpoint.clock()
        if self.adapter is None or (self._detect_at_s is not None and now_s >= self._detect_at_s):
            self._detect(now_s)
        assert self.adapter is not None
        self._local.refresh(now_s)
        reading = self.adapter.read()
        if reading.status != "no_metrics" or reading.replicas:
            self._detect_at_s = None
        elif self._detect_at_s is None:
            self._detect_at_s = now_s
        process = reading.process or self._local.process
        if reading.info is not None:
            launch = merged_launch(reading.info.launch, process.launch if process else None)
            self._info = replace(reading.info, launch=launch)
        return replace(reading, info=self._info, process=process)

    def _detect(self, now_s: float) -> None:
        found = detect(self._connection, self._engine)
        kind, title = adapter_of(found), found[1]
        # Detection takes several requests, and a server with a model list and nothing else will stay that way.
        self._detect_at_s = now_s + _DETECT_AGAIN_S * (8 if found == GENERIC else 1)
        self._local.forget()
        if type(self.adapter) is kind:  # it may hold counts that carry on after an outage
            self.adapter.info = None
        else:
            self.adapter = kind(self._connection, title)

    def _without_figures(self, status: Status, message: str) -> EngineReading:
        self._detect_at_s = None if status == "sleeping" else -math.inf
        return EngineReading(self._endpoint.clock(), status, message, self._info, process=self._local.process)

    def _report_long_batch(self) -> None:
        now_s = self._endpoint.clock()
        self._on_waiting(EngineReading(now_s, "ok", info=self._info, process=self._local.process, in_long_batch=True))
