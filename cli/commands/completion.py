"""`phasetop completion`: the script with which a shell completes commands, flags and file names."""

import argparse
from typing import Any

from phasetop.cli.commands.table import COMMANDS, DEFAULT, parser_of
from phasetop.cli.options.settings import Settings
from phasetop.collectors.discovery.table import ENGINE_NAMES

_SHELLS = ("bash", "zsh", "fish", "tcsh", "powershell")
_FILES = ("FILE", "FOLDER", "MODEL", "A", "B")  # by their names in the help
_CHOICES = {"--engine": ENGINE_NAMES, "--requests": ("auto", "on", "off")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS, metavar="SHELL", help=", ".join(_SHELLS))


def run(args: argparse.Namespace, settings: Settings) -> int:
    import shtab

    root = argparse.ArgumentParser("phasetop", add_help=False)
    root.add_argument("--version", action="store_true", help="show the version")
    _describe(DEFAULT, root, with_positionals=False)
    commands = root.add_subparsers()
    for name, command in COMMANDS.items():
        _describe(name, commands.add_parser(name, help=command.summary, add_help=False), with_positionals=True)
    print(shtab.complete(root, args.shell))
    return 0


def _describe(name: str, parser: argparse.ArgumentParser, with_positionals: bool) -> None:
    """Give `parser` the arguments of a command, as the plain kinds that shtab knows."""
    import shtab

    for argument in parser_of(name).arguments:
        flags = argument.option_strings
        if argument.help == argparse.SUPPRESS or not (flags or with_positionals):
            continue
        if argument.nargs == 0:
            parser.add_argument(*flags, action="store_true", help=argument.help)
            continue
        choices = argument.choices or _CHOICES.get(flags[-1] if flags else "")
        details: dict[str, Any] = {"nargs": argument.nargs, "choices": choices, "help": argument.help}
        added = parser.add_argument(*(flags or [argument.dest]), **details)
        if not set(_FILES).isdisjoint(str(argument.metavar).split("|")):
            vars(added)["complete"] = shtab.FILE
