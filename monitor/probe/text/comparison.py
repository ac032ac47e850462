"""A comparison of two probes, as text, Markdown and JSON."""

from collections.abc import Iterator, Mapping

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.paths import without_folders
from phasetop.monitor.formats.sections import LABEL_WIDTH, WIDTH, Fact, Section, Table, clipped, speed, tokens, wait
from phasetop.monitor.probe.results.comparison import Comparison, ProbeChange, ProbeMeasure, Verdict

_VERDICTS: Mapping[Verdict, str] = {
    "better": "better",
    "worse": "worse",
    "within_noise": "in the noise",
    "too_few_runs": "too few runs",
    "not_comparable": "not alike",
}


def setting_text(value: object) -> str:
    return without_folders(str(value or "unknown"))


def comparison_sections(comparison: Comparison) -> tuple[Section, ...]:
    changed = tuple(
        f"{name.replace('_', ' ').capitalize()}: {setting_text(old)} in A, {setting_text(new)} in B."
        for name, old, new in comparison.setup_changes
    )
    caveats = tuple(
        f"{side} was {' and '.join(probe.caveats)}."
        for side, probe in (("A", comparison.before), ("B", comparison.after))
        if probe.caveats
    )
    rows = tuple(
        (
            clipped(each.before.label, 18),
            measure_text(each.before),
            measure_text(each.after),
            f"{each.share:+.0%}" if abs(each.share) >= 0.0995 else f"{each.share:+.1%}",
            numbers.percent(each.noise_share),
            _VERDICTS[each.verdict],
        )
        for each in comparison.changes
    )
    table = Table(("figure", "A", "B", "change", "noise", "B is"), rows) if rows else None
    sides = (("A", comparison.before), ("B", comparison.after))
    files = tuple(Fact(side, clipped(probe.name, WIDTH - LABEL_WIDTH)) for side, probe in sides if probe.name)
    unchanged = "No change in the flags, or in what the server shows."
    if any(probe.flags is None for _, probe in sides):
        unchanged = "No change that the server shows. Its flags were not seen: for those, probe on its own machine."
    return (
        Section("Set-up", files, conclusions=changed or (unchanged,), warnings=caveats),
        Section("Figures", table=table, conclusions=(_summary(comparison),), warnings=tuple(_gaps(comparison))),
    )


def measure_text(measure: ProbeMeasure) -> str:
    median = measure.runs.median
    return wait(median) if measure.unit == "s" else f"{speed(median)} {measure.unit}"


def _summary(comparison: Comparison) -> str:
    if not comparison.changes:
        return "The two have no figure in common. Run the same --test for both."
    parts = []
    for verdict in ("better", "worse"):
        if labels := [each.before.label for each in comparison.changes if each.verdict == verdict]:
            parts.append(f"{verdict} in {', '.join(labels)}")
    if parts:
        doubt = " But one did not run cleanly, so that proves nothing. Probe again."
        spoiled = comparison.before.caveats or comparison.after.caveats
        return f"Beyond the noise, B is {'; and '.join(parts)}.{doubt if spoiled else ''}"
    if any(each.verdict == "within_noise" for each in comparison.changes):
        return "No change exceeds the noise."
    return "No figure can be judged."


def _gaps(comparison: Comparison) -> Iterator[str]:
    for each in comparison.changes:
        if each.verdict == "not_comparable" and each.before.unit == each.after.unit:
            sizes = f"{tokens(each.before.prompt_tokens)} and {tokens(each.after.prompt_tokens)} tokens"
            yield f"Some prompts differ in length ({sizes}). Probe with the same --prompt-tokens, or a larger --budget."
            break
    if comparison.changes and comparison.unmatched:
        yield f"Measured in only one of the two: {', '.join(comparison.unmatched)}."


def comparison_json(comparison: Comparison) -> dict[str, object]:
    sides = {
        side: {"time": probe.started_at, **probe.setup, "caveats": list(probe.caveats)}
        for side, probe in (("a", comparison.before), ("b", comparison.after))
    }
    return {
        "schema": 1,
        "kind": "probe_comparison",
        **sides,
        "setup_changes": {name: {"a": old, "b": new} for name, old, new in comparison.setup_changes},
        "changes": {each.name: _change_json(each) for each in comparison.changes},
        "unmatched": list(comparison.unmatched),
    }


def _change_json(change: ProbeChange) -> dict[str, object]:
    return {
        "a": change.before.runs.median,
        "b": change.after.runs.median,
        "change": change.share,
        "noise": change.noise_share,
        "exceeds_noise": {"better": True, "worse": True, "within_noise": False}.get(change.verdict),
        "verdict": change.verdict,
    }
