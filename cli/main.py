"""The entry point: picks the command, and turns each kind of failure into a sentence and an exit status."""

import argparse
import difflib
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from phasetop.cli.commands.table import COMMANDS, DEFAULT, FAILED, INTERRUPTED, NO_SERVER, USAGE, module_of, parser_of
from phasetop.cli.console.output import choose_characters, guarded_streams, output_problem, tell
from phasetop.cli.options.config import flag_of, keep_secrets_in, load_config
from phasetop.cli.options.settings import OPTIONS, NoServer, UsageError
from phasetop.collectors.plain_text import plain_text


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    with guarded_streams():
        try:
            status = _status_of(words)
        except SystemExit:  # as after --help
            if not output_problem():
                raise
            status = 0
        if problem := output_problem():
            tell(problem)
            return status or USAGE
        return status


def _status_of(words: list[str]) -> int:
    try:
        keep_secrets_in(words, os.environ)
        return _run(words)
    except UsageError as error:
        tell(str(error))
        return USAGE
    except NoServer as error:
        tell(str(error))
        return NO_SERVER
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:  # noqa: BLE001  the interpreter's own traceback would go round the guard
        if "--debug" in words:
            traceback.print_exc()
        else:
            tell(f"{type(error).__name__}: {plain_text(error)}. Run it again with --debug for the traceback.")
        return FAILED


def _run(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if words in (["--version"], ["-V"], ["version"]):
        from importlib.metadata import version

        print(f"phasetop {version('phasetop')}")
        return 0
    name, words = _split_command(words)
    gc.disable()  # importing makes much that lives for ever, and nothing to collect
    module = module_of(name)
    gc.freeze()
    gc.enable()
    # `run` passes on everything after the two dashes.
    cut = words.index("--") if "--" in words else len(words)
    args = parser_of(name).parse_intermixed_args(words[:cut])
    args.after_dashes = words[cut + 1 :]
    if COMMANDS[name].servers == "one":
        args.urls = [args.url] if args.url else []
    args.loaded_config = load_config(args, os.environ)
    settings = args.loaded_config.settings
    _refuse_misspelt_command(name, args)
    choose_characters(settings.ascii)
    for ending in ("SIGTERM", "SIGHUP"):  # unwind as for Ctrl-C, so that files are closed
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) != signal.SIG_IGN:
            signal.signal(getattr(signal, ending), signal.default_int_handler)
    status: int = module.run(args, settings)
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
