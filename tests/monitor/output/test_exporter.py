from dataclasses import replace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from phasetop.monitor.limits.parse import parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.output.exporter import Exporter
from tests.monitor.recording.runs import Run, Scripted


def scraped(snapshots, breaches=()):
    exporter = Exporter()
    exporter.show(snapshots, breaches)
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
    assert scraped([replace(working, connecting=True)]) == {}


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
