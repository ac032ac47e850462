"""Counters that fall, leap or vanish. The truth is always 100 tokens a second for each engine."""

import pytest

from phasetop.monitor.limits.parse import parse_limit
from phasetop.monitor.limits.watch import LimitWatch
from tests.collectors.engines import test_llamacpp
from tests.collectors.engines.test_vllm import scrape, vllm
from tests.servers import Watched, exposition, models

AGED = 1_000_000
FAULT = (5, 6)


def made(tokens, started=None):
    start_time = f"process_start_time_seconds {started}\n" if started else ""
    return scrape(generation_tokens_total=tokens, num_requests_running=1) + start_time


def engine(index, tokens, label="engine"):
    return exposition("vllm:", {"generation_tokens_total": tokens, "num_requests_running": 1}, f'{label}="{index}"')


def watch(reply_at, server=None):
    server = server or vllm(reply_at(0))
    return [server.tick(metrics=reply_at(second)) for second in range(13)]


def rates(snapshots):
    return {each.now.decode_tokens_per_s for each in snapshots} - {None}


@pytest.mark.parametrize("age", [300, AGED])
@pytest.mark.parametrize("started", [None, 1e9])
def test_an_old_reply_from_a_cache_is_no_restart(age, started):
    ticks = watch(lambda second: made(age + 100 * (second - 2 * (second == 5)), started))
    assert (rates(ticks), ticks[-1].total.generated_tokens, ticks[-1].restarts) == ({100}, 1200, 0)


@pytest.mark.parametrize("label", ["engine", "pod"])
def test_series_that_go_and_come_back_lose_nothing_and_give_no_spike(label):
    def reply(second):
        return "".join(engine(index, AGED + 100 * second, label) for index in range(1 if second in FAULT else 2))

    ticks = watch(reply)
    assert (max(rates(ticks)), ticks[-1].total.generated_tokens, ticks[-1].restarts) == (200, 2400, 0)


def test_an_engine_that_is_gone_for_good_is_let_go():
    ticks = watch(lambda second: engine(0, 100 * second) + engine(1, 100 * second) * (second < 3))
    assert "lacks counters" in ticks[3].message
    assert (ticks[-1].status, ticks[-1].now.decode_tokens_per_s) == ("ok", 100)


@pytest.mark.parametrize("has_start_time", [True, False])
def test_servers_that_take_turns_behind_one_url_are_named(has_start_time):
    ticks = watch(lambda second: made(AGED * (1 + second % 2) + 100 * second, has_start_time and 1 + second % 2))
    assert rates(ticks) == set() and (ticks[-1].total.generated_tokens or 0) <= 1200
    assert "several servers" in ticks[-1].message and not any(each.findings for each in ticks)


def test_a_restarted_server_that_is_already_past_the_old_count_is_counted_whole():
    def reply(second):
        return made(10, 1) if second < 5 else (502, "") if second in FAULT else made(100 * (second - 5), 2)

    last = watch(reply)[-1]
    assert (last.total.generated_tokens, last.restarts) == (700, 1)


def test_a_restarted_server_that_passes_the_old_count_at_its_own_pace_stays_restarted():
    last = watch(lambda second: made(100 * (second if second < 5 else second - 4)))[-1]
    assert (last.total.generated_tokens, last.restarts) == (1200, 1)


@pytest.mark.parametrize("broken", ["", "tgi_queue_size 0\n", "tgi_request_skipped_tokens_count NaN\n", "other 1\n"])
def test_what_tgi_lacks_for_a_moment_is_not_zero(broken):
    def reply(second):
        whole = {"batch_current_size": 1, "request_skipped_tokens_count": AGED + 100 * second}
        return broken if second in FAULT else exposition("tgi_", whole)

    ticks = watch(reply, Watched({"/info": {"router": "r"}}))
    assert [ticks[second].status for second in FAULT] == ["no_metrics"] * 2
    assert (rates(ticks), ticks[-1].total.generated_tokens, ticks[-1].restarts) == ({100}, 1200, 0)


@pytest.mark.parametrize(("route", "broken"), [("metrics", (404, "")), ("slots", (404, "")), ("slots", "<html>")])
def test_a_route_of_llamacpp_that_fails_for_a_moment_is_asked_again(route, broken):
    server = Watched({"/v1/models": models("llamacpp"), "/props": test_llamacpp.PROPS})
    ticks = []
    for second in range(13):
        replies = {
            "metrics": test_llamacpp.metrics(steps=100 * second),
            "slots": [test_llamacpp.slot(500 + 100 * second)],
        }
        ticks.append(server.tick(**replies | ({route: broken} if second in FAULT else {})))
    assert (rates(ticks), ticks[-1].total.generated_tokens) == ({100}, 1200)
    assert ticks[-1].status == "ok" and ticks[-1].replicas[0].latest.slots


def test_a_server_that_turns_into_a_web_page_is_lost_and_one_that_never_had_figures_is_not():
    ticks = watch(lambda second: "<html>" if second > 9 else made(100 * second))
    assert [each.is_lost for each in ticks[9:11]] == [False, True]
    assert not Watched({"/v1/models": models("someone")}).tick().is_lost


@pytest.mark.parametrize("has_start_time", [True, False])
def test_servers_that_take_turns_pass_no_limit(has_start_time):
    ticks = watch(lambda second: made(AGED * (1 + second % 2) + 100 * second, has_start_time and 1 + second % 2))
    limits = LimitWatch([parse_limit("down"), parse_limit("decode_tokens_per_s > 5000 overall")])
    for tick in ticks:
        limits.check([tick])
    limits.check_overall(ticks[-1].name, ticks[-1].total, frozenset())
    assert [(each.result, "several servers" in each.message) for each in limits.results()] == [("unchecked", True)] * 2
