"""The commands, their help and their exit statuses. The reference of commands is generated from this.

Each command has a module of its name with `add_arguments` and `run`, imported only when it is used.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Literal

from msgspec import Struct, field

from phasetop.cli.options.parser import Parser
from phasetop.cli.options.settings import OPTIONS

FAILED, USAGE, NO_SERVER, INTERRUPTED = 1, 2, 3, 130
# For every command. `Command.statuses` adds to them, and says what 1 means.
EXIT_STATUSES = {
    0: "All is well",
    FAILED: "The command found a fault, or phasetop met an unexpected error",
    USAGE: "Wrong usage or config, a file that cannot be read, or output that cannot be written",
    INTERRUPTED: "Interrupted before it had finished",
}
Statuses = Mapping[int | str, str]
_LIMIT_BROKEN: Statuses = {FAILED: "A limit was broken"}
_NO_ANSWER: Statuses = {NO_SERVER: "No server answered"}

_SCREEN = ("theme", "no_mouse", "ascii")
_WATCHING = tuple(name for name in OPTIONS if name not in ("theme", "no_mouse", "show_text"))
_ROOFLINE = ("model", "quant", "kv_type", "device", "bandwidth", "gpu", "local", "ascii")


class Command(Struct, frozen=True):
    summary: str
    examples: tuple[str, ...]
    usual_flags: str = ""  # those that `--help` lists, with spaces between
    settings: tuple[str, ...] = ("ascii",)  # the shared options that it takes
    servers: Literal["none", "one", "many"] = "none"
    statuses: Statuses = field(default_factory=dict)


DEFAULT = "dashboard"
COMMANDS = {
    DEFAULT: Command(
        "the live dashboard; with no URL, of the engines found on this machine",
        ("phasetop", "phasetop 8000", "phasetop https://gpu-box/llm --device 'RTX 4090'", "phasetop demo"),
        "--api-key --device --proxy --prometheus --record --theme",
        tuple(OPTIONS),
        "many",
        {FAILED: "A limit was broken, where it printed lines because its output is no terminal"},
    ),
    "demo": Command(
        "the dashboard on a simulated engine and GPU",
        ("phasetop demo", "phasetop demo queueing"),
        "--theme",
        ("interval", "window", "duration", *_SCREEN),
    ),
    "watch": Command(
        "one line for each poll, as text or JSON",
        ("phasetop watch 8000", "phasetop watch --json --duration 60 > run.jsonl"),
        "--json --duration --interval --api-key --record --fail-if",
        _WATCHING,
        "many",
        _LIMIT_BROKEN,
    ),
    "probe": Command(
        "send calibrated prompts and time the replies",
        ("phasetop probe 8080", "phasetop probe --test prompt --budget 120", "phasetop probe --save before.json"),
        "--test --load --save --markdown --json --api-key --served-model",
        tuple(
            name for name in _WATCHING if name not in ("duration", "prometheus", "prometheus_key", "proxy", "on_limit")
        ),
        "one",
        {FAILED: "The probe failed, or its result could not be saved", **_NO_ANSWER},
    ),
    "doctor": Command(
        "watch for a while, then say what is slow and what to change",
        ("phasetop doctor 8000", "phasetop doctor --probe", "phasetop doctor --duration 60 --markdown"),
        "--probe --load --duration --markdown --json --api-key --device",
        tuple(name for name in _WATCHING if name != "on_limit"),
        "one",
        {FAILED: "There is a warning, the server was lost, or the probe failed", **_NO_ANSWER},
    ),
    "run": Command(
        "watch while a command runs, then print the report",
        (
            "phasetop run 8000 --slo 'ttft_p95 < 2.5s' -- vllm bench serve --model MODEL",
            "phasetop run 8000 --fail-if 'ttft_p95 > 2.5s overall' --fail-if unchecked -- ./load-test.sh",
        ),
        "--slo --fail-if --record --json --markdown --html --output --api-key",
        tuple(name for name in _WATCHING if name != "duration"),
        "many",
        {
            **_LIMIT_BROKEN,
            126: "The command cannot be run",
            127: "The command was not found",
            "any": "The command's own status if it failed, or 128 plus the signal that ended it. This comes first",
        },
    ),
    "replay": Command(
        "play a recording on the dashboard",
        ("phasetop replay run.ptr", "phasetop replay FOLDER --at 03:00", "phasetop replay run.ptr --json"),
        "--at --json --theme",
        _SCREEN,
        statuses=_LIMIT_BROKEN,
    ),
    "report": Command(
        "sum up a recording, or show a saved probe again",
        (
            "phasetop report run.ptr --slo 'ttft_p95 < 2.5s'",
            "phasetop report FOLDER --from 02:00 --to 04:00",
            "phasetop report run.ptr --html --output run.html",
        ),
        "--slo --from --to --fail-if --json --markdown --html --output",
        statuses=_LIMIT_BROKEN,
    ),
    "compare": Command(
        "two recordings side by side, or saved probes ranked",
        (
            "phasetop compare before.json after.json --markdown",
            "phasetop compare before.ptr after.ptr --fail-if worse --fail-if unchecked",
        ),
        "--slo --fail-if --json --markdown",
        statuses=_LIMIT_BROKEN,
    ),
    "export": Command(
        "serve the derived figures and findings to Prometheus",
        ("phasetop export 8000", "phasetop export 8000 8001 --listen 0.0.0.0:9877 --record FOLDER --keep 7d"),
        "--listen --record --keep --fail-if --on-limit --api-key",
        _WATCHING,
        "many",
    ),
    "explain": Command(
        "what a figure or finding means, how it is computed, and what moves it",
        ("phasetop explain ttft", "phasetop explain kv_exhausted", "phasetop explain"),
    ),
    "ceiling": Command(
        "the speed limit of a model on a device; needs no server",
        ("phasetop ceiling --model Llama-3.1-8B --device 'RTX 4090' --quant Q4_K_M", "phasetop ceiling --measure"),
        "--model --device --quant --context --memory --measure --json",
        _ROOFLINE,
        statuses={FAILED: "The RAM's speed could not be measured"},
    ),
    "completion": Command(
        "print the script with which a shell completes commands and flags",
        (
            "phasetop completion bash > ~/.local/share/bash-completion/completions/phasetop",
            "phasetop completion zsh > ~/.zfunc/_phasetop",
            "phasetop completion fish > ~/.config/fish/completions/phasetop.fish",
        ),
    ),
}


def module_of(name: str) -> ModuleType:
    return importlib.import_module(f"phasetop.cli.commands.{name}")


def parser_of(name: str) -> Parser:
    """The whole parser of a command. Its `arguments` list every flag, with its help."""
    command = COMMANDS[name]
    examples = "examples:\n" + "\n".join(f"  {example}" for example in command.examples)
    prog = "phasetop" if name == DEFAULT else f"phasetop {name}"
    parser = Parser(prog, _description(name), examples, command.usual_flags.split())
    if name == DEFAULT:
        parser.usage = "phasetop [COMMAND] [URL ...] [options]\n       phasetop --version"
    what = "a port, host:port, a URL, or a target's name in the config"
    if command.servers == "many":
        parser.add_argument("urls", nargs="*", metavar="URL", help=what)
    elif command.servers == "one":
        parser.add_argument("url", nargs="?", metavar="URL", help=what)
    module_of(name).add_arguments(parser)
    parser.add_shared_options(command.settings)
    return parser


def _description(name: str) -> str:
    summary = COMMANDS[name].summary
    if name != DEFAULT:
        return f"{summary[0].upper()}{summary[1:]}."
    others = "\n".join(f"  {other:11}{each.summary}" for other, each in COMMANDS.items() if other != DEFAULT)
    return f"A terminal monitor for LLM servers.\nWith no command: {summary}.\n\ncommands:\n{others}"
