"""Requests from scripted connections: each generation once and on time, and nothing else."""

from random import Random

import pytest

from phasetop.collectors.sockets.tracker import Layout
from tests.collectors.sockets.wire import CHUNK, FRAMINGS, HEADERS, PING, PORT, RUNNER, Link, finished, watch

MANAGER = Layout(PORT, "small", {RUNNER: "small"})


def assert_timed(requests, sent):
    assert [request.began_s for request in requests] == pytest.approx([each.began_s for each in sent], abs=0.01)
    for request, truth in zip(requests, sent, strict=True):
        assert request.ttft_s == pytest.approx(truth.ttft_s, rel=0.05, abs=0.1)
        assert request.decode_tokens_per_s == pytest.approx(truth.tokens_per_s, rel=0.05)
        assert request.outcome is None


def assert_nothing(readings):
    assert not any(reading.in_flight or reading.finished for reading in readings)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("rate", [4, 30, 200, 1000])
@pytest.mark.parametrize("reused", [False, True])
def test_each_stream_is_seen_once_with_its_ttft_and_speed(framing, rate, reused):
    random, links, sent, time_s = Random(f"{framing} {rate} {reused}"), [], [], 0.5
    for _ in range(8):
        links += [] if reused and links else [Link()]
        tokens, prefill_s = max(round(rate * random.uniform(1, 2)), 12), random.uniform(0.05, 1.5) + 1 / rate
        sent.append(links[-1].stream(time_s, tokens, rate, prefill_s, random.choice([0, 0.7]), framing, random))
        if not reused:
            links[-1].close(sent[-1].ended_s + 0.001, by_server=random.random() < 0.5)
        time_s = sent[-1].ended_s + random.choice([0.002, 0.05, 0.6])
    assert_timed(finished(watch(links, time_s + 2)), sent)


def test_a_stream_in_flight_has_its_tokens_so_far():
    link = Link()
    link.stream(0.25, 200, 40, prefill_s=1.5)
    readings = watch([link], 4)
    (reading_prompt,), (streaming,) = readings[1].in_flight, readings[4].in_flight
    assert (reading_prompt.first_token_s, reading_prompt.id, reading_prompt.client) == (None, streaming.id, "127.0.0.1")
    assert streaming.output_tokens == pytest.approx(90, abs=2)


def test_headers_that_come_with_a_free_slot_mark_the_end_of_the_wait():
    links = [Link(), Link()]
    for link, began_s in zip(links, (0.25, 5.25), strict=True):
        link.stream(began_s, 40, 40, prefill_s=1, wait_s=2, framing="late-headers")
    readings = watch(links, 11)
    assert [each.started_s - each.began_s for each in finished(readings)] == pytest.approx([2, 2], abs=0.02)
    assert readings[-1].shows_queue


def test_a_stall_with_pings_is_the_worst_gap_and_splits_nothing():
    link = Link()
    link.stream(0.25, 80, 40)
    link.outputs = [(time_s + 6 * (time_s > 1.5), size) for time_s, size in link.outputs]
    link.outputs = sorted([*link.outputs, (3.5, PING), (5.5, PING)], key=lambda write: write[0])
    (request,) = finished(watch([link], 11))
    assert request.worst_gap_s == pytest.approx(6, abs=0.1)
    assert request.output_tokens == pytest.approx(80, abs=2)


def test_merged_segments_are_counted_by_their_bytes():
    link = Link()
    link.stream(0.25, 30, 30, ends=False)
    link.outputs += [(link.outputs[-1][0] + turn / 6, 5 * CHUNK) for turn in range(1, 13)] + [(3.8, 24)]
    (request,) = finished(watch([link.close(3.9)], 5))
    assert request.output_tokens == pytest.approx(90, abs=2)


def test_a_stream_that_began_before_the_first_look_has_a_speed_and_no_ttft():
    link = Link()
    link.stream(0.25, 300, 50)
    (request,) = finished(watch([link], 9, from_s=2))
    assert (request.joined_late, request.ttft_s) == (True, None)
    assert request.decode_tokens_per_s == pytest.approx(50, rel=0.03)


def test_a_request_that_waited_before_the_first_look_has_its_whole_ttft():
    link = Link()
    sent = link.stream(0.25, 100, 50, wait_s=6)
    readings = watch([link], 11, from_s=3)
    assert len(readings[0].in_flight) == 1
    assert_timed(finished(readings), [sent])


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("leaves_s", [6.5, 8.5])
def test_a_client_that_leaves_before_or_during_its_reply_has_abandoned_it(framing, leaves_s):
    before, leaving = Link(), Link()
    before.stream(0.25, 40, 40, framing=framing)
    leaving.stream(4.25, 400, 40, prefill_s=3, framing=framing)
    requests = finished(watch([before, leaving.close(leaves_s)], 11))
    assert [each.outcome for each in requests] == [None, "abandoned"]
    assert requests[1].duration_s == pytest.approx(leaves_s - 4.25, abs=0.15)


def test_a_reply_that_does_not_stream_has_only_its_duration():
    (request,) = finished(watch([Link().ask(0.25, 900, 1500, takes_s=3)], 6))
    assert (request.streams, request.ttft_s, request.output_tokens) == (False, None, None)
    assert request.duration_s == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("every_s", [0.01, 0.1, 0.33, 1.0])
@pytest.mark.parametrize(("size", "reply_size"), [(80, 150), (600, 160), (600, 900), (300, 60_000)])
def test_a_front_end_that_polls_makes_no_request(every_s, size, reply_size):
    kept, others = Link(), []
    for turn in range(round(4 / every_s)):
        kept.ask(0.2 + turn * every_s, size, reply_size)
        others.append(Link().ask(0.21 + turn * every_s, size, reply_size).close(0.25 + turn * every_s))
    assert_nothing(watch([kept, *others], 30))


def test_a_poll_that_a_busy_server_answers_late_is_still_a_poll():
    streaming, polling = Link(), Link().ask(2.25, 400, 900).ask(4.25, 400, 900, takes_s=3)
    streaming.stream(0.25, 400, 40)
    readings = watch([streaming, polling], 12, busy=True)
    assert {request.id for reading in readings for request in reading.in_flight + reading.finished} == {1}


def test_a_scrape_that_is_always_slow_is_known_after_the_first():
    link = Link()
    for turn in range(3):
        link.ask(0.25 + 5 * turn, 330, 40_000, takes_s=2)
    readings = watch([link], 15)
    assert not finished(readings)
    assert_nothing(readings[5:])


def test_an_embedding_and_a_download_are_no_generations():
    download = Link().ask(0.25, 200, HEADERS)
    download.outputs += [(0.3 + turn / 100, 32768) for turn in range(300)]
    assert not finished(watch([Link().ask(0.25, 900, 16_000, takes_s=1.5), download.close(3.5)], 6))


def test_a_feed_of_heartbeats_is_no_generation():
    link = Link().ask(0.25, 110, HEADERS)
    link.outputs += [(1.25 + turn, 120) for turn in range(12)]
    assert_nothing(watch([link.close(13.5)], 15))


def test_under_a_manager_the_runner_gives_the_wait_and_the_model():
    runner, links, sent = Link(RUNNER), [Link(), Link(), Link()], []
    for turn, link in enumerate(links):
        started_s = 0.5 + 2.5 * turn
        runner.ask(started_s - 0.002, 130, 134).stream(started_s, 60, 40, prefill_s=0.8)
        sent.append(link.stream(0.25 + 0.1 * turn, 60, 40, prefill_s=0.8, wait_s=started_s - 0.25 - 0.1 * turn))
    readings = watch([runner, *links], 10, layout=MANAGER)
    assert [each.started_s is None for each in readings[2].in_flight] == [False, True, True]
    assert_timed(finished(readings), sent)
    assert [each.started_s for each in finished(readings)] == pytest.approx([0.5, 3, 5.5], abs=0.01)
    assert {each.model for each in finished(readings)} == {"small"}


def test_under_a_manager_a_reply_that_does_not_stream_is_timed_at_the_runner():
    runner = Link(RUNNER)
    sent = runner.stream(0.252, 60, 30)
    assert_timed(finished(watch([runner, Link().ask(0.25, 700, 900, sent.ended_s - 0.248)], 6, layout=MANAGER)), [sent])


@pytest.mark.parametrize("layout", [MANAGER, Layout(PORT, has_model=False)])
def test_under_a_manager_the_progress_of_a_pull_is_no_generation(layout):
    link = Link()
    link.stream(1.25, 60, 16, prefill_s=0.01)
    assert_nothing(watch([link], 7, layout=layout))


def test_a_client_that_leaves_a_managers_queue_never_started():
    runner, served, leaving = Link(RUNNER), Link(), Link()
    runner.stream(0.26, 200, 40), served.stream(0.25, 200, 40, prefill_s=0.51), leaving.stream(0.55, 9, 9, wait_s=9)
    counting = Link(RUNNER).ask(0.6, 134, 134)
    whole, left = finished(watch([runner, served, leaving.close(2.5), counting], 8, layout=MANAGER))
    assert (left.outcome, left.started_s, left.output_tokens) == ("abandoned", None, None)
    assert whole.output_tokens == pytest.approx(200, abs=1)
