"""The counters of real servers, recorded beside a client's stopwatch by `bench.sockets.traces`."""

import pytest

from bench.sockets.traces import TRACES, play

SERVERS = sorted(path.name.removesuffix(".json.xz") for path in TRACES.iterdir())


def requests_with_truth(server):
    readings, truths = play(TRACES / f"{server}.json.xz")
    requests = sorted((each for reading in readings for each in reading.finished), key=lambda each: each.began_s)
    return list(zip(requests, truths, strict=True))


@pytest.mark.parametrize("server", SERVERS)
def test_every_request_is_found_once_and_no_poll_is(server):
    for request, truth in requests_with_truth(server):
        assert request.began_s == pytest.approx(truth.began_s, abs=0.02)
        assert (request.outcome == "abandoned") == truth.abandoned


@pytest.mark.parametrize("server", SERVERS)
def test_ttft_and_speed_agree_with_the_client(server):
    streams = [(request, truth) for request, truth in requests_with_truth(server) if truth.ttft_s]
    assert len(streams) == 9
    for request, truth in streams:
        assert request.ttft_s == pytest.approx(truth.ttft_s, rel=0.05, abs=0.1)
        is_brief = truth.last_token_s - truth.first_token_s < 1
        assert request.decode_tokens_per_s == pytest.approx(truth.tokens_per_s, rel=0.07 if is_brief else 0.05)


def test_ollamas_runner_times_a_reply_that_does_not_stream():
    request, truth = requests_with_truth("ollama")[-1]
    assert (request.model, request.output_tokens) == ("smol:latest", 60)
    assert request.decode_tokens_per_s == pytest.approx(truth.server_tokens_per_s, rel=0.07)


def test_ollamas_queue_is_seen():
    readings, _ = play(TRACES / "ollama.json.xz")
    fullest = max((reading.in_flight for reading in readings), key=len)
    assert [request.started_s is None for request in fullest] == [False, True, True]
