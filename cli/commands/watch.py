"""`phasetop watch`: one line for each tick. It never imports Textual."""

import argparse
import time
from collections.abc import Sequence

from phasetop.cli.console.output import output_is_lost, print_json, tell
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.limits import add_limit_arguments, conclude, limit_watch
from phasetop.cli.wiring.proxy import announce_proxy, let_requests_finish
from phasetop.cli.wiring.recording import add_record_arguments, recording
from phasetop.cli.wiring.session import open_session
from phasetop.monitor.limits.watch import Breach, LimitWatch
from phasetop.monitor.live.session import NONE_FOUND, Session, unix_time_of
from phasetop.monitor.output.lines import Lines
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.report.summary import RunReport
from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.server import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each target and tick")
    add_record_arguments(parser)
    add_limit_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    return print_ticks(open_session(args), args, settings)


def print_ticks(session: Session, args: argparse.Namespace, settings: Settings) -> int:
    limits = limit_watch(args)
    printer = TickPrinter(limits, as_json=getattr(args, "json", False))
    announce_proxy(session)
    try:
        with recording(session, args, on_problem=tell):
            for snapshots in session.ticks(settings.duration):
                printer.print(snapshots, unix_time_of(snapshots), session.why_empty())
                if output_is_lost():
                    break
        let_requests_finish(session)
    except KeyboardInterrupt:
        pass  # the usual way to end it
    finally:
        session.stop()
    return printer.conclude()


class TickPrinter:
    def __init__(self, limits: LimitWatch, as_json: bool) -> None:
        self._limits, self._as_json = limits, as_json
        self._lines = Lines()
        self._report = RunReport() if any(limit.is_overall for limit in limits.limits) else None
        self._announced: set[tuple[str, str, bool]] = set()

    def print(self, found: Sequence[Snapshot], unix_time_s: float, why_empty: str = NONE_FOUND) -> None:
        snapshots = found or (Snapshot(0.0, "", "", "down", why_empty, missing=dict.fromkeys(FIGURES, why_empty)),)
        breaches = self._limits.check(snapshots, unix_time_s)
        if self._report:
            self._report.add(snapshots, unix_time_s)
        if self._as_json:
            for snapshot in snapshots:
                own = [_breach_json(breach) for breach in breaches if breach.target == snapshot.name]
                print_json(snapshot_json(snapshot, unix_time_s) | ({"limits": own} if self._limits.limits else {}))
            return
        current = {(breach.limit, breach.target, breach.decided): breach.text for breach in breaches}
        notes = [f"# {text}" for key, text in current.items() if key not in self._announced]
        notes += [f"# marker: {name}" for point in snapshots[0].history[-1:] if (name := point.marker)]
        self._announced = set(current)
        clock_text = time.strftime("%H:%M:%S", time.localtime(unix_time_s))
        print("\n".join((*self._lines.of(snapshots, clock_text), *notes)), flush=True)

    def conclude(self) -> int:
        """Says how the limits fared, and gives the exit status."""
        for each in self._report.targets if self._report else ():
            self._limits.check_overall(each.last.name, each.figures(), frozenset(each.estimated))
        return conclude(self._limits)


def _breach_json(breach: Breach) -> dict[str, object]:
    return {"limit": breach.limit, "decided": breach.decided, "message": breach.text}
