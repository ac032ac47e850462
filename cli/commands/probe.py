"""`phasetop probe`: sends calibrated prompts and times the replies."""

import argparse
import json
import math
import sys
import threading
from concurrent.futures import Future, wait
from pathlib import Path

from phasetop.cli.console.output import print_json, tell
from phasetop.cli.console.progress import ProgressBar
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.cli.wiring.session import attach
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.probe import saved
from phasetop.monitor.probe.runner import DEFAULT_BUDGETS_S, TESTS, Probe, ProbeResult
from phasetop.monitor.probe.text.as_json import probe_json
from phasetop.monitor.probe.text.sections import sections

_BUDGET_RANGE_S = (1, 86_400)
_PROMPT_RANGE = (64, 1 << 20)
_STANDARD_TOKENS, _STANDARD_BUDGET_S = (512, 128), 600  # enough for a model that writes one token a second
_INTERRUPTED = 130
_FORMULAS = """\
how the figures are worked out:
  TTFT     from sending, once connected, to the first token, reasoning included
  prefill  (uncached tokens - a tiny prompt's) / (TTFT - a tiny prompt's)
  decode   tokens after the first chunk / time from the first chunk to the last"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tests = "\n".join(f"  {name:14}{text} ({DEFAULT_BUDGETS_S[name]:g} s)" for name, text in TESTS.items())
    parser.epilog = f"tests, with their default budgets:\n{tests}\n\n{_FORMULAS}\n\n{parser.epilog or ''}"
    parser.add_argument("--test", choices=TESTS, default="quick", metavar="NAME", help="one of the tests below (quick)")
    parser.add_argument("--budget", type=_seconds, metavar="SECONDS", help="the most time that the test may take")
    parser.add_argument("--prompt-tokens", type=_tokens, metavar="N", help="fix the quick test's prompt length")
    parser.add_argument(
        "--standard", action="store_true", help="512 tokens in and 128 out, to compare with other people's results"
    )
    parser.add_argument("--load", action="store_true", help="let the probe load or wake the model")
    parser.add_argument("--save", metavar="FILE", help="also write the result as JSON, for phasetop compare")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace an existing file")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--markdown", action="store_true", help="print tables to paste into a forum or a bug report")
    form.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if args.prompt_tokens and args.test not in ("quick", "all"):
        raise UsageError(f"--prompt-tokens is for the quick test; {args.test} picks its own lengths. Leave one out.")
    if args.standard and (args.prompt_tokens or args.test != "quick"):
        raise UsageError("--standard is the quick test at fixed lengths. Leave out --test and --prompt-tokens.")
    prompt_tokens, output_tokens = _STANDARD_TOKENS if args.standard else (args.prompt_tokens, None)
    path = None if args.save is None else Path(args.save).expanduser()
    try:
        if path is not None:
            saved.check_writable(path, args.overwrite)
    except saved.SavedProbeError as error:
        raise UsageError(str(error)) from error

    with attach(args, settings) as server, ProgressBar() as bar:
        probe = Probe(
            server.endpoint,
            server.look,
            args.test,
            args.budget or (_STANDARD_BUDGET_S if args.standard else None),
            may_load=args.load,
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            model=server.session.targets[0].served_model,
            on_progress=lambda progress: bar.show(progress.share_done, progress.step),
        )
        print(f"{probe.cost()} Ctrl-C stops it.", file=sys.stderr, flush=True)
        result = run_until_interrupted(probe)

    # Saved first, so that a closed pipe loses nothing.
    problem = None if path is None else _save(result, path, args.overwrite)
    if args.json:
        print_json(probe_json(result))
    elif result.samples or result.failures:
        print((markdown_report if args.markdown else plain_report)(sections(result)), flush=True)
    for message in filter(None, (result.message, problem)):
        tell(message)
    return _INTERRUPTED if result.cancelled else int(result.failed or problem is not None)


def run_until_interrupted(probe: Probe) -> ProbeResult:
    """The probe has a thread of its own, so that Ctrl-C lands here and never in the middle of its books."""
    future: Future[ProbeResult] = Future()

    def work() -> None:
        try:
            future.set_result(probe.run())
        except Exception as error:  # noqa: BLE001  raised again in the waiting thread
            future.set_exception(error)

    try:
        threading.Thread(target=work, daemon=True, name="probe").start()
        while wait([future], timeout=0.2).not_done:  # Windows interrupts no wait without a timeout
            pass
    except KeyboardInterrupt:
        probe.cancel()
    return future.result()


def _save(result: ProbeResult, path: Path, overwrite: bool) -> str | None:
    """Returns what went wrong."""
    if result.without_figures == result.tests:
        return "Nothing was saved, since nothing was measured."
    try:
        saved.save(path, json.dumps(probe_json(result), indent=1, allow_nan=False) + "\n", overwrite)
    except saved.SavedProbeError as error:
        return str(error)
    return None


def _tokens(text: str) -> int:
    low, high = _PROMPT_RANGE
    if not (text.isdecimal() and len(text) < 10 and low <= int(text) <= high):
        raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high:,}")
    return int(text)


def _seconds(text: str) -> float:
    low, high = _BUDGET_RANGE_S
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not low <= seconds <= high:
        raise argparse.ArgumentTypeError(f"must be a number of seconds from {low} to {high:,}")
    return seconds
