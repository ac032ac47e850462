"""Bare `phasetop`: the dashboard, or `watch` where the output is no terminal."""

import argparse

from phasetop.cli import watch
from phasetop.cli.settings import Settings
from phasetop.cli.wiring import open_session
from phasetop.monitor.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON lines, as `watch --json` does")


def run(args: argparse.Namespace, settings: Settings) -> int:
    return show(open_session(args), args, settings)


def show(session: Session, args: argparse.Namespace, settings: Settings) -> int:
    return watch.print_ticks(session, args, settings)
