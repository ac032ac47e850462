"""What every engine's adapter must survive, and never do."""

import copy
import random

import pytest

from phasetop.collectors.engines import detect
from phasetop.collectors.transport.http import ReplyTimeout, TransportError
from phasetop.monitor.output.lines import Lines
from phasetop.monitor.snapshot.figures import headline
from tests.collectors.engines import test_llamacpp, test_sglang, test_vllm
from tests.servers import Watched, models

SERVERS = {
    "vllm": {"/v1/models": models("vllm"), "/metrics": test_vllm.scrape(**test_vllm.latencies())},
    "sglang": {"/v1/models": models("sglang"), "/metrics": test_sglang.scrape(), "/v1/loads": test_sglang.loads()},
    "llamacpp": {
        "/v1/models": models("llamacpp"),
        "/props": test_llamacpp.PROPS,
        "/metrics": test_llamacpp.metrics(),
        "/slots": [test_llamacpp.slot(3, n_prompt_tokens=9)],
    },
    "ollama": {"/api/version": {"version": "1"}, "/api/ps": {"models": [{"name": "m", "size": 9, "size_vram": 9}]}},
    "tgi": {
        "/info": {"router": "r", "model_id": "m"},
        "/metrics": "tgi_queue_size 0\ntgi_request_skipped_tokens_sum 1\n",
    },
    "trtllm": {"/v1/models": models("tensorrt_llm"), "/prometheus/metrics": "trtllm_generation_tokens_total 1\n"},
    "lmdeploy": {"/v1/models": models("lmdeploy"), "/metrics": "lmdeploy:num_requests_running 1\n"},
    "openai": {"/v1/models": models("someone")},
}
DETECTION = {
    "/v1/models",
    "/props",
    "/api/version",
    "/info",
    "/prometheus/metrics",
    "/metrics",
    "/v1/metrics",
    "/v1/loads",
}
ALLOWED = {
    "vllm": {"/v1/models", "/version", "/metrics"},
    "sglang": {"/v1/models", "/metrics", "/v1/loads", "/server_info", "/get_server_info"},
    "llamacpp": {"/v1/models", "/props", "/metrics", "/slots"},
    "ollama": {"/v1/models", "/props", "/api/version", "/api/ps", "/api/show"},
    "tgi": {"/v1/models", "/props", "/api/version", "/info", "/metrics"},
    "trtllm": {"/v1/models", "/version", "/prometheus/metrics"},
    "lmdeploy": {"/v1/models", "/version", "/metrics"},
    "openai": DETECTION,
}


@pytest.mark.parametrize("engine", SERVERS)
def test_watching_asks_only_for_harmless_paths(engine):
    server = Watched(dict(SERVERS[engine]))
    assert [server.tick().info.engine for _ in range(100)] == [engine] * 100
    assert {path.partition("?")[0] for path in server.endpoint.asked} <= ALLOWED[engine]
    assert detect.PATHS == DETECTION


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        (TransportError("refused"), "down", "refused"),
        (ReplyTimeout("hung"), "stale", "hung"),
        ((401, "no"), "unauthorized", "--api-key"),
        ((500, "oops"), "down", "HTTP 500"),
        ((302, ""), "no_metrics", "redirects"),
        ("<html>hello</html>", "no_metrics", "web page"),
        ("vllm:generation_tokens_total 1", "no_metrics", "cut off"),
    ],
)
def test_each_fault_is_named_and_recovered_from_with_no_spike(reply, status, words):
    def healthy(second):
        return test_vllm.scrape(generation_tokens_total=10_000 + 100 * second)

    server = Watched({"/v1/models": models("vllm"), "/metrics": healthy(0)})
    server.tick()
    server.tick(metrics=healthy(1))
    for _ in range(2, 30):
        broken = server.tick(metrics=reply)
        assert (broken.status, broken.now.decode_tokens_per_s) == (status, None)
        assert words in broken.message
    assert (broken.age_s, broken.last_live.now.decode_tokens_per_s) == (28, 100)
    recovered = [server.tick(metrics=healthy(second)) for second in (30, 31)]
    assert [each.now.decode_tokens_per_s for each in recovered] == [None, 100]
    assert recovered[-1].total.generated_tokens == 3100


def test_a_web_page_and_a_key_wall_are_told_apart_before_any_engine_is_known():
    assert "web page" in Watched({"/v1/models": "<!doctype html>", "/metrics": "<!doctype html>"}).tick().message
    assert Watched(dict.fromkeys(DETECTION, (401, "no"))).tick().status == "unauthorized"
    assert Watched(dict.fromkeys(DETECTION, (503, "Loading model"))).tick().status == "loading"


def test_another_engine_on_the_same_port_is_picked_up():
    server = Watched(dict(SERVERS["vllm"]))
    server.tick()
    server.routes.update(SERVERS["llamacpp"])
    assert [server.tick().info.engine for _ in range(3)][-1] == "llamacpp"


def mangled(value, draw):
    junk = [None, -1, 1e300, 10**400, "\x1b[2J", [], {}, [[]], True, "", float("nan"), 0, 7, 1e29]
    if isinstance(value, dict):
        return {key: mangled(each, draw) for key, each in value.items()}
    if isinstance(value, list) and draw.random() < 0.9:
        return [mangled(each, draw) for each in value]
    if isinstance(value, str) and "\n" in value:
        numbers = ["0", "1", "5", "-3", "NaN", "1e29", "1e-300", "900"]
        return "".join(f"{line.rpartition(' ')[0]} {draw.choice(numbers)}\n" for line in value.splitlines())
    return draw.choice(junk) if draw.random() < 0.2 else value


@pytest.mark.parametrize("engine", SERVERS)
def test_nonsense_from_a_server_gives_no_crash_no_negative_figure_and_no_escape_code(engine):
    draw, server = random.Random(engine), Watched(copy.deepcopy(SERVERS[engine]), engine=engine)
    for _ in range(300):
        server.routes.update(mangled(SERVERS[engine], draw))
        snapshot = server.tick(draw.choice([0.001, 1, 1, 1, 60]))
        figures = headline(snapshot)
        assert all(value >= 0 for value in figures.values() if value is not None)
        assert all((figures[name] or 0) <= 1 for name in ("prefill_share", "kv_occupancy", "cache_hit_rate"))
        assert set(snapshot.missing) == {name for name, value in figures.items() if value is None}
        assert "\x1b" not in "".join(Lines().of([snapshot], ""))
