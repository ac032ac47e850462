"""`phasetop explain`: the glossary, one term at a time."""

import argparse
import shutil

from phasetop.cli.options.settings import Settings, UsageError
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.glossary.lookup import find_term, glossary_markdown, index_text, similar_terms, term_text

_WIDEST, _NARROWEST = 100, 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("term", nargs="*", metavar="TERM", help="a figure or a finding; with none, the list of them")
    parser.add_argument("--markdown", action="store_true", help="the whole glossary, as Markdown")


def run(args: argparse.Namespace, settings: Settings) -> int:
    wanted = " ".join(args.term)
    if args.markdown and wanted:
        raise UsageError("--markdown prints the whole glossary. Leave out the term, or the flag.")
    if not wanted:
        print(glossary_markdown().rstrip("\n") if args.markdown else index_text())
        return 0
    term = find_term(wanted)
    if term is None:
        similar = " or ".join(each.id for each in similar_terms(wanted))
        hint = f"Did you mean {similar}?" if similar else "Run phasetop explain for the list."
        raise UsageError(f"There is no term {plain_text(wanted, 40)}. {hint}")
    print(term_text(term, max(min(shutil.get_terminal_size().columns - 1, _WIDEST), _NARROWEST)))
    return 0
