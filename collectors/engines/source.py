"""One server, read again and again: finds its engine, and turns each kind of failure into a reading."""

import math
from collections.abc import Callable

from phasetop.collectors.discovery.command_line import merged_launch
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.discovery.table import BY_NAME, GENERIC, Kind
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady
from phasetop.collectors.engines.detect import Replaced, adapter_of, detect
from phasetop.collectors.readings.engine import Counters, EngineReading, ServerInfo, Status
from phasetop.collectors.readings.process import ServerProcess
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.http import Endpoint, ReplyTimeout, TransportError
from phasetop.collectors.transport.reply import CertificateRefused

_DETECT_AGAIN_S = 8.0  # while a server gives no figures, in case another has taken its port
_DETECT_UNKNOWN_AGAIN_S = 64.0  # it takes several requests, and a server with only a model list will stay that way
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 4.0, 60.0  # before a server that refused detection is asked again
_NO_COUNTERS = Counters()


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
        self._polls = 0
        self._last: EngineReading | None = None  # of the last poll, if that gave one
        self._kind: Kind | None = None
        self._detect_at_s: float | None = None
        self._refusal: tuple[Status, str] | None = None
        self._pause_s = self._paused_until_s = 0.0
        self._info: ServerInfo | None = None
        self.adapter: Adapter | None = None

    def read(self) -> EngineReading:
        try:
            return self._read_whichever_is_there()
        except NotReady as state:
            if state.status in ("sleeping", "loading") and self.adapter is not None and self.adapter.info:
                self._info = self._completed(self.adapter.info, self._process())
            return self._without_figures(state.status, str(state))
        except ReplyTimeout as error:
            return self._without_figures("stale", str(error))
        except CertificateRefused as error:
            return self._without_figures("unauthorized", str(error))
        except TransportError as error:
            return self._without_figures("down", str(error))

    def _read_whichever_is_there(self) -> EngineReading:
        """Figures that stop, while the port still answers, may mean that another server took it between two polls."""
        before, self._last = self._last, None
        try:
            reading = self._read()
            if before is None or _has_figures(reading) or not _has_figures(before):
                return reading
        except Replaced:
            self.adapter = self._kind = None
        except NotReady as state:
            if before is None or state.status != "no_metrics":
                raise
        self._detect_at_s = -math.inf
        return self._read()

    def _read(self) -> EngineReading:
        now_s = self._endpoint.clock()
        if self._local.has_ended():
            self._detect_at_s, self._refusal = -math.inf, None
        self._polls += 1
        self._local.refresh(now_s)
        if self.adapter is None or (self._detect_at_s is not None and now_s >= self._detect_at_s):
            self._detect(now_s)
        assert self.adapter is not None and self._kind is not None
        if self._kind.starts_runners:
            self._local.follow_children()
        reading = self._last = self.adapter.read_past_gateway()
        # A server that is known to have no figures has its adapter to tell when it is replaced.
        known_to_have_none = self._kind.engine == GENERIC.engine and self._kind is not GENERIC
        if _has_figures(reading) or known_to_have_none:
            self._detect_at_s = None
        elif self._detect_at_s is None:
            self._detect_at_s = now_s
        process = self._process(reading.process)
        if reading.info is not None:
            self._info = self._completed(reading.info, process)
        return replace(reading, info=self._info, process=process)

    def _detect(self, now_s: float) -> None:
        process = self._local.process
        kind = self._detect_unless_refused(now_s)
        if self._polls > 1:  # it answers, so its process is worth looking for again
            self._local.forget()
            self._local.refresh(now_s)
            if process is None and self._local.engine is not None:
                kind = self._detect_unless_refused(now_s)
        self._detect_at_s = now_s + (_DETECT_UNKNOWN_AGAIN_S if kind is GENERIC else _DETECT_AGAIN_S)
        if self.adapter is not None and kind is self._kind:  # it may hold counts that carry on after an outage
            self.adapter.info = None
        else:
            self._kind, self.adapter = kind, adapter_of(kind)(self._connection, kind.title)

    def _detect_unless_refused(self, now_s: float) -> Kind:
        """Each refused request is a line in someone's log, and a gateway may ban who sends many."""
        if self._refusal is not None and now_s < self._paused_until_s:
            raise NotReady(*self._refusal)
        asked_before, self._refusal = self._refusal is not None, None
        try:
            return detect(self._connection, self._engine)
        except NotReady as state:
            if state.status in ("unauthorized", "no_metrics"):
                self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S) if asked_before else _FIRST_PAUSE_S
                self._refusal, self._paused_until_s = (state.status, str(state)), now_s + self._pause_s
            raise

    def _process(self, runner: ServerProcess | None = None) -> ServerProcess | None:
        """Where a runner serves the model, its processes and settings count, under the server's port."""
        server = self._local.process
        if server is None:
            return runner
        if runner is not None:
            flags = tuple(dict.fromkeys((*runner.launch.flags, *server.launch.flags)))
            launch = replace(merged_launch(runner.launch, server.launch), flags=flags)
            server = replace(runner, launch=launch, port=server.port)
        return replace(server, runners=self._local.runners) if self._local.runners else server

    def _completed(self, info: ServerInfo, process: ServerProcess | None) -> ServerInfo:
        """An adapter may know the kind better than detection did."""
        kind = BY_NAME.get(info.flavour or "") or self._kind or GENERIC
        launch = merged_launch(info.launch, process.launch if process else None)
        return replace(info, launch=launch, flavour=kind.flavour, title=kind.title if info.flavour else info.title)

    def _without_figures(self, status: Status, message: str) -> EngineReading:
        self._detect_at_s = None if status == "sleeping" else -math.inf
        return EngineReading(self._endpoint.clock(), status, message, self._info, process=self._process())

    def _report_long_batch(self) -> None:
        now_s = self._endpoint.clock()
        self._on_waiting(EngineReading(now_s, "ok", info=self._info, process=self._process(), in_long_batch=True))


def _has_figures(reading: EngineReading) -> bool:
    """Another engine's metrics give an adapter replicas with nothing in them."""
    if not reading.replicas:
        return reading.status != "no_metrics"
    return any(each.running is not None or each.counters != _NO_COUNTERS for each in reading.replicas)
