"""`phasetop demo`: the ordinary dashboard and collectors, on a simulated server."""

import argparse

from phasetop.cli import dashboard
from phasetop.cli.settings import Settings, UsageError
from phasetop.collectors.address import parse_address
from phasetop.collectors.hardware.sources import HardwareSource
from phasetop.collectors.http import Endpoint
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.demo.scenarios import DEFAULT_SCENARIO, SCENARIOS
from phasetop.demo.server import DemoServer
from phasetop.monitor.analysis.hardware import Placement
from phasetop.monitor.analysis.target import TargetSetup
from phasetop.monitor.server_feed import Target
from phasetop.monitor.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenario", nargs="?", default=DEFAULT_SCENARIO, metavar="SCENARIO", help="one of those below")
    dashboard.add_arguments(parser)
    rows = "\n".join(f"  {name:20}{scenario.description}" for name, scenario in SCENARIOS.items())
    parser.epilog = f"scenarios:\n{rows}\n\n{parser.epilog}"


def run(args: argparse.Namespace, settings: Settings) -> int:
    name = getattr(args, "scenario", DEFAULT_SCENARIO).lower().replace("_", "-")
    if name not in SCENARIOS:
        raise UsageError(f"There is no such scenario. Choose one of: {', '.join(SCENARIOS)}.")
    with DemoServer(SCENARIOS[name]) as server:
        target = simulated_target(Endpoint(parse_address(server.url)), server.launch, settings)
        gpu: HardwareSource = server.gpu
        return dashboard.show(Session([target], settings.interval, lambda _: [gpu]), args, settings)


def simulated_target(endpoint: Endpoint, launch: Launch, settings: Settings) -> Target:
    address = endpoint.address
    setup = TargetSetup(address.url, address.label, settings.window, settings.interval, Placement(local=True), True)
    return Target(
        setup,
        endpoint,
        hints=ModelHints(given="Llama-3.1-8B", quantisation="bf16", quantisation_is_users=True),
        launch=launch,
    )
