"""`phasetop report`: a recording summed up, or a saved probe shown again. `run` prints its report the same way."""

import argparse
import contextlib
import json
import os
from pathlib import Path

from phasetop.cli.console.output import tell
from phasetop.cli.console.progress import ProgressBar
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.limits import (
    add_limit_arguments,
    add_terms_arguments,
    conclude,
    limit_watch,
    refuse_for_probes,
    terms_of,
)
from phasetop.cli.wiring.recording import add_span_arguments, open_series, recording_errors
from phasetop.cli.wiring.saved_probe import recording_or_probe
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.probe.results.comparison import SavedProbe
from phasetop.monitor.probe.text.saved import saved_sections
from phasetop.monitor.recording.format import RecordingError
from phasetop.monitor.recording.recorder import FileWriter
from phasetop.monitor.recording.rerun import moments
from phasetop.monitor.recording.series import Series
from phasetop.monitor.report.summary import RunReport
from phasetop.monitor.report.text.as_json import report_json
from phasetop.monitor.report.text.page import report_html
from phasetop.monitor.report.text.sections import report_sections

_PROGRESS_EVERY = 200  # ticks
_MOST_WHOLE_TICKS, _ENOUGH_TICKS, _LONGEST_STRIDE = 1800, 700, 60
_THINNED = (
    "For speed, up to {} readings were read as one. Totals, peaks and outages are whole; a brief finding may be "
    "missed, and estimates are rougher. --every-tick reads each one."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_span_arguments(parser)
    add_format_arguments(parser)
    add_terms_arguments(parser)
    add_limit_arguments(parser)
    parser.add_argument(
        "--every-tick", action="store_true", help="analyse each reading of a long recording, as --fail-if and --slo do"
    )
    parser.add_argument("--overwrite", action="store_true", help="let --output replace a file that exists")


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="the report as one JSON line for each server")
    formats.add_argument("--markdown", action="store_true", help="the report as Markdown")
    formats.add_argument("--html", action="store_true", help="the report as one self-contained page, with charts")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report there, and not to standard output")


def run(args: argparse.Namespace, settings: Settings) -> int:
    check_output(args, args.file)
    # The config's limits have never failed a report, so only the flag's count here.
    report = RunReport(terms_of(args), limit_watch(args, with_config=False))
    with recording_errors():
        series = recording_or_probe(Path(args.file).expanduser(), lambda _: open_series(args))
        if isinstance(series, SavedProbe):
            return _show_probe(series, args)
        if not (args.every_tick or args.fail_if or args.slo):
            series.stride = _stride_for(series)
        summarise(series, report)
    if not report.targets:
        raise UsageError(f"{series.label} holds no server: none was found while it was made.")
    for target in report.targets if series.stride > 1 else ():
        target.caveats[_THINNED.format(series.stride)] = None
    deliver(report, args, series.notice)
    return conclude(report.limits)


def _stride_for(series: Series) -> int:
    ticks = series.tick_count - series.bookmarks[0].ticks_before
    return 1 if ticks <= _MOST_WHOLE_TICKS else min(ticks // _ENOUGH_TICKS, _LONGEST_STRIDE)


def _show_probe(probe: SavedProbe, args: argparse.Namespace) -> int:
    refuse_for_probes(args)
    if args.html:
        raise UsageError("--html is for recordings. For a saved probe, give --markdown.")
    as_text = markdown_report if args.markdown else plain_report
    _write(json.dumps(probe.whole) if args.json else as_text(saved_sections(probe)), args)
    return 0


def summarise(series: Series, report: RunReport) -> None:
    with ProgressBar() as bar:
        for count, moment in enumerate(moments(series), 1):
            report.add(moment.snapshots, moment.unix_time_s)
            if count % _PROGRESS_EVERY == 0:
                bar.show((moment.time_s - series.start_s) / max(series.end_s - series.start_s, 1.0), series.label)
    if series.notice:
        tell(series.notice)
    if series.is_damaged:
        report.limits.note_lost_part()
    report.finish("No server was found while it was recorded.")


def check_output(args: argparse.Namespace, recording_name: str | None) -> None:
    """Before the work, so that a bad path costs none of it."""
    if args.output is None:
        return
    path, name = Path(args.output).expanduser(), plain_text(args.output)
    if recording_name and _is_same_file(path, Path(recording_name).expanduser()):
        raise UsageError(f"{name} is the recording itself. Give --output another name.")
    if path.is_file() and not args.overwrite:
        raise UsageError(f"{name} exists. Choose another name, or add --overwrite.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{name} cannot be written. Give --output a file in a folder that you can write to.")


def _is_same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def deliver(report: RunReport, args: argparse.Namespace, notice: str | None = None) -> None:
    _write(_rendered(report, args, notice), args)


def _write(text: str, args: argparse.Namespace) -> None:
    if args.output is None:
        print(text, flush=True)
        return
    path = Path(args.output).expanduser()
    try:
        with contextlib.closing(FileWriter(path, args.overwrite)) as file:
            file.write(f"{text}\n".encode())
    except (OSError, RecordingError) as error:
        print(text, flush=True)  # after `run`, there may be no other copy
        why = getattr(error, "strerror", None) or getattr(error.__cause__, "strerror", None)
        raise UsageError(f"{plain_text(path)} cannot be written: {why}. The report was printed.") from error


def _rendered(report: RunReport, args: argparse.Namespace, notice: str | None) -> str:
    if args.json:
        return "\n".join(json.dumps(report_json(target, notice), allow_nan=False) for target in report.targets)
    if args.html:
        return report_html(report.targets, notice)
    return (markdown_report if args.markdown else plain_report)(report_sections(report.targets))
