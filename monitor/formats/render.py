"""Sections as plain text for a terminal, and as Markdown to paste into a forum or a bug report."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from phasetop.monitor.formats.sections import LABEL_WIDTH, VALUE_WIDTH, WIDTH, Chart, Section, Table

_BAR_CELLS = 40
_MARKUP = re.compile(r"[\\`*_\[\]<>|&#$~!]")
# Forums turn these into links and mentions even when they are escaped.
_LINK = re.compile(r"\S*(?:://|www\.|@)\S*", re.IGNORECASE)


def plain_report(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        facts = (
            f"{label:{LABEL_WIDTH}}{value:{VALUE_WIDTH - 1}} {remark}".rstrip()
            for label, value, remark in section.facts
        )
        parts = (
            list(facts),
            list(_plain_table(section.table)) if section.table else [],
            *(list(_plain_chart(chart)) for chart in section.charts),
            [*_wrapped(section.conclusions, "→ "), *_wrapped(section.warnings, "! ")],
        )
        body = "\n\n".join("\n".join(lines) for lines in parts if lines)
        blocks.append(f"{section.title}\n{textwrap.indent(body, '  ')}")
    return "\n\n".join(blocks)


def _plain_table(table: Table) -> Iterator[str]:
    rows = (table.header, *table.rows)
    first, *widths = (max(len(cell) for cell in column) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        aligned = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        yield "  ".join((label.ljust(first), *aligned)).rstrip()


def _plain_chart(chart: Chart) -> Iterator[str]:
    yield chart.title
    label_width, longest = max(len(bar.label) for bar in chart.bars), max(bar.value for bar in chart.bars)
    for label, value, text in chart.bars:
        cells = max(round(_BAR_CELLS * value / longest), 1) if longest > 0 else 1
        yield f"{label:>{label_width}} {'█' * cells} {text}"


def _wrapped(sentences: Sequence[str], mark: str) -> Iterator[str]:
    for sentence in sentences:
        yield from textwrap.wrap(sentence, WIDTH, initial_indent=mark, subsequent_indent="  ", break_on_hyphens=False)


def markdown_report(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"### {_escaped(section.title)}")
        if section.facts:
            blocks.append(_markdown_table(Table(("figure", "value", "range and notes"), section.facts), "---"))
        if section.table:
            blocks.append(_markdown_table(section.table, "--:"))
        sentences = [f"- {_escaped(each)}" for each in section.conclusions]
        sentences += [f"- **Warning:** {_escaped(each)}" for each in section.warnings]
        blocks += ["\n".join(sentences)] if sentences else []
    return "\n\n".join(blocks)


def _markdown_table(table: Table, alignment: str) -> str:
    header, *rows = ([_escaped(cell.strip()) for cell in row] for row in (table.header, *table.rows))
    rule = ["---", *[alignment] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _escaped(text: str) -> str:
    links = ["`" + link.replace("`", "'").replace("|", "¦") + "`" for link in _LINK.findall(text)]
    plain = [_MARKUP.sub(r"\\\g<0>", part) for part in _LINK.split(text)]
    return "".join(part + link for part, link in zip(plain, (*links, ""), strict=True))
