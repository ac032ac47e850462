"""`--prometheus`: the engines that a Prometheus scrapes, as targets."""

from dataclasses import replace

from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.targets import access_of, make_target
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus.api import QueryApi
from phasetop.collectors.prometheus.endpoint import ScrapedEndpoint
from phasetop.collectors.prometheus.fleet import PrometheusFleet, ScrapedEngine
from phasetop.collectors.transport.address import AddressError, parse_address
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.live.server_poller import Target


class PrometheusFinder:
    def __init__(self, url: str, settings: Settings, wanted: list[str]) -> None:
        """`wanted` has instances and jobs. With none, every engine is."""
        try:
            endpoint = Endpoint(parse_address(url), settings.prometheus_key, access_of(settings))
        except AddressError as error:
            raise UsageError(f"--prometheus: {error}") from error
        self._fleet = PrometheusFleet(QueryApi(endpoint), fresh_for_s=min(settings.interval / 2, 0.2))
        self._settings, self._wanted = settings, set(wanted)
        make_target(endpoint.address, "", settings)  # a bad setting is refused now, not when a server turns up

    def newly_found(self) -> list[Target]:
        return [self._target_of(engine) for engine in self._fleet.newly_found() if self._is_wanted(engine)]

    def why_empty(self) -> str:
        wanted = plain_text(", ".join(sorted(self._wanted)))
        return self._fleet.problem or f"Prometheus scrapes no engine whose instance or job is {wanted}."

    def _is_wanted(self, engine: ScrapedEngine) -> bool:
        names = (engine.name, engine.labels.get("job"), engine.labels.get("instance"))
        return not self._wanted or not self._wanted.isdisjoint(names)

    def _target_of(self, engine: ScrapedEngine) -> Target:
        endpoint, settings = ScrapedEndpoint(self._fleet, engine), self._settings
        interval_s = max(engine.interval_s, settings.interval)
        settings = replace(settings, interval=interval_s, window=max(settings.window, interval_s))
        target = make_target(endpoint.address, engine.name, settings)
        return replace(target, endpoint=endpoint, engine=engine.engine, local=LocalServer())
