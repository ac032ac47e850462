"""The part of `phasetop compare` that takes two recordings."""

import argparse

from phasetop.cli.commands.report import summarise
from phasetop.cli.console.output import print_json, tell
from phasetop.cli.options.settings import UsageError
from phasetop.cli.wiring.limits import add_limit_arguments, add_terms_arguments, conclude, limit_watch, terms_of
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.limits.parse import WORSE
from phasetop.monitor.recording.series import Series
from phasetop.monitor.report.comparison import compare_runs, gate, paired
from phasetop.monitor.report.summary import RunReport
from phasetop.monitor.report.text.answers import limits_section
from phasetop.monitor.report.text.as_json import limit_json
from phasetop.monitor.report.text.comparison import comparison_json, comparison_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_terms_arguments(parser)
    add_limit_arguments(parser)


def run(before: Series, after: Series, args: argparse.Namespace) -> int:
    """Prints the comparison, and gives the exit status. The limits are on the later run."""
    limits = limit_watch(args, with_config=False, compares=True)
    first, second = RunReport(terms_of(args)), RunReport(terms_of(args), limits)
    summarise(before, first)
    summarise(after, second)
    earlier, later = first.targets, second.targets
    pairs = paired(earlier, later)
    if not pairs:
        raise UsageError("The two recordings have no server in common. Servers are paired by their names.")
    matched = [report for pair in pairs for report in pair]
    if lone := [report.last.name for report in (*earlier, *later) if report not in matched]:
        tell(f"In only one of the two, and so left out: {', '.join(lone)}.")
    comparisons = [compare_runs(*pair) for pair in pairs]
    for limit in (limit for limit in limits.limits if limit.measure is WORSE):
        for each in comparisons:
            limits.note(gate(each, limit.text))
    results = limits.results()
    if args.json:
        for each in comparisons:
            own = [limit_json(result) for result in results if result.target in ("", each.after.last.name)]
            print_json(comparison_json(each) | {"limits": own})
    else:
        sections = [section for each in comparisons for section in comparison_sections(each)]
        sections += filter(None, [limits_section(results)])
        print((markdown_report if args.markdown else plain_report)(sections))
    return conclude(limits)
