import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from phasetop.monitor.limits.parse import parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.output.exporter import METRICS, Exporter
from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.server import Figures, Latency, Snapshot
from tests.monitor.recording.runs import Run, Scripted


def scraped(snapshots, breaches=(), exporter=None, **state):
    exporter = exporter or Exporter()
    exporter.show(snapshots, breaches, **state)
    families = text_string_to_metric_families(generate_latest(exporter.registry).decode())
    return {family.name.removeprefix("phasetop_"): family.samples for family in families}


def test_it_serves_the_figures_of_the_snapshot_and_says_which_are_estimates():
    run = Run()
    run.simulate("thermal-throttling", 15)
    (snapshot,) = run.seen[-1]
    metrics = scraped([snapshot])

    assert metrics["prefill_share_ratio"][0].value == snapshot.now.prefill_share > 0
    assert metrics["bandwidth_utilisation_ratio"][0].value == snapshot.bandwidth.utilisation > 0
    assert {each.labels["figure"]: each.value for each in metrics["estimated"]}["prefill_share"] == 1
    assert metrics["throttled"][0].value == 1
    assert [each.labels["id"] for each in metrics["finding"]] == [finding.id for finding in snapshot.findings] != []
    assert sum(each.value for each in metrics["findings"]) == len(snapshot.findings)


def test_what_is_unknown_has_no_sample():
    server = Scripted()
    working = server.work(3)
    server.go_down(2)
    down = scraped(server.run.seen[-1])

    assert scraped([working])["prefill_share_ratio"][0].value == pytest.approx(0.25)
    assert "bandwidth_utilisation_ratio" not in scraped([working])
    assert down["up"][0].value == 0
    assert not {"prefill_share_ratio", "busy_ratio", "findings"} & set(down)
    assert not {"up", "running", "findings"} & set(scraped([replace(working, connecting=True)]))


def test_a_limit_inside_a_bucket_is_not_served_as_broken():
    snapshots = [Scripted().work(3)]
    watch = LimitWatch([parse_limit(text) for text in ("ttft_p95 > 100ms", "ttft_p95 > 200ms", "ttft_p95 > 250ms")])
    metrics = scraped(snapshots, watch.check(snapshots))
    assert [each.labels["limit"] for each in metrics["limit_broken"]] == ["ttft_p95 > 100ms"]
    assert [each.labels["limit"] for each in metrics["limit_undecided"]] == ["ttft_p95 > 200ms"]


def test_no_name_can_add_a_label_or_a_line():
    name = 'a\\"} 1\nphasetop_up{target="b'
    metrics = scraped([Scripted(name=name, model=name).work(2)])
    assert [each.labels for each in metrics["up"]] == [{"target": name}]
    assert metrics["server_info"][0].labels["model"] == name


def values(metrics, name):
    return [each.value for each in metrics.get(name, ())]


def test_every_figure_of_the_table_has_a_metric():
    assert [name for name in FIGURES if not any(f"figure {name}," in row.help for row in METRICS.values())] == []


def test_latency_is_served_as_its_mean_and_the_bounds_of_its_percentile():
    metrics = scraped([Scripted().work(3, ttft_s=0.2, running=4, tokens=200)])
    assert values(metrics, "ttft_mean_seconds") == [pytest.approx(0.2)]
    assert values(metrics, "itl_mean_seconds") == [pytest.approx(0.02)]
    assert {each.labels["bound"]: each.value for each in metrics["ttft_p95_seconds"]} == {"low": 0.1, "high": 0.25}


def test_a_server_with_no_metrics_has_the_figures_of_its_requests():
    now, names = Figures(ttft=Latency(1.5)), frozenset({"ttft_mean_s"})
    metrics = scraped([Snapshot(1.0, "", "ollama", "ok", running=1, now=now, estimated=names, from_requests=names)])
    assert (values(metrics, "up"), values(metrics, "ttft_mean_seconds")) == ([1], [1.5])
    assert {each.labels["figure"]: each.value for each in metrics["estimated"]}["ttft_mean_s"] == 1


def test_outcomes_are_counters_that_never_fall():
    exporter, seen = Exporter(), []
    for abandoned in (0, 3, 2, 5):
        total = Figures(ended_requests=30, failed_requests=27, abandoned_requests=abandoned)
        metrics = scraped([Snapshot(1.0, "", "box", "ok", total=total)], exporter=exporter)
        seen += values(metrics, "abandoned_requests")
    assert seen == [0, 3, 3, 5]
    assert [(each.name, each.value) for each in metrics["failed_requests"]] == [("phasetop_failed_requests_total", 27)]
    assert "failed_requests" not in scraped([Snapshot(1.0, "", "box", "ok")])


def test_odd_has_a_sample_only_for_a_server_with_peers():
    alone = Snapshot(1.0, "", "alone", "ok")
    fleet = [alone, replace(alone, name="a", has_peers=True), replace(alone, name="b", has_peers=True, odd="errors")]
    assert {each.labels["target"]: each.value for each in scraped(fleet)["odd"]} == {"a": 0, "b": 1}


def test_with_no_server_and_a_failed_recording_it_says_so():
    metrics = scraped([], recording=False)
    assert (values(metrics, "targets"), values(metrics, "recording")) == ([0], [0])
