"""Counts the diagnosis's hits and false alarms, and writes them into docs/evidence/diagnosis.md.

    python -m bench.diagnosis_accuracy [--live] [--write]

--live adds runs on a real llama-server, from the folder in PHASETOP_TEST_ENGINES. They need a quiet machine.
"""

import argparse
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bench import captures, diagnosis_faults
from bench.diagnosis_labels import CAPTURES, HEALTHY_LOADS, HIDDEN_FAULTS, SCENARIO_FAULTS
from bench.docs import DOCS, replace_section
from bench.engines import start_llama_server
from bench.simulated import Simulated
from phasetop.cli.commands.doctor import DEFAULT_DURATION_S
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.diagnosis.history.prompt_patterns import Prompt, find_pattern
from phasetop.monitor.diagnosis.summary import DiagnosisSummary
from phasetop.monitor.snapshot.findings import Finding
from phasetop.monitor.snapshot.server import Snapshot

_PAGE = "evidence/diagnosis.md"
_JOIN_EVERY_TENTHS = 23
_SEEDS, _SECONDS = 3, 300
_DRAWS, _PROMPTS = 2000, 20


def findings_of(snapshots: Sequence[Snapshot]) -> tuple[Finding, ...]:
    """As `doctor` would report them."""
    visit = DiagnosisSummary(snapshots[0])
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


def late_visits(name: str) -> Iterator[list[str]]:
    """The warnings of a default `doctor` that joins every few seconds, each time at another point between polls."""
    for tenths in range(0, int(10 * (captures.load(name).end_s - DEFAULT_DURATION_S)), _JOIN_EVERY_TENTHS):
        snapshots = captures.play(name, offset_s=0.05 + tenths / 10)
        end_s = snapshots[0].time_s + DEFAULT_DURATION_S + 0.5
        yield warnings_of([each for each in snapshots if each.time_s <= end_s])


def _recorded() -> Iterator[str]:
    yield from ("## On captures of real servers", "")
    yield "The faults are model-labelled, from how each capture was set up. The rules were written with these captures"
    yield "at hand, so they are no held-out test. A visit is a `doctor` of 15 s; one starts every 2.3 s of the capture."
    yield from (
        "",
        "| Capture | Fault | Warnings over all of it | Notes | Visits that name it | With another warning |",
    )
    yield "|---|---|---|---|--:|--:|"
    hits = alarms = silent = sound_visits = alarmed_visits = 0
    for name, fault in CAPTURES.items():
        found, visits = findings_of(captures.play(name)), list(late_visits(name))
        warned = [each.id for each in found if each.severity != "info"]
        notes = [each.id for each in found if each.severity == "info"]
        wrong = sum(any(each != fault for each in visit) for visit in visits)
        if fault:
            hits += warned[:1] == [fault]
        else:
            alarms, silent = alarms + bool(warned), silent + (not found)
            sound_visits, alarmed_visits = sound_visits + len(visits), alarmed_visits + wrong
        if fault or found or wrong:
            named = f"{sum(visit[:1] == [fault] for visit in visits)} of {len(visits)}" if fault else "–"
            cells = (name, _names([fault] if fault else []), _names(warned), _names(notes), named, str(wrong))
            yield f"| {' | '.join(cells)} |"
    faulty = sum(fault is not None for fault in CAPTURES.values())
    yield from ("", f"- The first warning is right on {hits} of {faulty} faulty captures.")
    yield from (f"- {name} can only be missed or guessed: {why}." for name, why in HIDDEN_FAULTS.items())
    yield f"- Of {len(CAPTURES) - faulty} captures with no fault, {alarms} get a warning and {silent} get no finding."
    yield f"  Of {sound_visits} visits to them, {alarmed_visits} end in a warning."


def _simulated() -> Iterator[str]:
    def runs(scenario, seconds):
        return [
            warnings_of(Simulated(replace(scenario, seed=seed)).watch(seconds)) for seed in range(101, 101 + _SEEDS)
        ]

    faulty = [each[:1] == [fault] for name, fault in SCENARIO_FAULTS.items() for each in runs(SCENARIOS[name], 30)]
    healthy = [each for scenario in HEALTHY_LOADS.values() for each in runs(scenario, _SECONDS)]
    yield from ("## In simulation", "")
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


def _live() -> Iterator[str]:
    def examine(trial, mend=None):
        with diagnosis_faults.staged(partial(start_llama_server, Path(folder)), trial, mend) as (url, felt):
            report = diagnosis_faults.doctor(url, "--duration", str(trial.seconds))[1]
            return report, trial.symptom(felt) if felt.gaps_s else "no token"

    with tempfile.TemporaryDirectory() as folder:
        rows, hits = [], 0
        for trial in diagnosis_faults.FAULTS:
            report, symptom = examine(trial)
            warned, mended = diagnosis_faults.warnings(report), "– | – | –"
            hits += warned[:1] == [trial.expected]
            if trial.expected in warned:
                flags = diagnosis_faults.advised_flags(report, trial.expected)
                applied = f"`{' '.join(flags)}`" if flags else "hog stopped" if trial.hogs else "clock removed"
                report, after = examine(trial, flags)
                mended = f"{applied} | {_names(diagnosis_faults.warnings(report))} | {after}"
            rows.append(f"| {trial.name} | {_names(warned)} | {symptom} | {mended} |")
        healthy = {trial.name: examine(trial)[0] for trial in diagnosis_faults.HEALTHY}

    yield from ("## On a live llama-server", "")
    yield f"Build 9222 with SmolLM2-135M on {diagnosis_faults.CORES} shared cores of an {report['devices'][0]['name']}."
    yield "Each cell is one run of `phasetop doctor`, of 10 or 15 s. The symptom is timed by the client."
    yield from ("", "| Fault | Warnings | Symptom | Advice applied | Warnings after | Symptom after |")
    yield from ("|---|---|---|---|---|---|", *rows, "", f"The first warning is right for {hits} of {len(rows)}.", "")
    yield from ("| Healthy load | Warnings |", "|---|---|")
    yield from (f"| {name} | {_names(diagnosis_faults.warnings(each))} |" for name, each in healthy.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--live", action="store_true", help="without it, the page keeps its last live results")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()

    kept = re.search(r"#+ On a live llama-server.*(?=<!-- /diagnosis -->)", (DOCS / _PAGE).read_text("utf-8"), re.S)
    live = "\n".join(_live()) if args.live else kept[0].strip() if kept else ""
    intro = "Written by `python -m bench.diagnosis_accuracy --live --write`. No GPU fault was caused on a real GPU."
    text = "\n\n".join(filter(None, (intro, "\n".join(_recorded()), "\n".join(_simulated()), live)))
    print(text)
    if args.write:
        replace_section(_PAGE, "diagnosis", [text])


if __name__ == "__main__":
    main()
