"""`phasetop compare`: two recordings, or two saved probes."""

import argparse
from pathlib import Path

from phasetop.cli.commands.report import summarise
from phasetop.cli.console.output import print_json, tell
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.recording import recording_errors
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.formats.sections import Section
from phasetop.monitor.output.snapshot_json import Json
from phasetop.monitor.probe import saved
from phasetop.monitor.probe.results import comparison as probe_comparison
from phasetop.monitor.probe.results.comparison import SavedProbe
from phasetop.monitor.probe.text import comparison as probe_text
from phasetop.monitor.recording.reader import NotARecording, Recording
from phasetop.monitor.report.comparison import compare_runs, paired
from phasetop.monitor.report.text import comparison as run_text

_Outcome = tuple[list[Json], list[Section]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the earlier file, from --record or from `probe --save`")
    parser.add_argument("b", metavar="B", help="the later one, of the same kind")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="one JSON line for each pair of servers")
    formats.add_argument("--markdown", action="store_true", help="to paste into a forum or a pull request")


def run(args: argparse.Namespace, settings: Settings) -> int:
    with recording_errors():
        before, after = _open(Path(args.a).expanduser()), _open(Path(args.b).expanduser())
        if isinstance(before, Recording) and isinstance(after, Recording):
            objects, sections = _compare_recordings(before, after)
        elif isinstance(before, SavedProbe) and isinstance(after, SavedProbe):
            comparison = probe_comparison.compare(before, after)
            objects, sections = [probe_text.comparison_json(comparison)], [*probe_text.comparison_sections(comparison)]
        else:
            raise UsageError("One file is a recording and the other a saved probe. Give two of one kind.")
    if args.json:
        for each in objects:
            print_json(each)
    else:
        print((markdown_report if args.markdown else plain_report)(sections))
    return 0


def _open(path: Path) -> Recording | SavedProbe:
    try:
        return Recording(path)
    except NotARecording:
        if not path.is_file():
            raise
    try:
        return saved.load(path)
    except saved.NotAProbeFile as error:
        raise UsageError(
            f"{plain_text(path)} is neither a recording nor a saved probe. Make one with --record or `probe --save`."
        ) from error
    except saved.SavedProbeError as error:
        raise UsageError(str(error)) from error


def _compare_recordings(before: Recording, after: Recording) -> _Outcome:
    earlier, later = summarise(before).targets, summarise(after).targets
    pairs = paired(earlier, later)
    if not pairs:
        raise UsageError("The two recordings have no server in common. Servers are paired by their names.")
    matched = [report for pair in pairs for report in pair]
    if lone := [report.last.name for report in (*earlier, *later) if report not in matched]:
        tell(f"In only one of the two, and so left out: {', '.join(lone)}.")
    comparisons = [compare_runs(*pair) for pair in pairs]
    sections = [section for each in comparisons for section in run_text.comparison_sections(each)]
    return [run_text.comparison_json(each) for each in comparisons], sections
