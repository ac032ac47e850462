"""The manual against the product."""

import re
from pathlib import Path

import pytest

from bench.docs import DOCS
from bench.reference import SECTIONS
from phasetop.cli.commands.table import COMMANDS, parser_of
from phasetop.monitor.glossary.lookup import glossary_markdown
from phasetop.monitor.limits.parse import MEASURES, STATES

PAGES = [*DOCS.rglob("*.md"), DOCS.parent / "README.md", DOCS.parent / "CONTRIBUTING.md"]
GOLDEN = Path(__file__).with_name("golden")
# In these, the next part of a key is the name of a figure, and no key of its own.
NAMED_BY_FIGURE = re.compile(r"^(measures|changes|rankings)\..*\.")


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


def in_code_style(page):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text_of(page)))))


@pytest.mark.parametrize(("page", "section"), SECTIONS)
def test_a_generated_section_is_current(page, section):
    assert "\n".join((f"<!-- {section} -->", *SECTIONS[page, section](), f"<!-- /{section} -->")) in text_of(page)


def test_the_glossary_is_current():
    assert text_of("reference/glossary.md") == glossary_markdown()


@pytest.mark.parametrize(
    "name", ["watch", "doctor", "report", "compare-recordings", "compare-probes", "probe", "ceiling"]
)
def test_every_json_key_is_described(name):
    paths = [line.split()[0] for line in (GOLDEN / f"{name}.txt").read_text(encoding="utf-8").splitlines()]
    keys = {key for path in paths for key in re.findall(r"\w+", NAMED_BY_FIGURE.sub(r"\1.", path))}
    assert keys - in_code_style("reference/json.md") == set()


def test_every_limit_is_described():
    assert {*MEASURES, *STATES} - in_code_style("reference/load-tests.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere_and_commands_have_their_flags(page):
    text = page.read_text(encoding="utf-8")
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
    for command, rest in re.findall(r"^ *(?:\$ )?phasetop (\w+)(.*)", text, re.MULTILINE):
        if command in COMMANDS:
            known = {flag for each in parser_of(command).arguments for flag in each.option_strings}
            assert set(re.findall(r" (--[a-z-]+)", re.split(r" -- | #", rest)[0])) <= known, rest
