"""`phasetop watch`: one line for each tick. It never imports Textual."""

import argparse
import time

from phasetop.cli.output import print_json
from phasetop.cli.settings import Settings
from phasetop.cli.wiring import NONE_FOUND, open_session
from phasetop.monitor.analysis.headline import HEADLINE
from phasetop.monitor.analysis.snapshot import Snapshot
from phasetop.monitor.session import Session
from phasetop.monitor.text.lines import Lines
from phasetop.monitor.text.snapshot_json import snapshot_json

_NO_SERVER = Snapshot(0.0, "", "", "down", NONE_FOUND, missing=dict.fromkeys(HEADLINE, NONE_FOUND))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each target and tick")


def run(args: argparse.Namespace, settings: Settings) -> int:
    return print_ticks(open_session(args), args, settings)


def print_ticks(session: Session, args: argparse.Namespace, settings: Settings) -> int:
    lines = Lines()
    try:
        for found in session.ticks(settings.duration):
            snapshots = found or (_NO_SERVER,)
            if getattr(args, "json", False):
                for snapshot in snapshots:
                    print_json(snapshot_json(snapshot, time.time()))
            else:
                print("\n".join(lines.of(snapshots, time.strftime("%H:%M:%S"))), flush=True)
    except KeyboardInterrupt:
        pass  # the usual way to end it
    finally:
        session.stop()
    return 0
