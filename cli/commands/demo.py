"""`phasetop demo`: the ordinary dashboard and collectors, on a simulated server."""

import argparse

from phasetop.cli.commands import dashboard
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.simulated import simulated_session
from phasetop.demo.scenarios import DEFAULT_SCENARIO, SCENARIOS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenario", nargs="?", default=DEFAULT_SCENARIO, metavar="SCENARIO", help="one of those below")
    dashboard.add_arguments(parser)
    rows = "\n".join(f"  {name:20}{scenario.description}" for name, scenario in SCENARIOS.items())
    parser.epilog = f"scenarios:\n{rows}\n\n{parser.epilog}"


def run(args: argparse.Namespace, settings: Settings) -> int:
    name = args.scenario.lower().replace("_", "-")
    if name not in SCENARIOS:
        raise UsageError(f"There is no such scenario. Choose one of: {', '.join(SCENARIOS)}.")
    with simulated_session(settings, name) as session:
        return dashboard.show(session, args, settings)
