"""Saved probes as text and JSON: one shown again, or several ranked."""

from collections.abc import Iterator, Sequence

from phasetop.monitor.formats.sections import LABEL_WIDTH, WIDTH, Fact, Section, Table, clipped, tokens
from phasetop.monitor.probe.results.comparison import SavedProbe, own_flags
from phasetop.monitor.probe.results.ranking import Ranking
from phasetop.monitor.probe.text.comparison import measure_text, setting_text

_IN_THE_TABLE = ("decode_tokens_per_s", "prefill_tokens_per_s", "ttft_s")
_COLUMNS = 3
_SHORT_LABELS = {"engine_version": "version", "context_limit": "context", "phasetop_version": "phasetop"}


def saved_sections(probe: SavedProbe) -> tuple[Section, ...]:
    setup = {"time": probe.started_at, **probe.setup}
    facts = tuple(
        Fact(_SHORT_LABELS.get(name, name), clipped(setting_text(value), WIDTH - LABEL_WIDTH))
        for name, value in setup.items()
        if value
    )
    rows = tuple(
        (clipped(each.label, 18), measure_text(each), str(len(each.runs.values)), tokens(each.prompt_tokens))
        for each in probe.measures.values()
    )
    flags = (f"Flags: {' '.join(probe.flags)}",) if probe.flags else ()
    return (
        Section(probe.name, facts, conclusions=flags, warnings=tuple(_caveats([probe]))),
        Section("Figures", table=Table(("figure", "median", "runs", "prompt"), rows), conclusions=probe.conclusions),
    )


def ranking_sections(probes: Sequence[SavedProbe], rankings: Sequence[Ranking]) -> tuple[Section, ...]:
    shown = sorted(rankings, key=lambda each: (*_IN_THE_TABLE, each.name).index(each.name))[:_COLUMNS]
    order = sorted(range(len(probes)), key=lambda index: [each.places[index] for each in shown if each.places])
    rows = tuple(
        (clipped(probes[index].name, 20), *(_placed(probes, index, each) for each in shown)) for index in order
    )
    table = Table(("probe", *(clipped(each.label, 16) for each in shown)), rows) if shown else None
    verdicts = tuple(_verdict(probes, each) for each in shown)
    return (
        Section("Set-up", conclusions=tuple(_differences(probes)), warnings=tuple(_caveats(probes))),
        Section("Ranking", table=table, conclusions=verdicts or ("They have no figure in common.",)),
    )


def _placed(probes: Sequence[SavedProbe], index: int, ranking: Ranking) -> str:
    value = measure_text(probes[index].measures[ranking.name])
    return f"{value} #{ranking.places[index]}" if ranking.places else value


def _verdict(probes: Sequence[SavedProbe], ranking: Ranking) -> str:
    if ranking.places is None:
        return f"They cannot be ranked by {ranking.label}: {ranking.why_not}."
    best = [probe.name for probe, place in zip(probes, ranking.places, strict=True) if place == 1]
    return f"Best in {ranking.label}: {' and '.join(best)}{', within the noise of each other' * (len(best) > 1)}."


def _differences(probes: Sequence[SavedProbe]) -> Iterator[str]:
    names = {name: None for probe in probes for name in probe.setup}
    changed = [name for name in names if len({probe.setup.get(name) for probe in probes}) > 1]
    for probe in probes:
        parts = [f"{name.replace('_', ' ')} {setting_text(probe.setup.get(name))}" for name in changed]
        yield f"{probe.name}: {', '.join((*parts, own_flags(probe, *probes) or 'flags not seen in all'))}."


def _caveats(probes: Sequence[SavedProbe]) -> Iterator[str]:
    return (f"{probe.name} was {' and '.join(probe.caveats)}." for probe in probes if probe.caveats)


def ranking_json(probes: Sequence[SavedProbe], rankings: Sequence[Ranking]) -> dict[str, object]:
    return {
        "probes": [
            {
                "file": probe.name,
                "time": probe.started_at,
                **probe.setup,
                "flags": probe.flags,
                "caveats": probe.caveats,
            }
            for probe in probes
        ],
        "rankings": {
            each.name: {
                "medians": [probe.measures[each.name].runs.median for probe in probes],
                "places": each.places,
                "why_not": each.why_not,
            }
            for each in rankings
        },
    }
