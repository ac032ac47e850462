"""Writes the parts of the manual that follow from the product's tables. Run `make docs`; a test checks them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from textwrap import indent

from bench.docs import DOCS, replace_section
from bench.simulated import Simulated
from phasetop.cli.commands.table import COMMANDS, EXIT_STATUSES, parser_of
from phasetop.cli.options.config import flag_of
from phasetop.cli.options.settings import OPTIONS
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.glossary.lookup import glossary_markdown
from phasetop.monitor.output.exporter import METRICS, PREFIX
from phasetop.monitor.roofline.healthy_band import GB, GROUPS
from phasetop.monitor.snapshot.findings import VERDICTS
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.pages.help import SIGNS, every_key
from phasetop.widgets.state import State

_EVERYWHERE = ("help", "help_all", "config", "debug")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        yield "| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def commands() -> Iterator[str]:
    yield from _table(("Exit status", "Of any command"), EXIT_STATUSES.items())
    for name, command in COMMANDS.items():
        own = [each for each in parser_of(name).arguments if not each.dest.startswith(("setting_", *_EVERYWHERE))]
        yield from (
            "",
            f"## {name}",
            "",
            f"{_sentence(command.summary)}.",
            "",
            indent("\n".join(command.examples), "    "),
        )
        spelt = ((" ".join(filter(None, (*each.option_strings[-1:], each.metavar))), each.help) for each in own)
        rows = [(f"`{words or name}`", _sentence(text or "")) for words, text in spelt]
        rows += [(f"Exit status {status}", meaning) for status, meaning in command.statuses.items()]
        yield from ("", *_table(("Argument", "Meaning"), rows)) if rows else ()


def settings() -> Iterator[str]:
    rows = (
        (f"`{flag_of(name)}{f' {each.metavar}' * bool(each.metavar)}`", _sentence(each.help))
        for name, each in OPTIONS.items()
    )
    return _table(("Flag", "Sets (with its default)"), rows)


def keys() -> Iterator[str]:
    yield from _table(("Key", "Does"), ((f"`{key}`", _sentence(text)) for key, text in every_key()))
    yield from ("", *_table(("Sign", "Means"), ((f"`{sign}`", _sentence(text)) for sign, text in SIGNS)))


def metrics() -> Iterator[str]:
    rows = ((f"`{PREFIX}{name}`", ", ".join(row.labels), row.help) for name, row in METRICS.items())
    return _table(("Metric", "Labels", "Value"), rows)


def verdicts() -> Iterator[str]:
    rows = ((f"`{kind}`", row.title, row.meaning) for kind, row in VERDICTS.items())
    return _table(("`verdict_kind`", "The line", "Means"), rows)


def findings() -> Iterator[str]:
    return _table(("Id", "What it is"), ((f"`{rule.id}`", rule.explanation.what) for rule in RULES))


def bands() -> Iterator[str]:
    def row(group):
        kind = f"{'Experts' if group.experts else 'Dense'}, from {group.from_weight_bytes / GB:g} GB a step"
        spans = (f"{low * 100:.0f}–{high:.0%}" for low, high in ((group.low, group.high), group.band))
        return group.hardware_class, kind, group.setups, *spans

    return _table(("Hardware", "Model", "Set-ups", "Published", "Band"), map(row, GROUPS))


def screen() -> Iterator[str]:
    """Its lines are numbered for the guide. The clock times depend on the time zone, so they are left out."""
    state = State()
    state.receive(Update((Simulated(SCENARIOS["queueing"]).watch(60)[-1],)))
    lines = ["".join(text for text, _ in row).ljust(80) for row in frame(state, 80, 24)]
    lines = [re.sub(r"╵\d\d:\d\d(:\d\d)?", lambda found: " " * len(found[0]), line) for line in lines]
    labels = iter(range(1, 10))
    marked = (f"{next(labels) if at < 2 or line.startswith('╭') else ' '} {line}" for at, line in enumerate(lines))
    yield from ("```", *(line.rstrip() for line in marked), "```")


SECTIONS: dict[tuple[str, str], Callable[[], Iterable[str]]] = {
    ("guide/01-first-look.md", "screen"): screen,
    ("reference/commands.md", "commands"): commands,
    ("reference/config.md", "settings"): settings,
    ("reference/screen.md", "keys"): keys,
    ("reference/prometheus.md", "metrics"): metrics,
    ("reference/findings.md", "verdicts"): verdicts,
    ("reference/findings.md", "findings"): findings,
    ("reference/ceiling.md", "bands"): bands,
}

if __name__ == "__main__":
    for (page, section), lines in SECTIONS.items():
        replace_section(page, section, lines())
    (DOCS / "reference/glossary.md").write_text(glossary_markdown(), encoding="utf-8")
