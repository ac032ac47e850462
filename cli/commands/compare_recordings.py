"""The part of `phasetop compare` that takes two recordings."""

import argparse

from phasetop.cli.commands.report import summarise
from phasetop.cli.console.output import print_json, tell
from phasetop.cli.options.settings import UsageError
from phasetop.cli.wiring.recording import add_limit_arguments
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.recording.reader import Recording
from phasetop.monitor.report.comparison import compare_runs, paired
from phasetop.monitor.report.text.comparison import comparison_json, comparison_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_limit_arguments(parser)


def refuse_own_flags(args: argparse.Namespace) -> None:
    """For a comparison of probes, where a limit that was passed over would look like one that was kept."""
    if args.fail_if:
        raise UsageError("--fail-if is for recordings, and these are saved probes. Leave it out.")


def run(before: Recording, after: Recording, args: argparse.Namespace) -> int:
    """Prints the comparison, and gives the exit status."""
    earlier, later = summarise(before).targets, summarise(after).targets
    pairs = paired(earlier, later)
    if not pairs:
        raise UsageError("The two recordings have no server in common. Servers are paired by their names.")
    matched = [report for pair in pairs for report in pair]
    if lone := [report.last.name for report in (*earlier, *later) if report not in matched]:
        tell(f"In only one of the two, and so left out: {', '.join(lone)}.")
    comparisons = [compare_runs(*pair) for pair in pairs]
    if args.json:
        for each in comparisons:
            print_json(comparison_json(each))
    else:
        sections = [section for each in comparisons for section in comparison_sections(each)]
        print((markdown_report if args.markdown else plain_report)(sections))
    return 0
