"""From the command line's servers and settings to a running session."""

import argparse
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.monitor.analysis.hardware import Placement
from phasetop.monitor.analysis.snapshot import Snapshot
from phasetop.monitor.analysis.target import TargetSetup
from phasetop.monitor.server_feed import Target
from phasetop.monitor.session import Session

NONE_FOUND = "No LLM server is running on this machine. Name one, as in `phasetop host:8000`, or try `phasetop demo`."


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


def open_session(args: argparse.Namespace, only_one: bool = False) -> Session:
    config: Config = args.loaded_config
    settings = config.settings
    targets = named_targets(args.urls, config)
    find = None if targets else _finder(settings)
    targets = find() if find else targets
    if only_one and not targets:
        raise NoServer(NONE_FOUND)
    if only_one and len(targets) > 1:
        raise UsageError(f"There are several servers. Name one of: {', '.join(each.setup.name for each in targets)}.")
    hardware = functools.partial(local_sources, gpu_counters=not settings.no_gpu_counters)
    return Session(targets, settings.interval, hardware, None if only_one else find)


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
