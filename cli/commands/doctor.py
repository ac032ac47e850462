"""`phasetop doctor`: watches one server for a while, then says what is slow and what to change."""

import argparse
import contextlib
import shutil
import time
from collections.abc import Iterator
from importlib.metadata import version

from phasetop.cli.commands.doctor_load import OwnLoad
from phasetop.cli.console.output import print_json, tell
from phasetop.cli.console.progress import ProgressBar
from phasetop.cli.options.settings import NoServer, Settings, UsageError
from phasetop.cli.wiring.proxy import announce_proxy, let_requests_finish
from phasetop.cli.wiring.recording import add_record_arguments, recording
from phasetop.cli.wiring.session import open_session
from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.summary import DiagnosisSummary
from phasetop.monitor.live.session import Session
from phasetop.monitor.output.doctor import Report, plain_report, report_json
from phasetop.monitor.output.doctor_markdown import markdown_report
from phasetop.monitor.snapshot.server import Snapshot

DEFAULT_DURATION_S = 15.0
LONGEST_S = 135.0  # while something is suspect: long enough for a hang behind what may be a prompt
_LEAST_TICKS = 4  # so that a finding can be confirmed, however short the visit
_SHORTEST_INTERVAL_S = 0.5
_INTERRUPTED = 130
_NARROWEST, _WIDEST = 40, 110
_IDLE_NOTE = "Run it again while the server is in use, or add {} to let phasetop supply the load."
_BLIND_NOTE = "Add --probe to have it timed."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"It watches for {DEFAULT_DURATION_S:g} s, and up to {LONGEST_S:g} s while something is suspect. --duration "
        "fixes the time.\nExit status: 0 no warning; 1 a warning, a failed probe, or a server that went down; "
        f"3 no server answered.\n\n{parser.epilog or ''}"
    )
    parser.add_argument("--probe", action="store_true", help="supply the load: send one stream of calibrated prompts")
    parser.add_argument("--load", action="store_true", help="let the probe load or wake the model")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--markdown", action="store_true", help="a report with no address or path, to paste in public")
    form.add_argument("--json", action="store_true", help="print one JSON object")
    add_record_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.load and not args.probe:
        raise UsageError("--load lets the probe load the model. Add --probe, or leave it out.")
    duration_s = settings.duration or DEFAULT_DURATION_S
    session = open_session(args, only_one=True)
    session.interval_s = min(session.interval_s, max(duration_s / _LEAST_TICKS, _SHORTEST_INTERVAL_S))
    load = OwnLoad(session, duration_s, args.load) if args.probe else None
    interrupted = False
    with recording(session, args), contextlib.ExitStack() as at_exit:
        at_exit.callback(session.stop)
        ticks = (snapshot for (snapshot,) in session.ticks() if not snapshot.connecting)
        visit = DiagnosisSummary(first := next(ticks))
        if first.is_lost:
            if args.json:
                print_json(report_json(Report(visit.summary(), 0.0, idle=False), time.time()))
            raise NoServer(first.message)
        announce_proxy(session)
        try:
            _watch(session, ticks, visit, (duration_s, settings.duration or LONGEST_S), load)
            let_requests_finish(session)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            if load is not None:
                load.cancel()

    # On a terminal a failure is told once, on standard error; a saved report must carry it too.
    report = _report(visit, load, with_failure=args.json or args.markdown)
    _show(report, args)
    snapshot = report.snapshot
    lost = snapshot.is_lost
    failure = load.failure if load else None
    for problem in filter(None, (failure, snapshot.message if lost else None)):
        tell(problem)
    warned = any(finding.severity != "info" for finding in snapshot.findings)
    return _INTERRUPTED if interrupted else int(warned or lost or bool(failure))


def _watch(
    session: Session,
    ticks: Iterator[Snapshot],
    visit: DiagnosisSummary,
    durations_s: tuple[float, float],
    load: OwnLoad | None,
) -> None:
    """It lasts the first duration, and up to the second while something is suspect."""
    usual_s, longest_s = durations_s
    with ProgressBar() as bar:
        bar.show(0.0, "watching")
        for snapshot in ticks:
            visit.add(snapshot)
            probing = load is not None and load.keep_up(snapshot)
            duration_s = longest_s if visit.is_unsettled or _awaits_clients(session, visit) else usual_s
            over = visit.watched_s >= duration_s - session.interval_s / 2
            if not probing and (over or (load is not None and load.failure and visit.was_idle)):
                return
            if visit.watched_s > usual_s and not probing:
                bar.show(
                    visit.watched_s / longest_s, f"staying to be sure (Ctrl-C ends it): {snapshot.diagnosis.headline}"
                )
            else:
                doing = snapshot.findings[0].summary if snapshot.findings else "probing" if probing else "watching"
                bar.show(visit.watched_s / usual_s, doing)


def _awaits_clients(session: Session, visit: DiagnosisSummary) -> bool:
    """It takes a while to point a client at the proxy, and two requests to see a prompt change."""
    return session.proxy is not None and len(session.snapshots[0].requests.recent) < 2 and not visit.has_warning


def _next_step(snapshot: Snapshot, was_idle: bool) -> str | None:
    if snapshot.diagnosis.kind == "no_figures":
        return _BLIND_NOTE
    if not was_idle or snapshot.status == "loading" or snapshot.is_lost:
        return None
    return _IDLE_NOTE.format("--probe --load" if snapshot.status == "sleeping" else "--probe")


def _report(visit: DiagnosisSummary, load: OwnLoad | None, with_failure: bool) -> Report:
    snapshot = visit.summary()
    if load and load.failure and snapshot.diagnosis.kind in ("no_figures", "idle"):
        snapshot = replace(
            snapshot,
            diagnosis=replace(
                snapshot.diagnosis, headline="The probe failed: no verdict on speed", kind="probe_failed"
            ),
        )
    notes = [
        load.failure if load and with_failure else None,
        load.note if load else _next_step(snapshot, visit.was_idle),
        snapshot.message if snapshot.message != snapshot.diagnosis.verdict else None,
        snapshot.side_effect,
        *snapshot.hardware.problems,
        visit.suspect and f"The bandwidth comes out over the ceiling: {visit.suspect}",
    ]
    probed = load is not None and load.measured
    return Report(snapshot, visit.watched_s, visit.was_idle, probed, tuple(filter(None, notes)))


def _show(report: Report, args: argparse.Namespace) -> None:
    if args.json:
        print_json(report_json(report, time.time()))
    elif args.markdown:
        print(markdown_report(report, version("phasetop")), flush=True)
    else:
        print(plain_report(report, max(min(shutil.get_terminal_size().columns - 1, _WIDEST), _NARROWEST)), flush=True)
