"""The flags for writing recordings, and for choosing a part of one to read."""

import argparse
import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import UsageError, checked
from phasetop.cli.options.times import length_s, unix_time_s
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.live.session import Session
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.recorder import Recorder
from phasetop.monitor.recording.series import Series, end_of

_AROUND_S = 6 * 3600.0


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", metavar="FILE|FOLDER", help="save the readings; a folder gets a file for each hour")
    parser.add_argument(
        "--keep", metavar="TIME", help="remove the folder's recordings when they are this old, as in 7d"
    )
    parser.add_argument("--overwrite", action="store_true", help="let --record replace a file that exists")


@contextlib.contextmanager
def recording(
    session: Session, args: argparse.Namespace, on_problem: Callable[[str], None] | None = None
) -> Iterator[Recorder | None]:
    """Enter it before the session's first tick. Without `on_problem`, a problem is told when the block ends."""
    if getattr(args, "record", None) is None:
        if getattr(args, "keep", None):
            raise UsageError("--keep is for --record FOLDER. Add that, or leave it out.")
        yield None
        return
    path = Path(args.record).expanduser()
    if not path.is_dir() and (args.keep or args.record.endswith(("/", os.sep))):
        raise UsageError(f"{plain_text(path)} is no folder. Make it first, or give a file without --keep.")
    keep_s = checked(length_s, args.keep, "--keep") if args.keep else None
    try:
        recorder = Recorder(path, args.overwrite, on_problem, keep_s=keep_s)
    except RecordingError as error:
        if path.is_file() and not args.overwrite:
            raise UsageError(f"{plain_text(path)} exists. Choose another name, or add --overwrite.") from error
        raise UsageError(str(error)) from error
    session.listeners.append(recorder)
    try:
        yield recorder
    finally:
        recorder.close()
        if recorder.problem and on_problem is None:
            tell(recorder.problem)


@contextlib.contextmanager
def recording_errors() -> Iterator[None]:
    """A file that cannot be read as a recording is the user's to correct."""
    try:
        yield
    except RecordingError as error:
        raise UsageError(str(error)) from error


def add_span_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE|FOLDER", help="written by --record")
    parser.add_argument("--from", dest="since", metavar="TIME", help="such as 02:00 or '2026-12-26 02:00', local time")
    parser.add_argument("--to", dest="until", metavar="TIME", help="likewise")


def time_in(path: Path, text: str, flag: str, after_s: float | None = None) -> float:
    """A time of day is the last such in the recording, or the first after `after_s`."""
    near_s = end_of(path) if after_s is None else after_s
    return checked(lambda given: unix_time_s(given, near_s, after_s is not None), text, flag)


def open_series(args: argparse.Namespace, around_s: float | None = None) -> Series:
    """Without --from and --to, only the hours `around_s` are opened, if that is given."""
    path = Path(args.file).expanduser()
    since_s = time_in(path, args.since, "--from") if args.since else None
    until_s = time_in(path, args.until, "--to", since_s) if args.until else None
    if around_s is not None and path.is_dir() and not (args.since or args.until):
        since_s, until_s = around_s - _AROUND_S, around_s + _AROUND_S
    return Series(path, -math.inf if since_s is None else since_s, math.inf if until_s is None else until_s)
