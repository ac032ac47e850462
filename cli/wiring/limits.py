"""The flags that judge a run: --fail-if, --on-limit, --slo and the prices."""

import argparse
import contextlib
import json
import os
import queue
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from phasetop.cli.console.output import tell
from phasetop.cli.options.settings import UsageError, checked, number_between
from phasetop.collectors.plain_text import plain_text
from phasetop.monitor.limits.parse import WORSE, LimitError, parse_limit, parse_target
from phasetop.monitor.limits.watch import LimitResult, LimitWatch
from phasetop.monitor.output.snapshot_json import utc
from phasetop.monitor.report.summary import Terms

_LONGEST_HOOK_S, _LAST_HOOKS_S = 60.0, 10.0
_MOST_WAITING_HOOKS = 1000


def add_limit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-if",
        action="append",
        default=[],
        metavar="LIMIT",
        help="such as 'ttft_p95 > 2.5s for 30s' or unchecked; may be repeated, and adds to the config's limits",
    )


def add_terms_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slo", action="append", default=[], metavar="TARGET", help="such as 'ttft_p95 < 2.5s'; may be repeated"
    )
    parser.add_argument("--price-per-hour", metavar="PRICE", help="of the machine, for the cost of a million tokens")
    parser.add_argument("--price-per-kwh", metavar="PRICE", help="of the GPUs' electricity, likewise")


def refuse_for_probes(args: argparse.Namespace) -> None:
    """A limit that was passed over would look like one that was kept."""
    if args.fail_if or args.slo or args.price_per_hour or args.price_per_kwh:
        raise UsageError("--fail-if, --slo and prices are for recordings, not for saved probes. Leave them out.")


def terms_of(args: argparse.Namespace) -> Terms:
    given = {"--price-per-hour": args.price_per_hour, "--price-per-kwh": args.price_per_kwh}
    hourly, per_kwh = (
        text and checked(number_between(0, 1e9), text.lstrip("$€£"), flag) for flag, text in given.items()
    )
    try:
        return Terms(tuple(map(parse_target, args.slo)), hourly, per_kwh)
    except LimitError as error:
        raise UsageError(str(error)) from error


def limit_watch(
    args: argparse.Namespace, with_config: bool = True, compares: bool = False, say: Callable[[str], None] = tell
) -> LimitWatch:
    """`say` gets the failures of --on-limit's command."""
    texts = dict.fromkeys((*args.loaded_config.limits * with_config, *getattr(args, "fail_if", ())))
    try:
        limits = [parse_limit(text) for text in texts]
    except LimitError as error:
        raise UsageError(str(error)) from error
    if not compares and any(limit.measure is WORSE for limit in limits):
        raise UsageError("The limit worse sets two runs against each other. It is for phasetop compare.")
    command = args.loaded_config.settings.on_limit if hasattr(args, "setting_on_limit") else None
    if command and not limits and args.setting_on_limit:
        raise UsageError("--on-limit runs when a limit breaks or clears, and there is none. Add --fail-if.")
    return LimitWatch(limits, _Hook(command, say) if command else None)


def conclude(limits: LimitWatch) -> int:
    """Says how the limits fared, and gives the exit status."""
    if isinstance(limits.on_change, _Hook):
        limits.on_change.finish()
    for result in limits.results():
        if result.result != "passed":
            tell(result.message)
    return 1 if limits.broken else 0


class _Hook:
    """Runs the user's command for each change, one at a time. The facts go to it as data, and no shell sees them."""

    def __init__(self, command: str, say: Callable[[str], None]) -> None:
        try:
            self._words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
        except ValueError as error:
            raise UsageError(f"--on-limit has a quote that is not closed: {error}.") from error
        if not (program := shutil.which(os.path.expanduser(self._words[0])) if self._words else None):  # noqa: PTH111
            raise UsageError(f"The command of --on-limit was not found: {plain_text(command.partition(' ')[0], 80)}.")
        self._words[0], self._say = program, say
        self._changes: queue.Queue[LimitResult | None] = queue.Queue(_MOST_WAITING_HOOKS)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def __call__(self, change: LimitResult | None) -> None:
        with contextlib.suppress(queue.Full):
            self._changes.put_nowait(change)

    def finish(self) -> None:
        self(None)
        self._thread.join(_LAST_HOOKS_S)

    def _work(self) -> None:
        while change := self._changes.get():
            facts = {
                "event": "broken" if change.result == "broken" else "cleared",
                "limit": change.limit,
                "target": change.target,
                "value": change.worst_text,
                "message": change.message,
                "time": utc(change.worst_unix_s or time.time()),
            }
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PHASETOP_")}
            try:
                subprocess.run(
                    self._words,
                    input=json.dumps(facts).encode(),
                    env=inherited | {f"PHASETOP_LIMIT_{name.upper()}": value for name, value in facts.items()},
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=_LONGEST_HOOK_S,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError) as error:
                status = getattr(error, "returncode", None)
                self._say(f"The command of --on-limit {f'ended with status {status}' if status else 'did not finish'}.")
