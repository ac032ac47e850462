import json

import pytest
from markdown_it import MarkdownIt

from phasetop.collectors.readings.engine import ServerInfo
from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.formats.sections import LABEL_WIDTH, REMARK_WIDTH, VALUE_WIDTH, WIDTH
from phasetop.monitor.probe.text.as_json import probe_json
from phasetop.monitor.probe.text.sections import sections
from tests.monitor.probe.scripted import Scripted
from tests.monitor.probe.simulated import Simulated


@pytest.fixture(scope="module")
def results():
    """Every partial result of a run of all the tests, and then the whole."""
    progress = []
    whole = Simulated(slots=2, draft_tokens=2).probe("all", on_progress=progress.append)
    return [*(each.partial for each in progress), whole]


def test_every_partial_result_can_be_shown_and_fits(results):
    for result in results:
        json.dumps(probe_json(result), allow_nan=False)
        for section in sections(result):
            for label, value, remark in section.facts:
                assert len(label) < LABEL_WIDTH and len(remark) <= REMARK_WIDTH
                assert len(value) < VALUE_WIDTH if remark else len(value) <= WIDTH - LABEL_WIDTH
        assert max(map(len, plain_report(sections(result)).splitlines())) <= WIDTH + 2


def test_the_whole_result_has_a_chart_and_a_conclusion_for_each_test(results):
    _, *tests = sections(results[-1])
    assert len(tests) == 6 and all(section.charts and section.conclusions for section in tests)
    assert "A 20k-token prompt waits about 3.1 s." in tests[1].conclusions


@pytest.mark.parametrize(
    "name", ["a|b", "<img src=x>", "[x](y) ![x](y)", "**x** _y_ `z` ~~w~~", "a\\|b &amp;", "http://x.invalid/`<b>|@me"]
)
def test_a_servers_text_stays_text_in_markdown(name):
    result = Scripted(info=ServerInfo("openai", "Scripted", model=name)).probe(budget_s=3)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown_report(sections(result)))
    cells = [token.children for token in tokens if token.type == "inline"]
    model = cells[[cell[0].content if cell else "" for cell in cells].index("model") + 1]
    assert {part.type for part in model} <= {"text", "code_inline"}
    assert "".join(part.content for part in model) == (name if "://" not in name else "http://x.invalid/'<b>¦@me")
