import pytest
from msgspec.structs import replace

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.serving.fleet import comparisons, fleet_totals, merged_latency, odd_one_out
from phasetop.monitor.snapshot import histograms
from phasetop.monitor.snapshot.server import Latency, Snapshot
from tests.monitor.recording.runs import Scripted

DOWN = Snapshot(5.0, "", "dead", "down")


def server(name, model="tiny", **load):
    return Scripted(name=name, model=model).work(5, **load)


def test_totals_merge_histograms_and_weigh_means_by_their_samples():
    fast, slow = server("a", requests=99, ttft_s=0.2, tokens=400), server("b", requests=1, ttft_s=4.2, waiting=3)
    totals = fleet_totals([fast, slow, DOWN])

    assert (totals.servers, totals.answering, totals.running, totals.waiting) == (3, 2, 8, 3)
    assert totals.decode_tokens_per_s == 600
    assert totals.ttft.mean_s == pytest.approx(0.24)
    assert (totals.ttft.p95_s, totals.ttft.worst_s) == ((0.1, 0.25), (2.5, 5.0))
    assert totals.itl.mean_s == pytest.approx(8 / 600)


def test_a_fleet_that_is_all_down_has_no_figures_rather_than_zeros():
    totals = fleet_totals([DOWN])
    assert (totals.running, totals.decode_tokens_per_s, totals.ttft.mean_s) == (None, None, None)


def test_unlike_buckets_merge_on_the_edges_that_they_share():
    one = histograms.latency(Histogram(3.0, 10, (0.2, 0.5, 1.0), (0, 10, 10)), 0.3)
    other = histograms.latency(Histogram(7.0, 10, (0.1, 0.6, 1.0), (0, 0, 10)), 0.7)
    assert merged_latency([(one, 10), (other, 10)]).p50_s == (0.0, 1.0)


def test_a_server_with_only_a_mean_leaves_the_fleet_without_percentiles():
    assert merged_latency([(server("a").now.ttft, 1), (Latency(0.6), 1)]) == Latency(pytest.approx(0.4))


@pytest.mark.parametrize(
    ("load", "why"),
    [
        ({"ttft_s": 2.0}, "TTFT 2.0 s against 200 ms"),
        ({"tokens": 200}, "ITL 40 ms against 20 ms"),
        ({"waiting": 9}, "waiting 9 against 0"),
        ({"running": 0, "tokens": 0, "requests": 0}, "running 0 against 8"),
        ({"kv": 0.95}, "KV 95% against 30%"),
    ],
)
def test_the_one_that_differs_is_named(load, why):
    usual = {"running": 8, "tokens": 400}
    assert odd_one_out([server("a", **usual), server("b", **usual | load), server("c", **usual)]) == {"b": why}


def test_noise_and_other_models_are_not_odd():
    assert not odd_one_out([server("a", ttft_s=0.02), server("b", ttft_s=0.09, waiting=2), server("c", ttft_s=0.02)])
    assert not odd_one_out([server("a"), server("b"), server("big", "70B", ttft_s=3.0)])
    assert not odd_one_out([server("alone", ttft_s=9.0)])


def test_of_two_only_the_one_that_fares_worse_is_odd():
    assert list(odd_one_out([server("a", running=1, tokens=50), server("b", running=30, tokens=600)])) == ["b"]


def test_a_dead_server_is_odd_unless_most_are():
    assert odd_one_out([server("a"), DOWN]) == {"dead": "down while the others answer"}
    assert not odd_one_out([server("a"), DOWN, replace(DOWN, name="gone")])


def test_a_server_with_more_engines_is_not_odd_for_doing_more():
    small, large = server("small", running=8, waiting=2), server("large", running=8, waiting=2)
    large = replace(large, running=32, waiting=8, replicas=large.replicas * 4)
    assert odd_one_out([small, large]) == {}


def ending(name, ended, failed=0, abandoned=0, **load):
    snapshot = server(name, **load)
    now = replace(snapshot.now, ended_requests=ended, failed_requests=failed, abandoned_requests=abandoned)
    return replace(snapshot, now=now)


def test_the_server_that_fails_its_requests_is_odd_although_it_is_the_faster():
    assert odd_one_out([ending("a", 20, ttft_s=2.0), ending("b", 20, failed=10)]) == {"b": "errors 50% against 0%"}
    assert odd_one_out([ending("a", 20), ending("b", 20, abandoned=15)]) == {"b": "abandoned 75% against 0%"}


def test_a_stray_error_and_errors_that_all_share_are_not_odd():
    assert not odd_one_out([ending("a", 4), ending("b", 4, failed=1)])
    assert not odd_one_out([ending("a", 20, failed=9), ending("b", 20, failed=11)])


def test_only_a_server_with_peers_is_compared():
    fleet = [server("a"), server("b", waiting=9), server("big", "70B")]
    assert comparisons(fleet) == {"a": None, "b": "waiting 9 against 0"}


def test_a_replica_that_differs_makes_its_server_odd():
    usual, queued = (server("", waiting=waiting).replicas[0] for waiting in (0, 9))
    replicas = (usual, replace(queued, latest=replace(queued.latest, name="1")))
    assert comparisons([replace(server("a"), replicas=replicas)]) == {"a": "replica #1: waiting 9 against 0"}
