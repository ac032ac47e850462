"""The load tester's answers: capacity within a target, cost, and limits on the whole run."""

import pytest

from phasetop.monitor.formats.render import markdown_report, plain_report
from phasetop.monitor.limits.parse import LimitError, parse_limit, parse_target
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.report.summary import Terms
from phasetop.monitor.report.text.as_json import report_json
from phasetop.monitor.report.text.page import report_html
from phasetop.monitor.report.text.sections import report_sections
from tests.monitor.recording.runs import Run, Scripted, report_of, sweep


def judged(script, *targets, limits=(), **prices):
    run = Run()
    script(Scripted(run))
    terms = Terms(tuple(map(parse_target, targets)), **prices)
    return report_of(run, terms, LimitWatch([parse_limit(each) for each in limits]))


def words(report):
    return " ".join(plain_report(report_sections([report])).split())


def test_the_report_leads_with_the_load_that_is_held_within_the_target():
    report = judged(sweep, "ttft_p95 < 2.5s")  # TTFT is 1.8 s at 16 and 5 s at 32
    found = report_json(report)["report"]["capacity"]

    assert (found["concurrency"], found["requests_per_s"], found["decode_tokens_per_s"]) == (16, 2, 400)
    assert (found["missed_at"], found["open_at"]) == ([32], [])
    assert found["targets"][0]["share_met"] == pytest.approx([58 / 70] * 2, abs=1e-5)
    assert words(report).startswith(
        "box: the answer → Within TTFT p95 < 2.5 s it holds 16 in flight: 2.0 requests and 400"
    )


def test_a_target_inside_a_bucket_is_left_open_and_not_counted_as_met():
    report = judged(sweep, "ttft_p95 < 2s")
    found = report_json(report)["report"]["capacity"]
    assert (found["concurrency"], found["open_at"]) == (8, [16])
    assert "At 16 it is left open" in words(report)


def test_a_level_that_is_fast_only_for_its_survivors_is_no_capacity():
    report = judged(lambda server: (server.work(6, running=2), server.work(6, running=8, failed=2)), "ttft_p95 < 1s")
    assert report_json(report)["report"]["capacity"]["concurrency"] == 2
    assert "12 failed. Latency counts only those that were served." in words(report)


def test_with_no_level_within_the_target_there_is_no_capacity():
    report = judged(sweep, "ttft_p95 < 0.1s")
    assert report_json(report)["report"]["capacity"]["concurrency"] is None
    assert "No level of load is known to meet" in words(report)


@pytest.mark.parametrize(("text", "hint"), [("ttft_p95 > 2s", "with < in place of >"), ("waiting < 3", "no target")])
def test_a_target_that_is_written_as_a_limit_is_refused(text, hint):
    with pytest.raises(LimitError, match=hint):
        parse_target(text)


def test_cost_counts_the_idle_time_too():
    def script(server):
        server.rest(11)
        server.work(10)

    assert judged(script, price_per_hour=3.6).cost_per_million_tokens == pytest.approx(0.02 / 2000 * 1e6)
    assert judged(script, price_per_kwh=0.36).cost_per_million_tokens == pytest.approx(3500e-7 / 2000 * 1e6)
    assert judged(lambda server: server.work(5, watts=None), price_per_kwh=0.36).cost_per_million_tokens is None


def test_an_overall_limit_passes_a_good_run_that_idles_at_both_ends_and_every_format_shows_it():
    limits = ("decode_tokens_per_s < 150", "decode_tokens_per_s < 150 overall", "decode_tokens_per_s < 250 overall")
    report = judged(lambda server: (server.rest(4), server.work(10), server.rest(4)), limits=limits)

    results = [(each["result"], each["worst"]) for each in report_json(report)["report"]["limits"]]
    assert results == [("broken", 0), ("passed", 200), ("broken", 200)]
    for text in (words(report), markdown_report(report_sections([report])), report_html([report], None)):
        assert ("250 overall" in text, "passed" in text, "broken" in text) == (True, True, True)
