"""From the command line's servers and settings to a running session."""

import argparse
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from phasetop.cli.config import Config
from phasetop.cli.recording import recording
from phasetop.cli.settings import NoServer, Settings, UsageError
from phasetop.collectors.address import Address, AddressError, parse_address
from phasetop.collectors.discovery import Discovery
from phasetop.collectors.hardware.dcgm import DcgmSource
from phasetop.collectors.hardware.sources import local_sources
from phasetop.collectors.hardware.table import UnknownDevice, find_device
from phasetop.collectors.http import Endpoint
from phasetop.collectors.local_server import LocalServer
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus_api import QueryApi
from phasetop.collectors.prometheus_endpoint import ScrapedEndpoint
from phasetop.collectors.prometheus_fleet import PrometheusFleet, ScrapedEngine
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.monitor.analysis.hardware import Placement
from phasetop.monitor.analysis.snapshot import Snapshot
from phasetop.monitor.analysis.target import TargetSetup
from phasetop.monitor.server_feed import Target
from phasetop.monitor.session import NONE_FOUND, Session


def make_target(address: Address, name: str, settings: Settings) -> Target:
    hints = ModelHints(
        given=settings.model,
        quantisation=settings.quant,
        quantisation_is_users=settings.quant is not None,
        key_type=settings.kv_type,
        value_type=settings.kv_type,
        kv_type_is_users=settings.kv_type is not None,
    )
    try:
        placement = Placement(
            local=settings.local,
            gpus=settings.gpu,
            device=find_device(settings.device) if settings.device else None,
            bandwidth_bytes_per_s=settings.bandwidth * 1e9 if settings.bandwidth else None,
        )
        exporter = Endpoint(parse_address(settings.dcgm), ca_file=settings.ca_file) if settings.dcgm else None
    except (UnknownDevice, AddressError) as error:
        raise UsageError(str(error)) from error
    return Target(
        TargetSetup(address.url, name, settings.window, settings.interval, placement),
        Endpoint(address, settings.api_key, settings.ca_file),
        engine=settings.engine,
        served_model=settings.served_model,
        hints=hints,
        launch=Launch(tensor_parallel=settings.tensor_parallel),
        local=LocalServer(address),
        remote_hardware=DcgmSource(exporter) if exporter else None,
    )


def named_targets(names: list[str], config: Config) -> list[Target]:
    """Each name is one from the config, or a URL. With none, all of the config's."""
    targets: dict[str, Target] = {}
    for name in names or list(config.targets):
        known = config.targets.get(name)
        try:
            address = parse_address(known.url if known else name)
        except AddressError as error:
            raise UsageError(str(error)) from error
        label = name if known and name != known.url else address.label
        targets.setdefault(label, make_target(address, label, known.settings if known else config.settings))
    return list(targets.values())


def _finder(settings: Settings) -> Callable[[], list[Target]]:
    discovery = Discovery(os.environ)
    seen: set[Address] = set()

    def newly_found() -> list[Target]:
        addresses = [address for address in discovery.servers() if address not in seen]
        seen.update(addresses)
        return [make_target(address, address.label, settings) for address in addresses]

    make_target(parse_address("1"), "", settings)  # a bad setting is refused now, not when a server turns up
    return newly_found


class _PrometheusFinder:
    def __init__(self, url: str, settings: Settings, wanted: list[str]) -> None:
        """`wanted` has instances and jobs. With none, every engine is."""
        try:
            endpoint = Endpoint(parse_address(url), settings.prometheus_key, settings.ca_file)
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


def open_session(args: argparse.Namespace, only_one: bool = False) -> Session:
    config: Config = args.loaded_config
    settings = config.settings
    # With the flag, names pick among Prometheus's engines. A Prometheus in the config gives way to named servers.
    flagged = getattr(args, "setting_prometheus", None) is not None
    targets = [] if flagged else named_targets(args.urls, config)
    find: Callable[[], list[Target]] | None = None
    why_empty: Callable[[], str] = functools.partial(str, NONE_FOUND)
    if settings.prometheus is not None and (flagged or not (args.urls or only_one)):
        finder = _PrometheusFinder(settings.prometheus, settings, args.urls)
        find, why_empty = finder.newly_found, finder.why_empty
    elif not targets:
        find = _finder(settings)
    targets += find() if find else []
    if only_one and not targets:
        raise NoServer(why_empty())
    if only_one and len(targets) > 1:
        raise UsageError(f"There are several servers. Name one of: {', '.join(each.setup.name for each in targets)}.")
    hardware = functools.partial(local_sources, gpu_counters=not settings.no_gpu_counters)
    return Session(targets, settings.interval, hardware, None if only_one else find, why_empty)


@dataclass(frozen=True, slots=True)
class Attached:
    session: Session

    @property
    def endpoint(self) -> Endpoint:
        return self.session.targets[0].endpoint

    def look(self) -> Snapshot:
        return self.session.snapshots[0]


@contextlib.contextmanager
def attach(args: argparse.Namespace, settings: Settings) -> Iterator[Attached]:
    """One server, watched in the background from the moment that it has answered. It obeys --record."""
    session = open_session(args, only_one=True)
    with recording(session, args), contextlib.ExitStack() as at_exit:
        at_exit.callback(session.stop)
        ticks = session.ticks()
        first = next(snapshot for (snapshot,) in ticks if not snapshot.connecting)
        if first.info is None or first.status in ("down", "stale", "unauthorized"):
            raise NoServer(first.message)
        threading.Thread(target=all, args=(ticks,), daemon=True).start()
        yield Attached(session)
