import random

import pytest

from phasetop.monitor.limits.parse import LimitError, parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from phasetop.monitor.snapshot.server import Snapshot
from tests.monitor.recording.runs import Scripted


def follow(text, script):
    """The watch, and its breaches by the time of each tick."""
    server, watch = Scripted(window_s=1.0), LimitWatch([parse_limit(text)])
    script(server)
    return watch, {snapshots[0].time_s: found for snapshots in server.run.seen if (found := watch.check(snapshots))}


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
    assert list(watch.outcome()) == ["Limit 'waiting > 8 for 5s' is broken on box: 9"]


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
    assert any("cannot be decided" in line and "1–2.5 s" in line for line in watch.outcome()) == (decided is False)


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
    assert (watch.broken, list(watch.outcome())) == (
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
