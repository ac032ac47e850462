"""Requests by the kernel's counters, on real servers, against the client's stopwatch."""

import json
import sys

import pytest

from bench.engines import start_ollama
from bench.sockets.client import Ask, poll, run_clients
from bench.sockets.watching import finished, score, start_mock, watched
from tests.cli.processes import fetch

pytestmark = [pytest.mark.live, pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the counters")]


def three_clients(url, model):
    """The first reply is long, so that the other two wait through several ticks even on a fast machine."""
    clients = [[Ask(tokens, pause_s=0.3 * turn)] for turn, tokens in enumerate((300, 100, 100))]
    return lambda: run_clients(url, model, clients)


@pytest.mark.parametrize("metrics", [False, True])
def test_llama_server_gets_a_row_for_each_request_with_its_wait_and_a_speed(llama_server, metrics):
    server = llama_server("-np", "1", metrics=metrics)
    lines, truths = watched(server.url, three_clients(server.url, None))
    result = score(finished(lines), truths)

    assert (result.found, result.extra) == (result.requests, 0) and result.found >= 2
    assert lines[-1]["total"]["generated_tokens"] == pytest.approx(sum(each.chunks for each in truths), rel=0.1)
    first, second, _ = sorted(truths, key=lambda each: each.first_token_s)
    waits_s = [row["queue_s"] for row in finished(lines)]
    assert waits_s[:2] == pytest.approx([0, first.last_token_s - second.began_s], abs=0.3)


def test_ollamas_queue_is_seen_and_its_polls_are_no_requests(tmp_path):
    def traffic():
        poll(server.url, ["/api/tags", "/api/ps"], 2)
        return three_clients(server.url, "smol")()

    with start_ollama(tmp_path) as server:
        fetch(f"{server.url}/api/generate", {"model": "smol", "options": {"num_thread": 1}})
        lines, truths = watched(server.url, traffic)
    result = score(finished(lines), truths)

    assert (result.found, result.extra) == (3, 0)
    assert max(line["now"]["waiting"] or 0 for line in lines) == 2


def test_downloads_and_embeddings_are_no_generations(tmp_path):
    def traffic():
        fetch(f"{server.url}/download")
        assert json.loads(fetch(f"{server.url}/v1/embeddings", {"input": "a text " * 50}))["data"]

    with start_mock(tmp_path) as server:
        lines, _ = watched(server.url, traffic)
    assert [row for row in finished(lines) if row["output_tokens"]] == []
    assert not lines[-1]["total"]["generated_tokens"]
