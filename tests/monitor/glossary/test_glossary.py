from pathlib import Path

import pytest

from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.glossary.lookup import TERMS, find_term, glossary_markdown
from phasetop.monitor.snapshot.figures import FIGURES

DOCS = Path(__file__).parents[3] / "docs" / "reference"


def test_the_page_is_current():
    assert (DOCS / "glossary.md").read_text(encoding="utf-8") == glossary_markdown()


def test_the_glossary_ends_with_the_findings():
    ids = [rule.id for rule in RULES]
    assert [term.id for term in TERMS[-len(ids) :]] == ids


def test_every_figure_in_the_json_is_explained():
    assert [name for name in FIGURES if find_term(name) is None] == []


def test_no_name_leads_to_another_term():
    assert [name for term in TERMS for name in (term.id, *term.aliases) if find_term(name) is not term] == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("TTFT", "ttft"),
        ("kv-exhausted", "kv_exhausted"),
        (" KV  cache", "kv"),
        ("GiB", "gb_or_gib"),
        ("queuei", "queueing"),
    ],
)
def test_a_term_is_found_however_it_is_spelt(text, found):
    assert find_term(text).id == found


@pytest.mark.parametrize("text", ["", "pre", "banana"])
def test_nothing_is_guessed(text):
    assert find_term(text) is None
