import pytest

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.snapshot import histograms
from tests.collectors.engines.test_vllm import latencies, scrape, vllm


def made(tokens, running=1, **more):
    return scrape(generation_tokens_total=tokens, num_requests_running=running, **more)


def test_the_first_reading_gives_no_rate():
    snapshot = vllm(made(2_000_000)).tick()
    assert (snapshot.now.decode_tokens_per_s, snapshot.missing["decode_tokens_per_s"]) == (
        None,
        "It needs a second reading.",
    )


def test_a_restart_is_a_new_baseline_and_the_total_carries_on():
    server = vllm(made(8900))
    rates = [server.tick(metrics=made(tokens)) for tokens in (8900, 9000, 20, 120)]
    assert [each.now.decode_tokens_per_s for each in rates] == [None, 100, None, 100]
    assert (rates[-1].total.generated_tokens, rates[-1].restarts) == (220, 1)


def test_a_new_start_time_is_a_restart_even_if_the_counters_are_higher():
    server = vllm(made(5) + "process_start_time_seconds 1\n")
    server.tick()
    snapshot = server.tick(metrics=made(900_000) + "process_start_time_seconds 2\n")
    assert (snapshot.restarts, snapshot.now.decode_tokens_per_s) == (1, None)


def test_the_window_forgets():
    server = vllm(made(0))
    counts = [0, *range(1000, 1200, 10)]
    assert [server.tick(metrics=made(count)).now.decode_tokens_per_s for count in counts][10:12] == [109, 10]


def test_the_rate_is_true_from_the_start_of_a_spell_and_zero_at_its_end():
    server = vllm(made(0, 0))
    script = [(0, 0)] * 8 + [(20, 1), (70, 1), (120, 1), (130, 0)]
    assert [server.tick(metrics=made(*each)).now.decode_tokens_per_s for each in script][-3:] == [50, 50, 0]


def test_short_requests_between_polls_are_not_idleness():
    server = vllm(made(0, 0))
    ticks = [server.tick(metrics=made(30 * at, 0, **latencies((0.1 * at, at)))) for at in range(6)]
    assert ticks[-1].now.decode_tokens_per_s == 30


def test_a_suspend_causes_no_spike():
    server = vllm(made(0))
    server.tick()
    assert server.tick(3600, metrics=made(360_000)).now.decode_tokens_per_s is None
    assert server.tick(metrics=made(360_100)).now.decode_tokens_per_s == 100


def test_a_server_that_falls_silent_is_stale_with_the_age_of_its_figures():
    server = vllm(made(0))
    last = server.tick()
    silent = server.analysis.tick(last.time_s + 7)
    assert (silent.status, silent.age_s, silent.running) == ("stale", 7, None)


def test_a_latency_that_left_the_window_is_held_with_its_age_but_is_not_now():
    server = vllm(made(0, **latencies()))
    server.tick()
    snapshot = [server.tick(metrics=made(1, 0, **latencies((0.4, 1)))) for _ in range(31)][-1]
    held = snapshot.held["ttft_mean_s"]
    assert (snapshot.now.ttft.mean_s, held.figures.ttft.mean_s, held.age_s) == (None, 0.4, 30)


@pytest.mark.parametrize(("share", "bucket"), [(0.1, (0, 1)), (0.5, (1, 2.5)), (0.9, (1, 2.5)), (0.95, (2.5, None))])
def test_a_percentile_is_its_bucket(share, bucket):
    assert histograms.percentile(Histogram(20, 10, (1, 2.5), (1, 9)), share) == bucket


def test_histograms_with_other_edges_merge_on_those_that_they_share():
    merged = histograms.merged(Histogram(1, 4, (1, 2), (1, 4)), Histogram(2, 5, (2, 3), (3, 5)))
    assert merged == Histogram(3, 9, (2,), (7,))


def test_a_reply_that_misses_its_tick_still_reaches_the_chart():
    server = vllm(made(0))
    server.tick()
    before = server.tick(metrics=made(100))
    server.analysis.tick(before.time_s + 1.4)
    server.routes["/metrics"] = made(115)
    server.endpoint.now_s += 1.5
    server.analysis.add(server.source.read())
    history = server.tick(0.5, metrics=made(165)).history
    assert [point.decode_tokens_per_s for point in history] == [None, 100, 10, 100]
