"""`phasetop run`: watches while a command runs, then prints the report."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from phasetop.cli.commands.report import add_format_arguments, check_output, deliver
from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.limits import add_limit_arguments, add_terms_arguments, conclude, limit_watch, terms_of
from phasetop.cli.wiring.proxy import client_environment, let_requests_finish
from phasetop.cli.wiring.recording import add_record_arguments, recording
from phasetop.cli.wiring.session import open_session
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus.endpoint import ScrapedEndpoint
from phasetop.monitor.live.session import Session, unix_time_of
from phasetop.monitor.pipeline import Marker
from phasetop.monitor.report.summary import RunReport

_USAGE = 2
_MARKS = "PHASETOP_MARKS"
_LONGEST_MARK = 40
_NOT_FOUND, _NOT_RUNNABLE, _SIGNALLED = 127, 126, 128  # as a shell has them
_LONGEST_START_S = 6.0
_SCRAPE_MARGIN = 1.2
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# A terminal sends these to the command as well, and a second Ctrl-C makes many programs skip their clean-up.
_FROM_KEYS = {getattr(signal, name) for name in ("SIGINT", "SIGQUIT") if hasattr(signal, name)}
_CAN_TELL_SENDER = hasattr(signal, "sigtimedwait")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "phasetop run [URL ...] [options] -- COMMAND ..."
    add_format_arguments(parser)
    add_record_arguments(parser)
    add_terms_arguments(parser)
    add_limit_arguments(parser)
    parser.epilog = f'The command can mark a step: echo NAME >> "${_MARKS}"\n\n{parser.epilog}'


def run(args: argparse.Namespace, settings: Settings) -> int:
    command = args.after_dashes
    if not command:
        raise UsageError("Give the command after two dashes, as in `phasetop run 8000 -- ./load-test.sh`.")
    if stray := next((url for url in args.urls if url.lower().endswith((".html", ".json", ".md"))), None):
        raise UsageError(f"{plain_text(stray)} is a file's name, not a server. Put --output before it.")
    check_output(args, args.record)
    report = RunReport(terms_of(args), limit_watch(args))
    if shutil.which(command[0]) is None:
        exists = os.sep in command[0] and os.path.lexists(command[0])
        tell(f"{plain_text(command[0])} {'is not executable' if exists else 'was not found'}. Check the command.")
        return _NOT_RUNNABLE if exists else _NOT_FOUND
    with contextlib.ExitStack() as at_exit:
        # Threads inherit the mask, which leaves the keys' signals to this one.
        with _keys_held():
            session = open_session(args)
            session.want_requests(True)
            at_exit.enter_context(recording(session, args, on_problem=tell))
            marks = Path(at_exit.enter_context(tempfile.TemporaryDirectory(prefix="phasetop-"))) / "marks"
            marks.touch()
            watcher = _Watcher(
                session, report, at_exit.enter_context(marks.open(encoding="utf-8-sig", errors="replace"))
            )
            watching = at_exit.enter_context(ThreadPoolExecutor(1)).submit(watcher.watch)
            at_exit.callback(session.stop)
        watcher.has_baseline.wait(_LONGEST_START_S)
        status = _run_command(command, os.environ | client_environment(session) | {_MARKS: str(marks)})
        let_requests_finish(session)
        # Through Prometheus, the end of the work shows only in the next scrape.
        scraped = [each.setup.interval_s for each in session.targets if isinstance(each.endpoint, ScrapedEndpoint)]
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(max(scraped, default=0.0) * _SCRAPE_MARGIN)
        session.finish()
        watching.result()
    report.finish(session.why_empty())
    report_status = _hand_over(report, args, session.why_empty())
    limits_status = conclude(report.limits)
    return status or limits_status or report_status


def _hand_over(report: RunReport, args: argparse.Namespace, why_empty: str) -> int:
    """It raises nothing, because a report that cannot be delivered must not hide a failed test."""
    try:
        if report.targets:
            deliver(report, args)
        else:
            tell(f"There is nothing to report. {why_empty}")
    except UsageError as error:
        tell(str(error))
        return _USAGE
    return 0


class _Watcher:
    def __init__(self, session: Session, report: RunReport, marks: TextIO) -> None:
        self.has_baseline = threading.Event()  # work done before the first reading would be in no total
        self._session, self._report, self._marks = session, report, marks

    def watch(self) -> None:
        for snapshots in self._session.ticks():
            self._report.add(snapshots, unix_time_of(snapshots))
            names = [name for line in self._marks.readlines(1 << 16) if (name := plain_text(line, _LONGEST_MARK))]
            if names and snapshots:
                self._session.post(None, Marker(snapshots[0].time_s, names[-1]))
            if not self.has_baseline.is_set() and not any(snapshot.connecting for snapshot in snapshots):
                for snapshot in snapshots:
                    if not snapshot.replicas and snapshot.message:
                        tell(f"{snapshot.message} The command runs all the same.")
                self.has_baseline.set()


@contextlib.contextmanager
def _keys_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_KEYS) if _CAN_TELL_SENDER else set()
    try:
        yield
    finally:
        if _CAN_TELL_SENDER:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _run_command(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """It shares our streams and our process group, so it behaves as it would without us."""
    arrived: list[int] = []
    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, lambda which, _: arrived.append(which)) for number in heeded}
    try:
        # Windows finds a .bat or .cmd file only by its full name.
        program = shutil.which(command[0]) or command[0]
        words = [program, *command[1:]] if sys.platform == "win32" else command
        process = subprocess.Popen(words, close_fds=False, env=environment)
        with _keys_held():
            while process.poll() is None:
                _pass_on_signals(process, arrived)
        return process.returncode if process.returncode >= 0 else _SIGNALLED - process.returncode
    except OSError as error:
        tell(f"{plain_text(command[0])} cannot be started: {error.strerror}.")
        return _NOT_RUNNABLE
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _pass_on_signals(process: "subprocess.Popen[bytes]", arrived: list[int]) -> None:
    if _CAN_TELL_SENDER:
        sent = signal.sigtimedwait(_FROM_KEYS, 0.1)
        if sent and sent.si_code <= 0:  # by a process, and not by the terminal
            arrived.append(sent.si_signo)
    else:
        time.sleep(0.1)
    while arrived:
        number = arrived.pop(0)
        if _CAN_TELL_SENDER or number not in _FROM_KEYS or not os.isatty(0):
            process.send_signal(number)
