"""What each figure and finding means. `phasetop explain`, the `e` key and the manual all show this text."""

import difflib
import re
import textwrap

from msgspec.structs import astuple

from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.glossary.figures import FIGURES, MIX_UPS
from phasetop.monitor.glossary.term import Term

__all__ = ["GROUPS", "TERMS", "Term", "find_term", "glossary_markdown", "index_text", "similar_terms", "term_text"]

FINDINGS = tuple(Term(rule.id, *astuple(rule.explanation)) for rule in RULES)
GROUPS = (("Figures", FIGURES), ("Mix-ups", MIX_UPS), ("Findings", FINDINGS))
TERMS: tuple[Term, ...] = (*FIGURES, *MIX_UPS, *FINDINGS)


def _plain(text: str) -> str:
    return re.sub(r"[\s_()-]+", " ", text.casefold()).strip()


# An id beats a title or an alias that is spelt the same.
_BY_NAME = {_plain(name): term for term in TERMS for name in (*term.aliases, term.title)}
_BY_NAME |= {_plain(term.id): term for term in TERMS}


def find_term(text: str) -> Term | None:
    """By its id, title or alias, or by the start of one where that fits only one term."""
    wanted = _plain(text)
    if wanted in _BY_NAME:
        return _BY_NAME[wanted]
    if re.search(r"\bp\d\d", wanted):  # ttft_p95 and its like
        return _BY_NAME["percentiles"]
    fitting = {term for name, term in _BY_NAME.items() if len(wanted) >= 3 and name.startswith(wanted)}
    return fitting.pop() if len(fitting) == 1 else None


def similar_terms(text: str) -> list[Term]:
    wanted = _plain(text)
    names = [name for name in _BY_NAME if wanted and wanted in name]
    names += difflib.get_close_matches(wanted, _BY_NAME, cutoff=0.7)
    return list(dict.fromkeys(_BY_NAME[name] for name in names))[:4]


def _parts(term: Term) -> tuple[tuple[str, str], ...]:
    how, moves = ("How it is found", "What helps") if term in FINDINGS else ("How it is computed", "What moves it")
    return ("What it is", term.what), (how, term.how), (moves, term.moves)


def term_text(term: Term, width: int) -> str:
    paragraphs = [textwrap.fill(f"{label}: {text}", width, break_on_hyphens=False) for label, text in _parts(term)]
    return "\n\n".join((term.title, *paragraphs))


def index_text() -> str:
    width = max(len(term.id) for term in TERMS) + 2
    groups = ["\n".join((name, *(f"  {term.id:{width}}{term.title}" for term in terms))) for name, terms in GROUPS]
    return "\n\n".join((*groups, "Read one with: phasetop explain TERM"))


def glossary_markdown() -> str:
    lines = [
        "# Glossary",
        "",
        "`phasetop explain TERM` and the `e` key show the same text.",
        "This page is written by `phasetop explain --markdown`.",
    ]
    for name, terms in GROUPS:
        lines += ["", f"## {name}"]
        for term in terms:
            lines += ["", f"### {term.title}", "", f"`{term.id}`", ""]
            lines += [f"- **{label}.** " + text.replace("~", r"\~") for label, text in _parts(term)]
    return "\n".join(lines) + "\n"
