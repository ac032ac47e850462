"""How requests ended, by each engine's own counts."""

import pytest

from bench import captures
from tests.collectors.engines import test_llamacpp, test_sglang
from tests.collectors.engines.test_other_engines import timed
from tests.collectors.engines.test_vllm import scrape, vllm
from tests.servers import Watched, exposition, models


def outcomes(figures):
    return figures.ended_requests, figures.failed_requests, figures.abandoned_requests


def vllm_reply(finished=0, running=0, broken=0, other_errors=0, engines=("0",), **statuses):
    """`statuses` are such as s2xx=5, on the chat route."""
    name = "request_success_total"
    ends = {f'{name}{{finished_reason="stop"}}': finished, f'{name}{{finished_reason="error"}}': broken}
    replies = {
        f'http_requests_total{{handler="/v1/chat/completions",method="POST",status="{status[1:]}"}}': count
        for status, count in statuses.items()
    }
    for handler, method in (("/v1/models", "GET"), ("/tokenize", "POST"), ("none", "POST")):
        replies[f'http_requests_total{{handler="{handler}",method="{method}",status="4xx"}}'] = other_errors
    return "".join(scrape(each, num_requests_running=running, **ends) for each in engines) + exposition("", replies)


def watch_vllm(*replies):
    server = vllm(replies[0])
    return [server.tick(metrics=reply) for reply in replies][-1]


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([{}, {"finished": 8, "s2xx": 32}], (32, 0, 24)),
        ([{}, {"finished": 3, "s2xx": 3, "s4xx": 27}], (30, 27, 0)),
        ([{}, {"other_errors": 50}], (0, 0, 0)),
        ([{}, {"running": 16}], (0, 0, 0)),
        ([{}, {"broken": 2, "s2xx": 1, "s5xx": 1}], (2, 2, 0)),
        ([{"finished": 50, "s2xx": 70}, {"finished": 60, "s2xx": 80}], (10, 0, 0)),
        ([{"engines": "01"}, {"engines": "01", "finished": 4, "s2xx": 9}], (9, 0, 1)),
    ],
    ids=["gave up", "refused", "other routes", "in flight", "broke", "left before attaching", "two replicas"],
)
def test_vllm(replies, expected):
    last = watch_vllm(*(vllm_reply(**each) for each in replies))
    assert outcomes(last.now) == outcomes(last.total) == expected


def test_a_reply_that_is_counted_just_after_its_request_finished_is_no_departure():
    counts = [(5, 3), (10, 10), (15, 12), (20, 19), (25, 25)]
    last = watch_vllm(*(vllm_reply(finished, running=4, s2xx=replied) for finished, replied in counts))
    assert last.total.abandoned_requests == 0


def test_requests_with_several_prompts_hide_no_later_departure():
    batched = [vllm_reply(40, s2xx=10)] * 3
    assert watch_vllm(vllm_reply(), *batched, vllm_reply(40, s2xx=13)).total.abandoned_requests == 3


@pytest.mark.parametrize("name", ["client_abort", "queueing", "data_parallel", "rust_frontend", "saturated_short"])
def test_real_vllm(name):
    requests = captures.load(f"vllm/{name}").truth["requests"]
    left = sum(request["outcome"] != "ok" for request in requests)
    total = captures.play(f"vllm/{name}")[-1].total
    assert outcomes(total) == (len(requests), 0, left)
    spans_s = [request["end_t"] - request["start_t"] for request in requests if request["outcome"] == "ok"]
    assert total.end_to_end.mean_s == pytest.approx(sum(spans_s) / len(spans_s), rel=0.03)


def test_without_its_count_of_replies_vllm_cannot_say_that_nothing_failed():
    last = watch_vllm(*(scrape(**{'request_success_total{finished_reason="stop"}': count}) for count in (0, 5)))
    assert outcomes(last.total) == (5, None, None)


def test_sglang_answers_a_client_that_left_early_with_400_which_is_no_failure():
    def reply(ok=0, refused=0, aborted=0):
        name = "http_responses_total"
        counts = {f'{name}{{endpoint="/v1/loads",method="GET",status_code="401"}}': 9 + ok}
        for status, count in ((200, ok), (400, refused)):
            counts[f'{name}{{endpoint="/generate",method="POST",status_code="{status}"}}'] = count
        return test_sglang.scrape() + exposition("sglang:", counts | {"num_aborted_requests_total": aborted})

    server = test_sglang.sglang(reply())
    assert outcomes(server.tick(metrics=reply(3, refused=2)).total) == (5, 2, 0)
    assert outcomes(server.tick(metrics=reply(3, refused=6, aborted=4)).total) == (9, 2, 4)
    assert outcomes(server.tick(metrics=reply(4, refused=6, aborted=5)).total) == (10, 2, 5)


def test_tgi():
    server = Watched({"/info": {"router": "r"}, "/metrics": ""})
    server.tick()
    counts = {'request_failure{err="dropped"}': 2, 'request_failure{err="validation"}': 3, "request_success": 5}
    total = server.tick(metrics=exposition("tgi_", counts | timed("request_duration", 10, 5))).total
    assert (*outcomes(total), total.end_to_end.mean_s) == (10, 3, 2, 2)


def test_the_first_error_of_tensorrt_llm_counts_although_its_series_is_new():
    def reply(**more):
        return exposition("trtllm_", {"generation_tokens_total": 1, "request_success_total": 4, **more})

    server = Watched({"/v1/models": models("tensorrt_llm"), "/prometheus/metrics": reply()})
    assert outcomes([server.tick(), server.tick()][-1].total) == (0, None, None)
    assert outcomes(server.tick(**{"prometheus/metrics": reply(request_error_total=3)}).total) == (3, 3, None)


def test_lmdeploy_does_not_tell_departures_from_errors():
    def reply(succeeded, failed):
        counts = {"num_requests_running": 0, "num_requests_succeeded": succeeded, "num_requests_failed": failed}
        return exposition("lmdeploy:", counts)

    server = Watched({"/metrics": reply(10, 1)})
    server.tick()
    assert outcomes(server.tick(metrics=reply(14, 3)).total) == (6, 2, None)


def test_llamacpp_cannot_tell():
    server = test_llamacpp.llama(test_llamacpp.metrics(), [test_llamacpp.slot(1)])
    assert outcomes(server.tick().total) == (None, None, None)
