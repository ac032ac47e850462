"""`phasetop compare`: two recordings, or any number of saved probes."""

import argparse
from pathlib import Path

from phasetop.cli.commands import compare_recordings
from phasetop.cli.console.output import print_json
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.limits import refuse_for_probes
from phasetop.cli.wiring.recording import recording_errors
from phasetop.cli.wiring.saved_probe import recording_or_probe
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.probe.results.comparison import SavedProbe, compare
from phasetop.monitor.probe.results.ranking import rankings
from phasetop.monitor.probe.text.comparison import comparison_json, comparison_sections
from phasetop.monitor.probe.text.saved import ranking_json, ranking_sections
from phasetop.monitor.recording.series import Series

MAX_PROBES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the earlier file, from --record or from `probe --save`")
    parser.add_argument("b", metavar="B", nargs="+", help="the later one; with more probes, all are ranked")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="one JSON line for each pair of servers")
    formats.add_argument("--markdown", action="store_true", help="to paste into a forum or a pull request")
    compare_recordings.add_arguments(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    paths = [Path(name).expanduser() for name in (args.a, *args.b)]
    if len(paths) > MAX_PROBES:
        raise UsageError(f"At most {MAX_PROBES} probes can be ranked at once.")
    with recording_errors():
        opened = [recording_or_probe(path, Series) for path in paths]
        recordings = [each for each in opened if isinstance(each, Series)]
        if len(recordings) == len(opened) == 2:
            return compare_recordings.run(recordings[0], recordings[1], args)
    if len(recordings) == len(opened):
        raise UsageError("Recordings are compared two at a time.")
    if recordings:
        raise UsageError("One file is a recording and the other a saved probe. Give two of one kind.")
    refuse_for_probes(args)
    _print([each for each in opened if isinstance(each, SavedProbe)], args)
    return 0


def _print(probes: list[SavedProbe], args: argparse.Namespace) -> None:
    ranked, pair = rankings(probes), compare(*probes) if len(probes) == 2 else None
    if args.json:
        head = comparison_json(pair) if pair else {"schema": 1, "kind": "probe_ranking"}
        print_json(head | ranking_json(probes, ranked))
    else:
        sections = comparison_sections(pair) if pair else ranking_sections(probes, ranked)
        print((markdown_report if args.markdown else plain_report)(sections))
