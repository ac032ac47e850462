"""The flags that several commands share: --record and --fail-if."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import UsageError
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.limits.parse import LimitError, parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.live.session import Session
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.recorder import Recorder


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", metavar="FILE", help="save the readings, for replay, report and compare")
    parser.add_argument("--overwrite", action="store_true", help="let --record replace a file that exists")


@contextlib.contextmanager
def recording(
    session: Session, args: argparse.Namespace, on_problem: Callable[[str], None] | None = None
) -> Iterator[Recorder | None]:
    """Enter it before the session's first tick. Without `on_problem`, a problem is told when the block ends."""
    if getattr(args, "record", None) is None:
        yield None
        return
    path = Path(args.record).expanduser()
    try:
        recorder = Recorder(path, args.overwrite, on_problem)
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


def add_limit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-if",
        action="append",
        default=[],
        metavar="LIMIT",
        help="such as 'ttft_p95 > 2s for 30s'; may be repeated, and adds to the config's limits",
    )


def limit_watch(args: argparse.Namespace) -> LimitWatch:
    texts = dict.fromkeys((*args.loaded_config.limits, *getattr(args, "fail_if", ())))
    try:
        return LimitWatch([parse_limit(text) for text in texts])
    except LimitError as error:
        raise UsageError(str(error)) from error


def conclude(limits: LimitWatch) -> int:
    """Says how the limits fared, and gives the exit status."""
    for line in limits.outcome():
        tell(line)
    return 1 if limits.broken else 0
