"""`phasetop compare`: two recordings, or two saved probes."""

import argparse
from pathlib import Path

from phasetop.cli.commands import compare_recordings
from phasetop.cli.console.output import print_json
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.recording import recording_errors
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.probe import saved
from phasetop.monitor.probe.results import comparison as probe_comparison
from phasetop.monitor.probe.results.comparison import SavedProbe
from phasetop.monitor.probe.text import comparison as probe_text
from phasetop.monitor.recording.reader import NotARecording
from phasetop.monitor.recording.series import Series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the earlier file, from --record or from `probe --save`")
    parser.add_argument("b", metavar="B", help="the later one, of the same kind")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="one JSON line for each pair of servers")
    formats.add_argument("--markdown", action="store_true", help="to paste into a forum or a pull request")
    compare_recordings.add_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    with recording_errors():
        before, after = _open(Path(args.a).expanduser()), _open(Path(args.b).expanduser())
        if isinstance(before, Series) and isinstance(after, Series):
            return compare_recordings.run(before, after, args)
    if not (isinstance(before, SavedProbe) and isinstance(after, SavedProbe)):
        raise UsageError("One file is a recording and the other a saved probe. Give two of one kind.")
    compare_recordings.refuse_own_flags(args)
    comparison = probe_comparison.compare(before, after)
    if args.json:
        print_json(probe_text.comparison_json(comparison))
    else:
        print((markdown_report if args.markdown else plain_report)([*probe_text.comparison_sections(comparison)]))
    return 0


def _open(path: Path) -> Series | SavedProbe:
    try:
        return Series(path)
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
