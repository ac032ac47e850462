"""A session that watches the simulated server, through the ordinary collectors."""

import contextlib
from collections.abc import Iterator

from phasetop.cli.options.settings import Settings
from phasetop.collectors.hardware.sources import HardwareSource
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint
from phasetop.demo.request_source import SimulatedRequests
from phasetop.demo.scenarios import DEFAULT_SCENARIO, SCENARIOS
from phasetop.demo.server import DemoServer
from phasetop.monitor.hardware.history import Placement
from phasetop.monitor.live.server_poller import Target
from phasetop.monitor.live.session import Session
from phasetop.monitor.pipeline import TargetSetup


@contextlib.contextmanager
def simulated_session(settings: Settings, scenario: str = DEFAULT_SCENARIO) -> Iterator[Session]:
    with DemoServer(SCENARIOS[scenario]) as server:
        target = simulated_target(Endpoint(parse_address(server.url)), server.launch, settings)
        gpu: HardwareSource = server.gpu
        session = Session([target], settings.interval, lambda _: [gpu])
        session.add_request_source(0, SimulatedRequests(server.present, session.request_ids(0)))
        yield session


def simulated_target(endpoint: Endpoint, launch: Launch, settings: Settings) -> Target:
    address = endpoint.address
    setup = TargetSetup(address.url, address.label, settings.window, settings.interval, Placement(local=True), True)
    return Target(
        setup,
        endpoint,
        hints=ModelHints(given="Llama-3.1-8B", quantisation="bf16", quantisation_is_users=True),
        launch=launch,
    )
