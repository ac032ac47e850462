"""The argument parser: help at two lengths, and usage errors that are sentences and repeat no key."""

import argparse
import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

from phasetop.cli.options.config import flag_of
from phasetop.cli.options.settings import OPTIONS, UsageError
from phasetop.collectors.plain_text import plain_text

_HELP_FLAGS = ("--help", "--help-all")
_FLAG = re.compile(r"--[a-zA-Z_-]{1,30}(?=[=: ]|$)|-\w")


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str, usual_flags: Collection[str]) -> None:
        """`--help` lists `usual_flags`, and `--help-all` every flag."""
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            add_help=False,
        )
        self._usual_flags = usual_flags

    def add_shared_options(self, settings: Iterable[str]) -> None:
        """Call it after the command's own arguments, which then come first in the help."""
        group = self.add_argument_group("settings (also PHASETOP_NAME, or a key in the config)")
        for setting in settings:
            option, flag, dest = OPTIONS[setting], flag_of(setting), f"setting_{setting}"
            if option.metavar:
                action: Any = "append" if option.repeats else _StoreLast
                group.add_argument(flag, dest=dest, action=action, metavar=option.metavar, help=option.help)
            else:
                group.add_argument(flag, dest=dest, action="store_const", const="true", help=option.help)
        self.add_argument("--config", metavar="FILE", help="instead of ~/.config/phasetop/config.yaml")
        self.add_argument("--debug", action="store_true", help="show the traceback of an unexpected error")
        self.add_argument("-h", "--help", action=_Help, help="show the options that most people need")
        self.add_argument("--help-all", action=_Help, help="show every option")
        self.usage = self.usage or " ".join((self.prog, *map(_in_usage, self._get_positional_actions()), "[options]"))

    @property
    def arguments(self) -> list[argparse.Action]:
        return self._actions

    def help_text(self, whole: bool) -> str:
        rare = [] if whole else [each for each in self._actions if not self._is_usual(each)]
        texts = {action: action.help for action in rare}
        try:
            for action in rare:
                action.help = argparse.SUPPRESS
            return self.format_help()
        finally:
            for action, text in texts.items():
                action.help = text

    def error(self, message: str) -> NoReturn:
        if unknown := message.partition("unrecognized arguments: ")[2]:
            message = self._unknown(unknown)
        message = plain_text(re.sub(r": ignored explicit argument .*", " takes no value", message))
        raise UsageError(f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See {self.prog} --help.")

    def _unknown(self, words: str) -> str:
        """Only a flag's name is repeated: any other word may be a key."""
        flag = _FLAG.match(words)
        if flag is None:
            return "There is a word too many. Put a value that has spaces in quotes"
        close = difflib.get_close_matches(flag[0], list(self._option_string_actions), n=1)
        return f"{flag[0]} is not known here" + (f". Did you mean {close[0]}?" if close else "")

    def _is_usual(self, action: argparse.Action) -> bool:
        flags = action.option_strings
        return not flags or any(flag in self._usual_flags or flag in _HELP_FLAGS for flag in flags)


class _StoreLast(argparse.Action):
    """The last value counts. A command that can use several finds them all under `every_` and the name."""

    def __call__(self, _: object, namespace: argparse.Namespace, value: object, flag: str | None = None) -> None:
        setattr(namespace, self.dest, value)
        vars(namespace).setdefault(f"every_{self.dest}", []).append(value)


class _Help(argparse.Action):
    def __init__(self, option_strings: list[str], dest: str, **details: Any) -> None:
        super().__init__(option_strings, dest, nargs=0, default=argparse.SUPPRESS, **details)

    def __call__(self, parser: argparse.ArgumentParser, _: object, __: object, flag: str | None = None) -> NoReturn:
        assert isinstance(parser, Parser)
        print(parser.help_text(whole=flag == "--help-all"), end="")
        parser.exit()


def _in_usage(positional: argparse.Action) -> str:
    forms = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}
    return forms.get(str(positional.nargs), "{}").format(positional.metavar or positional.dest.upper())
