"""The commands. Each has a module of its name with `add_arguments` and `run`, imported only when it is used."""

from dataclasses import dataclass
from typing import Literal

from phasetop.cli.options.settings import OPTIONS

_SCREEN = ("theme", "ascii")
_WATCHING = tuple(name for name in OPTIONS if name != "theme")
_ROOFLINE = ("model", "quant", "kv_type", "device", "bandwidth", "gpu", "local", "ascii")


@dataclass(frozen=True, slots=True)
class Command:
    summary: str
    examples: tuple[str, ...]
    settings: tuple[str, ...] = ("ascii",)  # the shared options that it takes
    servers: Literal["none", "one", "many"] = "none"


DEFAULT = "dashboard"
COMMANDS = {
    DEFAULT: Command(
        "the live dashboard; with no URL, of the engines found on this machine",
        ("phasetop", "phasetop 8000", "phasetop https://gpu-box/llm --device 'RTX 4090'", "phasetop demo"),
        tuple(OPTIONS),
        "many",
    ),
    "demo": Command(
        "the dashboard on a simulated engine and GPU",
        ("phasetop demo", "phasetop demo queueing"),
        ("interval", "window", "duration", *_SCREEN),
    ),
    "watch": Command(
        "one line for each tick, as text or JSON",
        ("phasetop watch 8000", "phasetop watch --json --duration 60 > run.jsonl"),
        _WATCHING,
        "many",
    ),
    "probe": Command(
        "send calibrated prompts and time the replies",
        ("phasetop probe 8080", "phasetop probe --test prompt --budget 120", "phasetop probe --save before.json"),
        tuple(name for name in _WATCHING if name not in ("duration", "prometheus", "prometheus_key")),
        "one",
    ),
    "doctor": Command(
        "watch for a while, then say what is slow and what to change",
        ("phasetop doctor 8000", "phasetop doctor --probe", "phasetop doctor --duration 60 --markdown"),
        _WATCHING,
        "one",
    ),
    "run": Command(
        "watch while a command runs, then print the report",
        (
            "phasetop run 8000 -- vllm bench serve --model MODEL",
            "phasetop run 8000 --record run.ptr --fail-if 'ttft_p95 > 2.5s for 30s' -- ./load-test.sh",
        ),
        tuple(name for name in _WATCHING if name != "duration"),
        "many",
    ),
    "replay": Command(
        "play a recording on the dashboard",
        (
            "phasetop replay run.ptr",
            "phasetop replay run.ptr --json",
            "phasetop replay run.ptr --fail-if 'waiting > 8'",
        ),
        _SCREEN,
    ),
    "report": Command(
        "sum up a recording: totals, latency, findings, and where it saturated",
        ("phasetop report run.ptr", "phasetop report run.ptr --html --output run.html"),
    ),
    "compare": Command(
        "two recordings, or two saved probes, side by side",
        ("phasetop compare before.ptr after.ptr", "phasetop compare before.json after.json --markdown"),
    ),
    "export": Command(
        "serve the derived figures and findings to Prometheus",
        ("phasetop export 8000", "phasetop export 8000 8001 --listen 0.0.0.0:9877"),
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
        _ROOFLINE,
    ),
}
