"""The servers to watch: those that the user names, and those found on this machine."""

import os
from collections.abc import Callable

from phasetop.cli.options.config import Config
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.discovery.servers import Discovery
from phasetop.collectors.hardware.sources import HardwareSource
from phasetop.collectors.hardware.table import UnknownDevice, find_device
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.access import Access, AccessError, tls_context
from phasetop.collectors.transport.address import Address, AddressError, parse_address
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.hardware.history import Placement
from phasetop.monitor.live.server_poller import Target
from phasetop.monitor.pipeline import TargetSetup


def access_of(settings: Settings) -> Access:
    """A certificate that cannot be used is refused now, and not blamed on the server later."""
    access = Access(
        settings.ca_file,
        settings.cert,
        settings.cert_key,
        settings.header,
        settings.metrics_path,
        not settings.no_scrape,
    )
    if access.cert or access.cert_key:
        try:
            tls_context(access)
        except AccessError as error:
            raise UsageError(str(error)) from error
    return access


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
        remote_hardware = _dcgm(settings.dcgm, settings.ca_file) if settings.dcgm else None
    except (UnknownDevice, AddressError) as error:
        raise UsageError(str(error)) from error
    return Target(
        TargetSetup(address.url, name, settings.window, settings.interval, placement),
        Endpoint(address, settings.api_key, access_of(settings)),
        engine=settings.engine,
        served_model=settings.served_model,
        hints=hints,
        launch=Launch(tensor_parallel=settings.tensor_parallel),
        local=LocalServer(address),
        remote_hardware=remote_hardware,
    )


def _dcgm(url: str, ca_file: str | None) -> HardwareSource:
    from phasetop.collectors.hardware.dcgm import DcgmSource  # seldom wanted, and each import delays the first frame

    return DcgmSource(Endpoint(parse_address(url), access=Access(ca_file)))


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


def local_finder(settings: Settings) -> Callable[[], list[Target]]:
    discovery = Discovery(os.environ)
    seen: set[Address] = set()

    def newly_found() -> list[Target]:
        addresses = [address for address in discovery.servers() if address not in seen]
        seen.update(addresses)
        return [make_target(address, address.label, settings) for address in addresses]

    make_target(parse_address("1"), "", settings)  # a bad setting is refused now, not when a server turns up
    return newly_found
