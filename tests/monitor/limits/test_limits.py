import random

import pytest

from phasetop.monitor.limits.parse import LimitError, parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.snapshot.server import Snapshot
from tests.monitor.recording.runs import Scripted


def follow(text, script, on_change=None):
    """The watch, and its breaches by the time of each tick. Limits are parted by semicolons."""
    server, watch = Scripted(window_s=1.0), LimitWatch([parse_limit(each) for each in text.split(";")], on_change)
    script(server)
    found = {each[0].time_s: watch.check(each, each[0].time_s) for each in server.run.seen}
    return watch, {time_s: breaches for time_s, breaches in found.items() if breaches}


def messages(watch):
    return [each.message for each in watch.results() if each.result != "passed"]


@pytest.mark.parametrize(
    ("text", "name", "threshold", "lasting_s"),
    [
        ("ttft_p95 > 2s for 30s", "ttft_p95_s", 2, 30),
        ("ITL_P99.9>=75ms  for 2 min", "itl_p99.9_s", 0.075, 120),
        ("ttft_mean_s > .5 for 10", "ttft_mean_s", 0.5, 10),
        ("kv_occupancy > 90%", "kv_occupancy", 0.9, 0),
        ("waiting > 8 for 5s", "waiting", 8, 5),
        ("decode_tokens_per_s < 1.5k", "decode_tokens_per_s", 1500, 0),
        ("down for 1m", "down", 0, 60),
    ],
)
def test_limits_are_read_as_people_write_them(text, name, threshold, lasting_s):
    limit = parse_limit(text)
    assert (limit.measure.name, limit.threshold, limit.lasting_s) == (name, threshold, lasting_s)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("", "is not a limit"),
        ("ttft_p95", "with nothing"),
        ("waiting = 3", "is not a limit"),
        ("waitng > 3", "Did you mean waiting"),
        ("waiting > 3s", "unit s does not fit"),
        ("kv_occupancy > 90", "Write 90% or 0.9"),
        ("waiting > 3 for 2 weeks", "unit weeks"),
        ("down > 1", "takes no number"),
        ("unchecked for 5s", "stands alone"),
        ("waiting > 3 overall", "figure of one moment"),
    ],
)
def test_a_bad_limit_is_explained(text, hint):
    with pytest.raises(LimitError, match=hint):
        parse_limit(text)


def test_any_text_is_a_limit_or_a_plain_refusal():
    chance, pieces = random.Random(3), "ttft_p95 waiting down > <= 2 1e999 . s % for \x1b é".split()
    for _ in range(2000):
        try:
            shown = parse_limit(chance.choice(("", " ")).join(chance.choices(pieces, k=chance.randrange(7)))).text
        except LimitError as error:
            shown = str(error)
        assert shown.isprintable()


def test_a_limit_must_hold_without_a_break_for_its_whole_time():
    def script(server):
        for seconds, waiting in ((5, 9), (1, 0), (7, 9), (2, 0)):
            server.work(seconds, waiting=waiting)

    watch, breaches = follow("waiting > 8 for 5s", script)
    assert list(breaches) == [12, 13]
    assert watch.broken
    assert messages(watch) == ["Limit 'waiting > 8 for 5s' is broken on box: 9"]


@pytest.mark.parametrize(
    ("text", "decided"),
    [
        ("ttft_p95 > 1s", True),
        ("ttft_p95 > 2s", False),
        ("ttft_p95 > 2.5s", None),
        ("ttft_p95 < 2.5s", True),
        ("ttft_p95 < 2s", False),
        ("ttft_p95 < 1s", None),
        ("ttft_mean > 2s", True),
    ],
)
def test_a_percentile_is_judged_by_its_bucket(text, decided):
    watch, breaches = follow(text, lambda server: server.work(3, ttft_s=2.2))  # in the bucket from 1 to 2.5
    assert [breach.decided for breach in breaches.get(3, ())] == ([] if decided is None else [decided])
    assert watch.broken == bool(decided)
    assert any("cannot be decided" in line and "1–2.5 s" in line for line in messages(watch)) == (decided is False)


def test_the_last_bucket_has_no_upper_edge():
    assert follow("ttft_p50 > 5s", lambda server: server.work(3, ttft_s=99))[0].broken
    assert not follow("ttft_p50 > 60s", lambda server: server.work(3, ttft_s=99))[1][3][0].decided


def test_a_server_too_busy_for_first_tokens_has_not_recovered_but_an_idle_one_has():
    def interrupted_by(pause):
        return follow("ttft > 1s for 4s", lambda s: (s.work(4, ttft_s=3), pause(s), s.work(3, ttft_s=3)))[0].broken

    assert interrupted_by(lambda server: server.work(3, requests=0))
    assert not interrupted_by(lambda server: server.rest(3))


def test_a_limit_that_could_never_be_checked_says_so():
    watch, _ = follow("ttft_p95 > 1s", lambda server: server.go_down(3))
    assert (watch.broken, messages(watch)) == (
        False,
        ["Limit 'ttft_p95 > 1s' was never checked on box: It refused."],
    )


def test_states_are_limits_too():
    assert list(follow("down for 2s", lambda server: (server.work(2), server.go_down(3)))[1]) == [5]
    assert list(follow("throttled", lambda server: (server.work(3), server.work(1, hot=True)))[1]) == [4]


def test_a_suspend_does_not_count_and_each_target_has_its_own_clock():
    watch = LimitWatch([parse_limit("waiting > 0 for 10s")])

    def check(time_s, *waiting):
        fleet = [Snapshot(time_s, "", name, "ok", waiting=count) for name, count in zip("ab", waiting, strict=True)]
        return [breach.target for breach in watch.check(fleet)]

    assert [check(time_s, 1, 0) for time_s in (0, 1, 2, 5000)] == [[]] * 4
    assert [check(5001 + second, 1, 1) for second in range(6)][-1] == ["a"]


@pytest.mark.parametrize(
    ("limit", "script", "why"),
    [
        ("ttft_p95 > 2.5s for 30s", lambda server: server.work(8, ttft_s=10), "needs longer than"),
        ("ttft_p95 > 2.5s", lambda server: server.rest(8), "never checked"),
        ("ttft_p95 > 2s", lambda server: server.work(8, ttft_s=2.2), "cannot be decided"),
        ("ttft_p95 > 2.5s", lambda server: (server.work(8), server.go_down(20)), "not checked throughout"),
        ("critical", lambda server: server.rest(8), "never checked"),
    ],
)
def test_unchecked_fails_a_run_on_which_a_limit_only_seemed_to_pass(limit, script, why):
    alone, with_unchecked = follow(limit, script)[0], follow(f"{limit};unchecked", script)[0]
    assert (alone.broken, with_unchecked.broken) == (False, True)
    assert why in messages(with_unchecked)[0]


def test_unchecked_passes_when_every_limit_was_checked():
    watch, _ = follow("ttft_p95 > 2.5s for 3s;down;unchecked", lambda server: server.work(8))
    assert [each.result for each in watch.results()] == ["passed"] * 3


def test_a_result_has_the_worst_value_and_its_time():
    def script(server):
        for tokens in (200, 200, 120, 160):
            server.work(1, tokens=tokens)

    (result,) = follow("decode_tokens_per_s < 100", script)[0].results()
    assert (result.result, result.worst, result.worst_unix_s) == ("passed", 120, 3)


def test_errors_are_a_share_of_the_requests_that_ended():
    watch, breaches = follow("errors > 20%", lambda server: (server.work(3), server.work(2, failed=2)))
    assert (list(breaches), messages(watch)) == ([4, 5], ["Limit 'errors > 20%' is broken on box: 50.0%"])


def test_a_change_is_told_once_each_way_and_a_silent_server_has_not_recovered():
    def script(server):
        server.work(3, waiting=9)
        server.go_down(3)
        server.work(3, waiting=9)
        server.work(3)

    changes = []
    follow("waiting > 8", script, changes.append)
    assert [(each.result, each.worst_unix_s) for each in changes] == [("broken", 1), ("passed", 10)]
