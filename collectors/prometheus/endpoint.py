"""An engine's stored scrapes, served to its ordinary adapter as if the engine had answered."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from phasetop.collectors.prometheus.api import Labels, Series, selector
from phasetop.collectors.prometheus.fleet import ENGINE_METRIC, LastScrape, PrometheusFleet, ScrapedEngine
from phasetop.collectors.transport.address import Address
from phasetop.collectors.transport.http import TIMEOUT_S, Endpoint, Reply, TransportError

_UNPREFIXED = "process_start_time_seconds|http_requests_total"  # vLLM's restarts, and the outcomes of its requests
_WANTED = (f'__name__=~"{ENGINE_METRIC}.*|{_UNPREFIXED}"', '__name__!~".*_created"')
_CLASH = "exported_"  # Prometheus puts it before a label that the target's own labels also have


class ScrapedEndpoint(Endpoint):
    """It never contacts the engine. Prometheus has only the metrics, so every other route is absent."""

    def __init__(self, fleet: PrometheusFleet, engine: ScrapedEngine, may_leave: bool = True) -> None:
        """Once Prometheus no longer scrapes it, it has left the fleet if it `may_leave`, and else it is down."""
        super().__init__(Address(f"http://{engine.place}", engine.place, 0))
        self._may_leave = may_leave
        self.clock = fleet.api.endpoint.clock
        self._fleet, self._engine = fleet, engine
        self._scrape: LastScrape | None = None
        self._text, self._problem = "", "It has not been read yet."

    def advance(self) -> bool:
        """Move on to the latest scrape. False if that is the one that was read last time."""
        try:
            scrape = self._fleet.last_scrape(self._engine)
            if scrape is None and self._may_leave:
                return self._leave()
            scrape = self._successful(scrape)
            if self._scrape is not None and scrape.unix_time_s == self._scrape.unix_time_s:
                return False
            rows = self._fleet.api.query(selector(self._engine.labels, *_WANTED), scrape.unix_time_s)
            self._scrape, self._text = scrape, "".join(_line(row, self._engine.labels) for row in rows)
        except TransportError as error:
            self._scrape, self._problem = None, str(error)
        return True

    def get(self, path: str, timeout_s: float = TIMEOUT_S) -> Reply:
        if self._scrape is None:
            raise TransportError(self._problem)
        status, text = (200, self._text) if path.endswith("/metrics") else (404, "")
        return Reply(status, text, self._scrape.time_s, self._scrape.time_s)

    def get_patiently(self, paths: Sequence[str], still_alive: Callable[[], bool]) -> list[Reply]:
        return [self.get(path) for path in paths]

    def another(self, address: Address | None = None) -> Endpoint:
        return self

    def _connected(self) -> NoReturn:
        raise TransportError(f"{self._engine.name} is read through Prometheus. To send it requests, give its own URL.")

    def _leave(self) -> bool:
        if not self.has_left:
            self.has_left = True
            self._fleet.forget(self._engine)
        return False

    def _successful(self, scrape: LastScrape | None) -> LastScrape:
        name = self._engine.name
        if scrape is None:
            raise TransportError(f"Prometheus no longer scrapes {name}.")
        if not scrape.succeeded:
            raise TransportError(f"Prometheus could not scrape {name}. Its Targets page says why.")
        return scrape


def _line(series: Series, of_target: Labels) -> str:
    labels = {
        name.removeprefix(_CLASH) if name.removeprefix(_CLASH) in of_target else name: value
        for name, value in series.labels.items()
        if name != "__name__" and name not in of_target
    }
    pairs = ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items())
    return f"{series.labels.get('__name__', '')}{{{pairs}}} {series.samples[0][1]}\n"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
