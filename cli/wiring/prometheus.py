"""`--prometheus`: the engines that a Prometheus scrapes, as targets."""

import dataclasses

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.targets import access_of, make_target
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus.api import QueryApi
from phasetop.collectors.prometheus.endpoint import ScrapedEndpoint
from phasetop.collectors.prometheus.fleet import MAX_ENGINES, PrometheusFleet, ScrapedEngine
from phasetop.collectors.prometheus.names import own_names
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.address import AddressError, parse_address
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.live.server_poller import Target

# Prometheus marks a removed target 2.1 scrapes after its last. It must not read as stale before phasetop sees that.
_MARKING_S = 1.0


class PrometheusFinder:
    def __init__(self, url: str, settings: Settings, wanted: list[str], fixed: bool = False) -> None:
        """`wanted` picks among the engines. In a `fixed` fleet, one that is no longer scraped stays, and is down."""
        try:
            endpoint = Endpoint(parse_address(url), settings.prometheus_key, access_of(settings))
        except AddressError as error:
            raise UsageError(f"--prometheus: {error}") from error
        self._settings, self._wanted, self._fixed = settings, set(wanted), fixed
        self._fleet = PrometheusFleet(QueryApi(endpoint), min(settings.interval / 2, 0.2), self._wanted)
        make_target(endpoint.address, "", settings)  # a bad setting is refused now, not when a server turns up

    def newly_found(self) -> list[Target]:
        was_over = self._fleet.left_out > 0
        found = self._fleet.newly_found()
        if not was_over and (notice := self.notice()):
            tell(notice)
        return [self._target_of(engine) for engine in found]

    def why_empty(self) -> str:
        return plain_text(self._fleet.problem or "Prometheus's engines have not been read yet.")

    def notice(self) -> str | None:
        count = self._fleet.left_out
        if not count:
            return None
        return f"Not watching {count:,} of Prometheus's servers: the limit is {MAX_ENGINES:,}. Name a job or namespace."

    def _target_of(self, engine: ScrapedEngine) -> Target:
        # A server that the user named is missed when it goes, unlike one of a job that was scaled down.
        is_named = not self._wanted.isdisjoint(own_names(engine.labels))
        endpoint = ScrapedEndpoint(self._fleet, engine, may_leave=not (self._fixed or is_named))
        poll_s = self._settings.interval
        interval_s = max(engine.interval_s, poll_s)
        window_s = max(self._settings.window, interval_s)
        settings = dataclasses.replace(self._settings, interval=interval_s, window=window_s, cert=None, cert_key=None)
        target = make_target(endpoint.address, engine.name, settings)
        setup = replace(target.setup, lag_s=poll_s + _MARKING_S)
        return replace(target, setup=setup, endpoint=endpoint, engine=engine.engine, local=LocalServer())
