import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from bench.virtual import VirtualEndpoint
from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.transport.http import ReplyTimeout, TransportError
from tests.demo.client import CHAT, ask, chat_body, idle, passage, read_answer


@pytest.fixture
def endpoint():
    return VirtualEndpoint(idle())


def test_only_sleeping_and_reading_move_the_clock(endpoint):
    endpoint.get_patiently(["/metrics", "/version"], lambda: True)
    assert endpoint.clock() == 0
    endpoint.another().sleep(2.5)
    assert endpoint.clock() == 2.5
    assert ask(endpoint, "tides", 10).times_s[-1] == endpoint.clock()


def test_threads_share_a_batch_and_lose_no_time_between_requests(endpoint):
    together = threading.Barrier(6)

    def work(number):
        together.wait()
        return [ask(endpoint, passage(f"topic {number} turn {turn}", 100), 20) for turn in range(2)]

    with ThreadPoolExecutor(6) as pool:
        workers = list(pool.map(work, range(6)))
    assert endpoint.simulation.truth().steps == 40
    assert all(first.sent_s == 0 and second.sent_s == first.times_s[-1] for first, second in workers)


def test_a_thread_started_by_a_reader_sends_at_that_point_and_stalls_it(endpoint):
    with ThreadPoolExecutor(1) as pool, endpoint.stream(CHAT, chat_body("tides", 40), 60.0) as stream:
        started_s, _ = next(stream.reads)
        intruder = pool.submit(ask, endpoint, passage("pears", 4000), 1)
        endpoint.sleep(0.1)
        assert not intruder.done()
        pool.shutdown(wait=False)
        times_s = read_answer(stream).times_s
    assert intruder.result().sent_s == started_s
    assert max(after - before for before, after in pairwise(times_s)) > 0.2


def test_hanging_up_frees_the_slot_and_reaches_no_request_histogram(endpoint):
    with endpoint.stream(CHAT, chat_body("tides", 500), 60.0) as stream:
        next(stream.reads)
    endpoint.sleep(1)
    [seen] = EngineSource(endpoint).read().replicas
    assert (seen.running, seen.kv_occupancy, seen.counters.generated_tokens) == (0, 0, 1)
    assert (seen.latencies.ttft.count, seen.latencies.decode.count) == (1, 0)


def test_abort_breaks_only_the_endpoints_own_streams(endpoint):
    other = endpoint.another()
    with (
        endpoint.stream(CHAT, chat_body("tides", 20), 60.0) as kept,
        other.stream(CHAT, chat_body("pears", 20), 60.0) as broken,
    ):
        next(broken.reads)
        other.abort()
        with pytest.raises(TransportError):
            next(broken.reads)
        assert read_answer(kept).usage["completion_tokens"] == 20


def test_a_wait_times_out_on_the_virtual_clock(endpoint):
    with pytest.raises(ReplyTimeout), endpoint.stream(CHAT, chat_body(passage("tides", 20000), 1), 1.0) as stream:
        next(stream.reads)
    assert endpoint.clock() == 1.0
