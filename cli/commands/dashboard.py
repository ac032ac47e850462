"""Bare `phasetop`: the dashboard, or `watch` where the output is no terminal."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from phasetop.cli.commands import watch
from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.limits import limit_watch
from phasetop.cli.wiring.recording import recording
from phasetop.cli.wiring.session import open_session
from phasetop.monitor.live.session import Session

if TYPE_CHECKING:
    from phasetop.monitor.recording.playback import Playback


def add_arguments(parser: argparse.ArgumentParser) -> None:
    watch.add_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    return show(open_session(args), args, settings)


def has_screen() -> bool:
    return sys.stdout.isatty() and sys.stdin is not None and sys.stdin.isatty() and os.environ.get("TERM") != "dumb"


def show(session: Session, args: argparse.Namespace, settings: Settings) -> int:
    if args.json or not has_screen():
        return watch.print_ticks(session, args, settings)
    from phasetop.cli.console.screen import appearance, run_app
    from phasetop.widgets.feeds import LiveFeed
    from phasetop.widgets.state import WANTS_DEMO

    failures: list[str] = []  # told once the screen is gone
    looks, limits = appearance(settings), limit_watch(args, say=failures.append)
    with recording(session, args) as recorder:
        wish = run_app(LiveFeed(session, settings.duration, limits, recorder), looks)
    for failure in dict.fromkeys(failures):
        tell(failure)
    if wish == WANTS_DEMO:
        from phasetop.cli.wiring.simulated import simulated_session

        args.record = args.keep = None  # it was meant for a real server
        with simulated_session(settings) as simulated:
            return show(simulated, args, settings)
    return 0


def show_replay(playback: "Playback", args: argparse.Namespace, settings: Settings) -> int:
    from phasetop.cli.console.screen import appearance, run_app
    from phasetop.widgets.feeds import ReplayFeed

    run_app(ReplayFeed(playback), appearance(settings))
    return 0
