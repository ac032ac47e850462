"""`phasetop replay`: a recording on the dashboard, or as `watch` would have printed it."""

import argparse
from pathlib import Path

from phasetop.cli.commands.dashboard import has_screen, show_replay
from phasetop.cli.commands.watch import TickPrinter
from phasetop.cli.console.output import output_is_lost, tell
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.limits import add_limit_arguments, limit_watch
from phasetop.cli.wiring.recording import add_span_arguments, open_series, recording_errors, time_in
from phasetop.monitor.recording.playback import Playback
from phasetop.monitor.recording.rerun import moments

_ONE_MINUTE_S = 60.0  # a recording that began at 03:00:20 is what someone means by 03:00


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_span_arguments(parser)
    parser.add_argument("--at", metavar="TIME", help="start there, such as 03:00 or '2026-12-26 03:00', local time")
    parser.add_argument("--json", action="store_true", help="print the JSON lines that `watch --json` would have")
    add_limit_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    with recording_errors():
        # Limits are judged over the whole recording in order, which a screen that seeks cannot do.
        if has_screen() and not args.json and not args.fail_if:
            return show_replay(_playback(args), args, settings)
        args.since = args.at or args.since
        limits, series = limit_watch(args), open_series(args)
        printer = TickPrinter(limits, args.json)
        for moment in moments(series):
            printer.print(moment.snapshots, moment.unix_time_s)
            if output_is_lost() and not limits.limits:
                break
    if series.notice:
        tell(series.notice)
    if series.is_damaged:
        limits.note_lost_part()
    return printer.conclude()


def _playback(args: argparse.Namespace) -> Playback:
    at_s = time_in(Path(args.file).expanduser(), args.at, "--at") if args.at else None
    series = open_series(args, at_s)
    playback = Playback(series)
    if at_s is not None:
        if not series.start_s - _ONE_MINUTE_S <= series.time_at(at_s) <= series.end_s:
            raise UsageError(f"{series.label} holds nothing from that time.")
        playback.seek(series.time_at(at_s))
    return playback
