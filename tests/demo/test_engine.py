from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from bench.virtual import VirtualEndpoint
from phasetop.collectors.engines.source import EngineSource
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.settings import Card, Model
from tests.demo.client import CHAT, ask, chat_body, idle, passage, read_answer


def replica(endpoint):
    [only] = EngineSource(endpoint).read().replicas
    return only


def test_the_model_has_its_published_size():
    assert Model().stored_weight_bytes / 2 == pytest.approx(8.03e9, rel=1e-3)
    assert Model().kv_bytes_per_token == 128 << 10


@pytest.mark.parametrize("words", [1, 500, 2040, 20000])
def test_a_lone_request_runs_at_the_known_coefficients(words):
    endpoint = VirtualEndpoint(idle())
    answer = ask(endpoint, passage("tides", words), 3)
    known, prompt_tokens = endpoint.simulation.coefficients, answer.usage["prompt_tokens"]
    assert answer.ttft_s == pytest.approx(known.ttft_s(prompt_tokens))
    assert answer.times_s[2] - answer.times_s[1] == pytest.approx(known.step_s(prompt_tokens + 2))


def test_decode_reaches_a_realistic_share_of_the_bandwidth():
    endpoint = VirtualEndpoint(idle())
    ask(endpoint, "tides", 100)
    truth = endpoint.simulation.truth()
    assert 0.75 < truth.read_bytes / truth.busy_s / Card().bytes_per_s < 0.81


def test_the_cache_serves_whole_blocks_of_a_shared_start_under_the_same_salt():
    endpoint = VirtualEndpoint(idle())
    text = passage("tides", 1000)
    assert ask(endpoint, text, 1).cached_tokens == 0
    again = ask(endpoint, text, 1)
    prompt_tokens = again.usage["prompt_tokens"]
    assert again.cached_tokens == (prompt_tokens - 1) // 16 * 16
    assert again.ttft_s == pytest.approx(endpoint.simulation.coefficients.ttft_s(prompt_tokens, again.cached_tokens))
    assert ask(endpoint, f"nonce {text}", 1).cached_tokens == 16  # of the chat template
    assert ask(endpoint, text, 1, cache_salt="other").cached_tokens == 0
    assert replica(endpoint).kv_occupancy == 0


def test_the_oldest_cached_blocks_give_way_first():
    endpoint = VirtualEndpoint(idle(kv_pool_tokens=2560))
    for topic in ("tides", "pears", "sails"):
        ask(endpoint, passage(topic, 1000), 1)
    assert ask(endpoint, passage("pears", 1000), 1).cached_tokens > 1000
    assert ask(endpoint, passage("tides", 1000), 1).cached_tokens < 600


def test_a_prompt_is_queried_when_admitted_and_counted_at_its_first_token():
    endpoint = VirtualEndpoint(idle())
    with endpoint.stream(CHAT, chat_body(passage("tides", 8000), 5), 60.0) as stream:
        endpoint.sleep(0.5)
        midway = replica(endpoint)
        prompt_tokens = read_answer(stream).usage["prompt_tokens"]
    assert (midway.running, midway.counters.prompt_tokens_admitted) == (1, prompt_tokens)
    assert midway.counters.prompt_tokens_computed == midway.counters.steps == 0
    assert midway.kv_occupancy > 0
    after = replica(endpoint)
    assert (after.counters.steps, endpoint.simulation.truth().steps) == (5, 8)
    assert after.latencies.step_tokens.sum == prompt_tokens + 5


def test_preempted_requests_finish_and_their_second_prefill_goes_uncounted():
    endpoint = VirtualEndpoint(idle(kv_pool_tokens=1024, prefix_caching=False))
    with ExitStack() as stack:
        bodies = [chat_body(passage(topic, 200), 300) for topic in ("tides", "pears", "sails")]
        streams = [stack.enter_context(endpoint.stream(CHAT, body, 60.0)) for body in bodies]
        answers = [read_answer(stream) for stream in streams]
    counters, truth = replica(endpoint).counters, endpoint.simulation.truth()
    assert [answer.usage["completion_tokens"] for answer in answers] == [300] * 3
    assert counters.preemptions == truth.preemptions > 0
    assert counters.prompt_tokens_computed == sum(answer.usage["prompt_tokens"] for answer in answers)
    assert truth.prefill_tokens > counters.prompt_tokens_computed + 200


def test_speculation_gives_several_tokens_in_a_step_and_one_gap_for_them_all():
    endpoint = VirtualEndpoint(idle(draft_tokens=3))
    answer = ask(endpoint, "tides", 200)
    seen = replica(endpoint)
    assert answer.usage["completion_tokens"] == seen.counters.generated_tokens == 200
    assert seen.latencies.itl.count == len(answer.times_s) - 1 < 120
    assert seen.counters.accepted_tokens == 200 - len(answer.times_s)


def test_the_metrics_agree_with_the_truth():
    scenario = SCENARIOS["healthy"]
    endpoint = VirtualEndpoint(replace(scenario, engine=replace(scenario.engine, byte_counters=True), warm_up_s=15))
    seen, truth = replica(endpoint), endpoint.simulation.truth()
    assert seen.counters.generated_tokens == truth.generated_tokens
    assert seen.counters.prompt_tokens_computed == truth.prompt_tokens_computed
    assert seen.counters.prompt_tokens_cached == truth.prompt_tokens_cached
    assert seen.counters.read_bytes == truth.read_bytes
    assert seen.latencies.ttft.sum / seen.latencies.ttft.count == pytest.approx(truth.ttft_mean_s)
    assert seen.latencies.itl.sum / seen.latencies.itl.count == pytest.approx(truth.itl_mean_s)
    assert seen.latencies.decode.count == truth.finished_requests == len(endpoint.simulation.finished)


def test_prometheus_itself_can_read_the_metrics():
    families = text_string_to_metric_families(VirtualEndpoint(idle(draft_tokens=2)).get("/metrics").text)
    kinds = {family.name: family.type for family in families}
    assert set(kinds.values()) == {"gauge", "counter", "histogram"}
    assert kinds["vllm:iteration_tokens_total"] == "histogram"
