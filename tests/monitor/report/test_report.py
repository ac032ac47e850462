import itertools
import random

import pytest
from msgspec.structs import replace

from phasetop.monitor.pipeline import Marker
from phasetop.monitor.report import events as report_events
from phasetop.monitor.report import tally as report_tally
from phasetop.monitor.report.capacity import saturation
from phasetop.monitor.report.comparison import compare_runs, paired
from phasetop.monitor.report.levels import band_of
from phasetop.monitor.report.summary import RunReport
from phasetop.monitor.snapshot.findings import Diagnosis, Finding
from phasetop.monitor.snapshot.server import Snapshot
from tests.monitor.recording.runs import Run, Scripted, report_of, sweep


def scripted(script, **server):
    run = Run()
    script(Scripted(run, **server))
    return report_of(run)


def test_rates_and_energy_cover_the_busy_time_only():
    report = scripted(lambda server: (server.rest(6), server.work(10, kv=0.7, waiting=3), server.rest(5)))

    assert (report.duration_s, report.busy.span_s) == (20, 10)
    assert (report.busy.decode_tokens_per_s, report.busy.prefill_tokens_per_s) == (200, 600)
    assert report.peaks == {"running": 4, "waiting": 3, "kv_occupancy": 0.7, "temperature_c": 70}
    assert (report.energy_j, report.energy_per_token_j) == (10 * 300 + 10 * 50, 1.5)
    assert report.throttled_s == 0


def test_throttled_time_is_its_own_length_and_not_the_windows():
    report = scripted(lambda server: (server.work(12), server.work(4, hot=True), server.work(15)))
    assert report.throttled_s == pytest.approx(4, abs=0.3)
    assert list(report.throttled_by_s) == ["hardware_thermal"]


def test_what_could_not_be_read_is_missing_and_not_zero():
    report = scripted(lambda server: server.work(5, watts=None))
    assert (report.energy_j, report.energy_per_token_j) == (None, None)
    assert scripted(lambda server: server.go_down(3)).throttled_s is None


def test_each_level_has_its_own_figures_and_the_knee_is_found():
    levels = scripted(sweep).levels.listed()

    assert [level.held for level in levels] == [1, 2, 4, 8, 16, 32]
    assert [level.work.decode_tokens_per_s for level in levels] == [50, 100, 200, 400, 400, 400]
    assert [level.whole.ttft.mean_s for level in levels] == pytest.approx([0.2, 0.2, 0.2, 0.2, 1.8, 5.0])
    assert [level.whole.itl.mean_s for level in levels] == pytest.approx([0.02] * 6)
    assert levels[4].whole.ttft.p95_s == (1.0, 2.5)
    assert (saturation(levels).concurrency, saturation(levels).busiest.held) == (8, 32)


@pytest.mark.parametrize("users", [(1, 2, 4, 8), (8,), ()])
def test_saturation_needs_a_higher_level_that_gained_nothing(users):
    assert saturation(scripted(lambda server: (server.rest(2), sweep(server, users))).levels.listed()) is None


def test_a_lasting_queue_is_saturation_at_the_load_that_was_served():
    assert saturation(scripted(lambda server: sweep(server, (27,))).levels.listed()).concurrency == 8


def test_a_brief_fast_level_as_the_load_drains_is_not_the_knee():
    def script(server):
        sweep(server, (2, 8))
        server.work(4, running=4, tokens=500)

    assert saturation(scripted(script).levels.listed()) is None


def test_bands_cover_every_concurrency_once():
    bands = sorted({band_of(count) for count in range(1, 300)})
    assert bands[:8] == [(1, 1), (2, 2), (3, 3), (4, 4), (5, 6), (7, 8), (9, 12), (13, 16)]
    assert [low for low, _ in bands[1:]] == [high + 1 for _, high in bands[:-1]]
    assert band_of(31.5) == band_of(32)


def test_an_outage_is_on_the_timeline_and_its_work_is_in_the_totals_but_in_no_rate():
    def script(server):
        server.work(5)
        server.go_down(10)
        server.restart()
        server.work(1, tokens=5000)
        server.run.post(None, Marker(16.5, "back"))
        server.work(4)

    report = scripted(script)
    events = [(each.kind, each.began_s, each.ended_s) for each in report.events.listed if each.kind != "finding"]

    assert events == [("outage", 5, 15), ("restart", 15, 15), ("marker", 16, 16)]
    assert report.last.total.generated_tokens == 8 * 200 + 5000
    assert report.busy.decode_tokens_per_s == 200
    assert [work is None for _, work in report.columns.in_order()].count(True) == 1


def test_a_finding_that_flaps_for_days_takes_bounded_room_and_is_still_counted():
    quiet, report = Snapshot(0.0, "", "box", "ok"), RunReport()
    for second in range(1000):
        severity = "critical" if second == 501 else "warning"
        findings = (Finding("queueing", severity, f"at {second}"),) * (second % 2)
        report.add([replace(quiet, time_s=second, diagnosis=Diagnosis(findings=findings))], second)

    events = report.targets[0].events
    assert (len(events.listed), events.left_out) == (report_events.MAX_EVENTS, 500 - report_events.MAX_EVENTS)
    assert (events.listed[1].began_s, events.listed[1].ended_s) == (3, 4)
    assert [(held.finding.summary, held.held_s) for held in events.findings()] == [("at 501", 500)]


def test_the_charts_of_a_long_run_have_few_columns_and_lose_no_work():
    columns = report_tally.Columns()
    for second in range(5000):
        peak = 0.9 if second == 1234 else 0.1
        columns.add(report_tally.Tally(1.0, generated_tokens=7.0, time_moment=second + 0.5, peak_kv_occupancy=peak))

    works = [work for _, work in columns.in_order()]
    assert report_tally.MAX_COLUMNS / 2 < len(works) <= report_tally.MAX_COLUMNS
    assert sum(work.generated_tokens for work in works) == 35_000
    assert max(work.peak_kv_occupancy for work in works) == 0.9


def test_a_comparison_knows_which_way_is_better_and_what_cannot_be_told():
    before = scripted(lambda server: server.work(8, ttft_s=0.2, tokens=200))
    after = scripted(lambda server: server.work(8, ttft_s=0.8, tokens=240, watts=365.0))
    comparison = compare_runs(before, after)
    changes = {each.name: (each.share, each.verdict) for each in comparison.changes}

    assert changes["decode_tokens_per_s"] == (pytest.approx(0.2), "better")
    assert changes["ttft_mean_s"] == (pytest.approx(3.0), "worse")
    assert changes["ttft_p95_s"] == (None, "worse")
    assert changes["itl_p95_s"] == (None, None)  # the same bucket
    assert changes["energy_per_token_j"][1] == "same"
    assert not comparison.unlike_load


def test_a_comparison_notices_that_the_load_differed():
    light, heavy = (scripted(lambda server, users=users: server.work(8, running=users)) for users in (2, 8))
    assert [each.name for each in compare_runs(light, heavy).unlike_load] == ["concurrency"]


def test_fleets_are_paired_by_name_and_lone_servers_regardless():
    a, b, c = (scripted(lambda server: server.work(2), name=name) for name in "abc")
    assert paired([a], [b]) == [(a, b)]
    assert paired([a, b], [c, b]) == [(b, b)]


def test_the_charts_follow_the_devices_power_and_leave_out_what_was_not_read():
    report = scripted(lambda server: (server.work(3), server.work(2, watts=None), server.rest(2)))
    columns = [work for _, work in report.columns.in_order()]
    assert [work.power_watts for work in columns] == [300, 300, None, None, 50, 50]
    assert {work.peak_temperature_c for work in columns} == {70}


def test_a_wait_served_at_a_high_level_is_not_blamed_on_the_level_that_the_queue_drains_to():
    def script(server):
        server.work(6, running=8, ttft_s=0.2)
        server.work(6, running=8, waiting=24, ttft_s=4.0)
        server.work(3, running=8, ttft_s=4.0)

    assert [level.work.ttft.mean_s for level in scripted(script).levels.listed()] == pytest.approx([0.2, 4.0])


def test_a_difference_within_the_spread_of_each_run_is_no_change():
    def noisy(seed, tokens):
        chance = random.Random(seed)
        return scripted(lambda s: [s.work(4, tokens=round(tokens * chance.uniform(0.7, 1.3))) for _ in range(12)])

    def verdict(before, after):
        return next(each.verdict for each in compare_runs(before, after).changes if each.name == "decode_tokens_per_s")

    equal = [noisy(seed, 200) for seed in range(20)]
    rates = [each.busy.decode_tokens_per_s for each in equal]
    assert max(rates) / min(rates) > 1.1
    verdicts = [verdict(*pair) for pair in itertools.combinations(equal, 2)]
    assert verdicts.count("same") / len(verdicts) > 0.97
    assert {verdict(each, noisy(9, 110)) for each in equal} == {"worse"}


def test_a_load_that_only_wavers_is_not_called_saturated():
    def script(server):
        for running in (8, 16):
            server.work(6, running=running, itl_s=0.02)

    assert saturation(scripted(script).levels.listed()) is None


def test_a_server_that_takes_seconds_to_reply_has_no_outage_and_its_figures_show_their_age():
    def script(server):
        for _ in range(8):
            server.second(tokens=800)
            for _ in range(4):
                server.run.tick(server.run.time_s + 1)

    run = Run()
    script(Scripted(run))
    report = report_of(run)
    assert ([each.kind for each in report.events.listed], report.busy.decode_tokens_per_s) == ([], 200)
    assert [snapshot.age_s for (snapshot,) in run.seen[-4:]] == [None, None, None, 3]
