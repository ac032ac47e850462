"""The entry point: picks the command, and turns each kind of failure into a sentence and an exit status."""

import argparse
import difflib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from phasetop.cli.commands.table import COMMANDS, DEFAULT
from phasetop.cli.console.output import discard_output, set_up_streams, tell
from phasetop.cli.options.config import flag_of, load_config
from phasetop.cli.options.settings import OPTIONS, NoServer, UsageError
from phasetop.collectors.plain_text import plain_text

_USAGE, _NO_SERVER, _INTERRUPTED = 2, 3, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: ")[2].split(" ")[0].partition("=")[0]
        if unknown:  # what follows it may be a key
            close = difflib.get_close_matches(unknown, list(self._option_string_actions), n=1)
            message = f"{unknown} is not known here" + (f". Did you mean {close[0]}?" if close else "")
        raise UsageError(
            f"{plain_text(message).rstrip('.')}{'' if message.endswith('?') else '.'} See {self.prog} --help."
        )


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    set_up_streams(ascii_only=False)
    try:
        return _run(words)
    except UsageError as error:
        tell(str(error))
        return _USAGE
    except NoServer as error:
        tell(str(error))
        return _NO_SERVER
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        discard_output()
        return 0
    except Exception as error:
        if "--debug" in words:
            raise
        tell(f"{type(error).__name__}: {plain_text(error)}. Run it again with --debug for the traceback.")
        return 1


def _run(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if words in (["--version"], ["-V"], ["version"]):
        from importlib.metadata import version

        print(f"phasetop {version('phasetop')}")
        return 0
    name, words = _split_command(words)
    gc.disable()  # importing makes much that lives for ever, and nothing to collect
    module = importlib.import_module(f"phasetop.cli.commands.{name}")
    gc.freeze()
    gc.enable()
    parser = _parser(name)
    module.add_arguments(parser)
    _add_shared_options(parser, name)
    # `run` passes on everything after the two dashes.
    cut = words.index("--") if "--" in words else len(words)
    args = parser.parse_intermixed_args(words[:cut])
    args.after_dashes = words[cut + 1 :]
    if COMMANDS[name].servers == "one":
        args.urls = [args.url] if args.url else []
    args.loaded_config = load_config(args, os.environ)
    settings = args.loaded_config.settings
    _refuse_misspelt_command(name, args)
    set_up_streams(settings.ascii)
    for ending in ("SIGTERM", "SIGHUP"):  # unwind as for Ctrl-C, so that files are closed
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) != signal.SIG_IGN:
            signal.signal(getattr(signal, ending), signal.default_int_handler)
    status: int = module.run(args, settings)
    sys.stdout.flush()
    return status


def _split_command(words: list[str]) -> tuple[str, list[str]]:
    """The command may follow shared options, as in `phasetop --config FILE watch`."""
    with_value = {"--config", *(flag_of(name) for name, option in OPTIONS.items() if option.metavar)}
    index = 0
    while index < len(words) and words[index].startswith("-") and words[index] != "--":
        index += 2 if words[index] in with_value else 1
    if index < len(words) and words[index] in COMMANDS:
        return words[index], words[:index] + words[index + 1 :]
    return DEFAULT, words


def _refuse_misspelt_command(name: str, args: argparse.Namespace) -> None:
    word = args.urls[0] if name == DEFAULT and args.urls else ""
    close = difflib.get_close_matches(word, COMMANDS, n=1, cutoff=0.75) if word.isalpha() else []
    if close and word not in args.loaded_config.targets:
        raise UsageError(f"There is no command {word}. Did you mean {close[0]}? For a host, write http://{word}.")


def _parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    epilog = "examples:\n" + "\n".join(f"  {example}" for example in command.examples)
    description = command.summary[0].upper() + command.summary[1:] + "."
    if name == DEFAULT:
        others = "\n".join(f"  {other:9}{each.summary}" for other, each in COMMANDS.items() if other != DEFAULT)
        description = f"A terminal monitor for LLM servers. With no command: {command.summary}.\n\ncommands:\n{others}"
    parser = _Parser(
        prog="phasetop" if name == DEFAULT else f"phasetop {name}",
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    what = "a port, host:port, a URL, or a target's name in the config"
    if command.servers == "many":
        parser.add_argument("urls", nargs="*", metavar="URL", help=what)
    elif command.servers == "one":
        parser.add_argument("url", nargs="?", metavar="URL", help=what)
    return parser


def _add_shared_options(parser: argparse.ArgumentParser, name: str) -> None:
    group = parser.add_argument_group("settings (also PHASETOP_NAME, or a key in the config)")
    for setting in COMMANDS[name].settings:
        option, flag, dest = OPTIONS[setting], flag_of(setting), f"setting_{setting}"
        if option.metavar:
            group.add_argument(flag, dest=dest, metavar=option.metavar, help=option.help)
        else:
            group.add_argument(flag, dest=dest, action="store_const", const="true", help=option.help)
    parser.add_argument("--config", metavar="FILE", help="instead of ~/.config/phasetop/config.yaml")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an unexpected error")
    if name == DEFAULT:
        parser.usage = "phasetop [COMMAND] [URL ...] [options]\n       phasetop --version"
