"""`phasetop replay`: a recording on the dashboard, or as `watch` would have printed it."""

import argparse
from pathlib import Path

from phasetop.cli.commands.dashboard import has_screen, show_replay
from phasetop.cli.commands.watch import TickPrinter
from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.recording import add_limit_arguments, conclude, limit_watch, recording_errors
from phasetop.monitor.recording.playback import Playback
from phasetop.monitor.recording.reader import Recording
from phasetop.monitor.recording.rerun import moments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="written by --record")
    parser.add_argument("--json", action="store_true", help="print the JSON lines that `watch --json` would have")
    add_limit_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    path = Path(args.file).expanduser()
    with recording_errors():
        # Limits are judged over the whole recording in order, which a screen that seeks cannot do.
        if has_screen() and not args.json and not args.fail_if:
            return show_replay(Playback(path), args, settings)
        limits = limit_watch(args)
        printer, recording = TickPrinter(limits, args.json), Recording(path)
        for moment in moments(recording):
            printer.print(moment.snapshots, moment.unix_time_s)
    if recording.notice:
        tell(recording.notice)
    return conclude(limits)
