"""Counts the diagnosis's hits and false alarms, and writes them into docs/accuracy.md.

    python -m bench.diagnosis_accuracy [--live [--port N]] [--write]

--live adds runs on a real llama-server, from the folder in PHASETOP_TEST_ENGINES. They need a quiet machine.
"""

import argparse
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench import captures, diagnosis_faults
from bench.diagnosis_labels import CAPTURES, HEALTHY_LOADS, SCENARIO_FAULTS
from bench.simulated import Simulated
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.analysis.findings import Finding
from phasetop.monitor.analysis.snapshot import Snapshot
from phasetop.monitor.diagnosis.prompt_patterns import Prompt, find_pattern
from phasetop.monitor.diagnosis.visit import Visit

PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
_SEEDS, _SECONDS = 3, 300
_DRAWS, _PROMPTS = 2000, 20


def findings_of(snapshots: Sequence[Snapshot]) -> tuple[Finding, ...]:
    """As `doctor` would report them."""
    visit = Visit(snapshots[0])
    for snapshot in snapshots[1:]:
        visit.add(snapshot)
    return visit.summary().findings


def warnings_of(snapshots: Sequence[Snapshot]) -> list[str]:
    return [finding.id for finding in findings_of(snapshots) if finding.severity != "info"]


def false_pattern_share(shortest: int, longest: int, draws: int = _DRAWS) -> float:
    """Of watches that see only unrelated prompts, the share that ever take them for a defeated cache."""
    draw, alarms = random.Random(1), 0
    for _ in range(draws):
        prompts = [Prompt(index, draw.randint(shortest, longest), 96) for index in range(_PROMPTS)]
        patterns = (find_pattern(prompts[:seen], True) for seen in range(1, _PROMPTS + 1))
        alarms += any(pattern and pattern.certain for pattern in patterns)
    return alarms / draws


def _names(ids: Sequence[str]) -> str:
    return ", ".join(f"`{each}`" for each in ids) or "none"


def _recorded() -> Iterator[str]:
    found = {name: findings_of(captures.play(name)) for name in CAPTURES}
    yield from ("### On captures of real servers", "", "The faults are model-labelled, from how each was recorded.", "")
    yield from ("| Capture | Fault | Warnings | Notes |", "|---|---|---|---|")
    hits = alarms = 0
    for name, fault in CAPTURES.items():
        warned = [each.id for each in found[name] if each.severity != "info"]
        notes = [each.id for each in found[name] if each.severity == "info"]
        hits += fault is not None and warned[:1] == [fault]
        alarms += fault is None and bool(warned)
        if fault or found[name]:
            yield f"| {name} | {_names([fault] if fault else [])} | {_names(warned)} | {_names(notes)} |"
    faulty = sum(fault is not None for fault in CAPTURES.values())
    silent = sum(fault is None and not found[name] for name, fault in CAPTURES.items())
    yield ""
    yield f"The first warning is right on {hits} of {faulty} faulty captures."
    yield f"Of {len(CAPTURES) - faulty} with no fault, {alarms} get a warning, and {silent} get no finding at all."
    yield "These captures were also used while the rules were written, so they are no held-out test."


def _simulated() -> Iterator[str]:
    def runs(scenario, seconds):
        return [
            warnings_of(Simulated(replace(scenario, seed=seed)).watch(seconds)) for seed in range(101, 101 + _SEEDS)
        ]

    faulty = [each[:1] == [fault] for name, fault in SCENARIO_FAULTS.items() for each in runs(SCENARIOS[name], 30)]
    healthy = [each for scenario in HEALTHY_LOADS.values() for each in runs(scenario, _SECONDS)]
    yield from ("### In simulation", "")
    yield f"- The demo's faults, watched for 30 s on {_SEEDS} seeds each: right in {sum(faulty)} of {len(faulty)} runs."
    yield (
        f"- {len(HEALTHY_LOADS)} healthy loads, watched for {_SECONDS} s on {_SEEDS} seeds each: "
        f"a warning in {sum(map(bool, healthy))} of {len(healthy)} runs."
    )
    for low, high in ((500, 8000), (1800, 2200)):
        yield (
            f"- {_PROMPTS} unrelated prompts of {low:,} to {high:,} tokens pass for a defeated cache at some point in "
            f"{false_pattern_share(low, high):.1%} of {_DRAWS:,} draws."
        )


def _live(port: int | None) -> Iterator[str]:
    from tests.live.conftest import LLAMA_SERVER, MODEL, free_port, start

    with tempfile.TemporaryDirectory() as folder:

        def start_server(*flags):
            chosen = port or free_port()
            command = [
                LLAMA_SERVER,
                "-m",
                MODEL,
                "--host",
                "127.0.0.1",
                "--port",
                str(chosen),
                "--offline",
                "--metrics",
            ]
            command += ["-t", "1", "-c", "4096", "-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on", *flags]
            return start(command, chosen, "/health", Path(folder) / "log", {"HOME": folder})

        yield from ("### On a live llama-server", "")
        yield f"Build 9222 with SmolLM2-135M on {diagnosis_faults.CORES} CPU cores; one run of `phasetop doctor` each."
        yield from ("", "| Set-up | Warnings | Advice applied | Warnings after |", "|---|---|---|---|")
        for trial in (*diagnosis_faults.FAULTS, *diagnosis_faults.HEALTHY):
            report = diagnosis_faults.examine(start_server, trial)
            warned, applied, after = diagnosis_faults.warnings(report), "", ""
            if trial.expected in warned:
                flags = diagnosis_faults.advised_flags(report, trial.expected)
                applied = f"`{' '.join(flags)}`" if flags else "hog stopped" if trial.hogs else "clock removed"
                after = _names(diagnosis_faults.warnings(diagnosis_faults.examine(start_server, trial, flags)))
            name = trial.name if trial.expected else f"healthy: {trial.name}"
            yield f"| {name} | {_names(warned)} | {applied} | {after} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--live", action="store_true", help="without it, the page keeps its last live results")
    parser.add_argument("--port", type=int, help="for the live server")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()

    section = re.compile(r"(?<=<!-- diagnosis -->\n).*?(?=<!-- /diagnosis -->)", re.DOTALL)
    kept = re.search(r"### On a live.*", section.search(PAGE.read_text())[0], re.DOTALL)
    live = "\n".join(_live(args.port)) if args.live else kept[0].strip() if kept else ""
    intro = "Written by `python -m bench.diagnosis_accuracy --live --write`."
    text = "\n\n".join(filter(None, (intro, "\n".join(_recorded()), "\n".join(_simulated()), live))) + "\n"
    print(text)
    if args.write:
        PAGE.write_text(section.sub(lambda _: text, PAGE.read_text()))


if __name__ == "__main__":
    main()
