"""The figures that single requests give, against values worked out on paper."""

import pytest
from msgspec.structs import replace
from pytest import approx

from bench.sockets.traces import TRACES, play
from bench.sockets.watching import true_prefill_share
from phasetop.collectors.readings.engine import Counters, EngineReading, Quirks, Replica, ServerInfo
from phasetop.collectors.readings.request import Request, RequestReading
from phasetop.monitor.output.lines import Lines
from phasetop.monitor.output.snapshot_json import snapshot_json
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.report.tally import work_since
from phasetop.monitor.snapshot.server import ProbeSpeeds
from tests.monitor.requests.watched import Watched, stream


def counting(tokens_per_s, running=1, waiting=None):
    def engine(time_s):
        replica = Replica(running=running, waiting=waiting, counters=Counters(generated_tokens=tokens_per_s * time_s))
        return EngineReading(time_s, "ok", None, ServerInfo("llamacpp", "llama.cpp", model="small"), (replica,))

    return engine


def test_one_user_of_a_server_with_no_metrics():
    snapshots = Watched().run([stream(1, 100.5, ttft_s=2, tokens=301)], 10)
    reading, streaming, after = snapshots[2], snapshots[7], snapshots[10]
    assert (reading.running, reading.waiting, reading.prefilling, reading.now.prefill_share) == (1, 0, True, 1)
    assert (streaming.now.ttft.mean_s, streaming.now.itl.mean_s) == approx((2, 0.02))
    assert {"decode_tokens_per_s", "ttft_mean_s", "itl_mean_s", "prefill_share", "running"} <= streaming.estimated
    assert (after.idle, after.now.decode_tokens_per_s) == (True, 0)
    assert (after.total.generated_tokens, after.total.prefill_share) == approx((301, 0.25))
    assert "--proxy" in after.missing["cache_hit_rate"]


def test_streams_that_share_steps_add_their_rates_and_not_their_time():
    snapshot = Watched().run([stream(number, 100.5, tokens=1001) for number in range(8)], 18)[-1]
    now = snapshot.now
    assert (now.decode_tokens_per_s, now.steps_per_s, now.batch, now.itl.mean_s) == approx((400, 50, 8, 0.02), rel=0.01)
    assert (snapshot.running, snapshot.total.prefill_share) == approx((8, 1 / 17.5), rel=0.01)


@pytest.mark.parametrize(
    ("misses_last_tokens", "counted_per_s", "total"), [(True, 20, 301), (True, 40, 400), (False, 20, 200)]
)
def test_requests_make_up_a_total_only_where_the_engine_is_known_to_miss_tokens(
    misses_last_tokens, counted_per_s, total
):
    def engine(time_s):
        return replace(counting(counted_per_s)(time_s), quirks=Quirks(misses_last_tokens=misses_last_tokens))

    assert Watched(engine).run([stream(1, 100.5, tokens=301)], 10)[-1].total.generated_tokens == approx(total)


def test_a_reply_that_did_not_stream_counts_as_a_request_and_gives_no_ttft():
    whole = replace(stream(1, 100.5, source="proxy"), first_token_s=None, last_token_s=None, streams=False)
    snapshots = Watched().run([whole], 5)
    total = snapshots[-1].total
    assert (total.requests, total.ttft.samples) == (1, 0)
    assert work_since(total, snapshots[0].total).first_tokens == 1


def test_a_wait_in_the_queue_is_no_prefill():
    requests = [stream(turn, 100.5, ttft_s=1 + 3 * turn, started_s=100.5 + 3 * turn) for turn in range(3)]
    snapshots = Watched().run(requests, 10, shows_queue=True)
    assert [(each.running, each.waiting) for each in snapshots[1::3]] == [(1, 2), (1, 1), (1, 0), (0, 0)]
    total = snapshots[-1].total
    assert (total.prefill_share, total.ttft.mean_s, total.queue_s, total.prefill_s) == approx((1 / 3, 4, 3, 1))


def test_where_nothing_marks_the_queue_it_is_judged_by_the_streams_that_run_at_once():
    snapshot = Watched().run([stream(turn, 100.5, ttft_s=0.5 + 6.5 * turn, tokens=301) for turn in range(3)], 4)[-1]
    assert (snapshot.running, snapshot.waiting) == (1, 2)


def test_requests_that_do_not_stream_give_no_rate_and_no_queue():
    requests = [Request(number, "sockets", 100.5, ended_s=102.5 + 4 * number, streams=False) for number in range(3)]
    snapshot = Watched().run(requests, 5)[-1]
    assert (snapshot.running, snapshot.waiting, snapshot.now.decode_tokens_per_s) == (2, None, None)
    assert "do not stream" in snapshot.missing["decode_tokens_per_s"]


def test_what_the_engine_measures_stands_and_requests_give_the_rest():
    snapshot = Watched(counting(50)).run([stream(1, 100.5, tokens=1001), stream(2, 100.5, ttft_s=30)], 15)[-1]
    assert snapshot.now.decode_tokens_per_s == approx(50)
    assert "decode_tokens_per_s" not in snapshot.estimated | snapshot.from_requests
    assert (snapshot.running, snapshot.waiting, snapshot.total.ttft.mean_s) == (1, 1, 1)
    assert "waiting" in snapshot.estimated


def test_tokens_per_chunk_are_learned_from_the_engines_counter():
    (request,) = Watched(counting(150)).run([stream(1, 100.5, tokens=501)], 12)[-1].requests.recent
    assert request.decode_tokens_per_s == approx(150, rel=0.02)


def test_tokens_per_chunk_are_learned_from_a_probe():
    watched = Watched()
    watched.analysis.add(ProbeEvent(99.0, False, ProbeSpeeds(tokens_per_chunk=2.0)))
    assert watched.run([stream(1, 100.5)], 5)[-1].total.generated_tokens == approx(201)


def test_the_proxy_gives_exact_figures_and_the_cache():
    snapshot = Watched().through_proxy()
    assert (snapshot.now.cache_hit_rate, snapshot.total.prompt_tokens_computed) == approx((1 / 6, 1000))
    assert snapshot.now.ttft.p95_s == (1, 1)
    assert not {"ttft_mean_s", "itl_mean_s", "cache_hit_rate"} & snapshot.estimated


def test_seeing_only_some_requests_is_no_evidence_of_idleness():
    snapshot = Watched().run([], 3, partial="Only some are seen.")[-1]
    assert (snapshot.running, snapshot.idle) == (0, False)


def test_failed_and_abandoned_requests_are_counted_apart():
    failed = Request(1, "proxy", 100.2, ended_s=100.3, outcome="error", http_status=400)
    requests = [
        failed,
        stream(2, 100.5, source="proxy", outcome="abandoned"),
        stream(3, 101, source="proxy", outcome="ok"),
    ]
    total = Watched().run(requests, 6)[-1].total
    assert (total.ended_requests, total.failed_requests, total.abandoned_requests) == (3, 1, 1)
    assert total.end_to_end.samples == 1


def test_the_sockets_cannot_say_that_no_request_failed():
    assert Watched().run([stream(1, 100.5)], 5)[-1].total.failed_requests is None


def test_each_request_is_in_one_line_of_the_json():
    lines = [snapshot_json(each, each.time_s) for each in Watched().run([stream(1, 100.5), stream(2, 102)], 7)]
    first, second = (request for line in lines for request in line["finished"])
    assert (first["began"], first["ttft_s"], first["decode_tokens_per_s"]) == ("1970-01-01T00:01:40.500Z", 1, 50)
    assert (second["id"], second["outcome"], second["prompt_tokens"]) == (2, None, None)
    assert second["estimated"] == ["ttft_s", "duration_s", "decode_tokens_per_s", "output_tokens"]


def test_watch_prints_the_figures_of_a_server_with_no_metrics():
    *_, line = Lines().of(Watched().run([stream(1, 100.5, tokens=1001)], 15)[-1:], "12:00:00")
    assert line.split()[1:8] == ["–", "~50", "~0%", "–", "~20", "ms", "~1"]


def test_watch_says_once_why_no_requests_are_seen():
    watched, lines = Watched(), Lines()
    readings = (RequestReading(100.0 + tick, "sockets", problem="It is far away.") for tick in range(3))
    assert [line for each in readings for line in lines.of([watched.see(each)], "")].count("# It is far away.") == 1


def test_only_the_last_requests_are_kept():
    requests = [stream(number, 100.5 + number / 100, ttft_s=0.1, tokens=11) for number in range(3000)]
    snapshot = Watched().run(requests, 32)[-1]
    assert (len(snapshot.requests.recent), snapshot.total.ended_requests) == (500, 3000)
    assert snapshot.total.ttft.mean_s == approx(0.1)


@pytest.mark.parametrize("server", ["ollama", "llamacpp-1.0"])
def test_the_prefill_share_of_a_real_server_with_one_slot(server):
    readings, truths = play(TRACES / f"{server}.json.xz")
    truths = truths[1:7]  # after the model has loaded, and before anyone gives up
    watched = Watched()
    for reading in readings:
        if truths[0].began_s - 1 < reading.time_s < truths[-1].ended_s + 1.5:
            ours = [
                tuple(each for each in requests if truths[0].began_s - 0.05 < each.began_s < truths[-1].began_s + 0.05)
                for requests in (reading.in_flight, reading.finished)
            ]
            snapshot = watched.see(replace(reading, in_flight=ours[0], finished=ours[1]))
    assert snapshot.total.prefill_share == approx(true_prefill_share(truths), abs=0.05)
