"""A wait behind full slots is told from prefill, on a server whose replies do not show where it ends."""

from msgspec.structs import replace
from pytest import approx

from phasetop.collectors.readings.engine import EngineReading, Quirks, ServerInfo
from phasetop.collectors.readings.process import Launch
from tests.monitor.requests.watched import Watched, stream


def with_slots(slots, is_only_limit=True):
    info = ServerInfo("llamacpp", "llama.cpp", model="small", launch=Launch(slots=slots))
    quirks = Quirks(waits_only_for_slots=is_only_limit)
    return lambda time_s: EngineReading(time_s, "no_metrics", "They are off.", info, quirks=quirks)


def waits_s(snapshot):
    return {each.id: each.queue_s for each in snapshot.requests.recent}


def in_turn(slots, count):
    """All come at once. Each is read for 1 s and streams for 2 s."""
    return [stream(number, 100.5, ttft_s=1 + 3 * (number // slots)) for number in range(count)]


def test_one_slot_serves_three_clients_in_turn():
    last = Watched(with_slots(1)).run(in_turn(1, 3), 10)[-1]
    assert waits_s(last) == approx({0: 0, 1: 3, 2: 6})
    assert dict(last.diagnosis.wait_s) == approx({"queue": 3, "prefill": 1, "decode": 2})
    assert all("queue_s" in each.estimated for each in last.requests.recent)


def test_two_slots_serve_two_at_a_time():
    assert waits_s(Watched(with_slots(2)).run(in_turn(2, 4), 8)[-1]) == approx({0: 0, 1: 0, 2: 3, 3: 3})


def test_a_long_prompt_that_later_requests_overtake_did_not_wait():
    short = [stream(number, 98.5 + 3 * number) for number in (1, 2, 3)]
    last = Watched(with_slots(2)).run([stream(0, 100.5, ttft_s=11), *short], 15)[-1]
    assert waits_s(last) == {0: 0, 1: 0, 2: 0, 3: 0}


def test_a_client_that_left_the_queue_held_no_slot():
    left = replace(stream(1, 100.5), first_token_s=None, last_token_s=None, ended_s=104.2, outcome="abandoned")
    last = Watched(with_slots(1)).run([stream(0, 100.5), left, stream(2, 100.7, ttft_s=3.8)], 8)[-1]
    assert waits_s(last)[2] == approx(2.8)


def test_more_streams_than_slots_give_no_wait():
    requests = [stream(0, 100.5), stream(1, 100.7)]
    assert waits_s(Watched(with_slots(1)).run(requests, 5)[-1])[1] is None


def test_slots_give_no_wait_on_an_engine_with_other_limits_or_where_some_requests_are_unseen():
    other_limits = Watched(with_slots(1, is_only_limit=False)).run(in_turn(1, 2), 8)
    partial = Watched(with_slots(1)).run(in_turn(1, 2), 8, partial="Only some are seen.")
    assert waits_s(other_limits[-1]) == waits_s(partial[-1]) == {0: None, 1: None}


def test_the_proxys_exact_records_get_no_estimate():
    last = Watched(with_slots(1)).run([stream(0, 100.5), stream(1, 100.7, ttft_s=3.8, source="proxy")], 8)[-1]
    assert waits_s(last) == {0: 0, 1: None}


def test_a_wait_that_cannot_be_told_from_prefill_is_not_called_prefill():
    snapshots = Watched().run(in_turn(1, 3), 10)
    assert any(each.waiting for each in snapshots)
    assert snapshots[-1].diagnosis.wait_s == ()
    assert dict(Watched().run(in_turn(1, 1), 5)[-1].diagnosis.wait_s) == approx({"prefill": 1, "decode": 2})
