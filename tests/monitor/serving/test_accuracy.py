"""The totals against the truth, on captures of real servers and on the simulation."""

import pytest

from bench import captures
from bench.simulated import Simulated
from bench.truth import truth_of
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.roofline.live import mean_bytes_per_s

# A step that only advances a prompt emits nothing, and is in none of vLLM's counters.
LONE_LONG_PROMPTS = ("vllm/long_prompts", "vllm/defeated_cache", "vllm/unrelated_documents")


@pytest.mark.parametrize("name", captures.names("vllm"))
def test_vllm(name):
    truth, last = truth_of(captures.load(name).truth), captures.play(name)[-1]
    total = last.total
    low, high = truth.prefill_share
    assert low - 0.05 <= total.prefill_share <= high + 0.05
    assert total.prompt_tokens_computed == pytest.approx(truth.computed_tokens, rel=0.03)
    assert total.prompt_tokens_cached == pytest.approx(truth.cached_tokens, rel=0.03)
    if truth.clean:
        assert total.generated_tokens == pytest.approx(truth.generated_tokens, rel=0.03)
        assert total.ttft.mean_s == pytest.approx(truth.ttft_s, rel=0.03, abs=0.03)
        assert total.itl.mean_s == pytest.approx(truth.itl_s, rel=0.03)
    if name in LONE_LONG_PROMPTS:
        assert truth.decoding_steps <= total.steps <= truth.steps
    else:
        assert total.steps == pytest.approx(truth.steps, rel=0.1)
        assert mean_bytes_per_s(last) * total.span_s == pytest.approx(truth.read_bytes, rel=0.1)


@pytest.mark.parametrize(("interval_s", "offset_s"), [(1.0, 0.05), (1.0, 0.3), (0.5, 0.1)])
@pytest.mark.parametrize("name", captures.names("llamacpp"))
def test_llamacpp(name, interval_s, offset_s):
    truth, total = truth_of(captures.load(name).truth), captures.play(name, interval_s, offset_s)[-1].total
    assert total.generated_tokens == pytest.approx(truth.generated_tokens, rel=0.03)
    assert total.itl.mean_s == pytest.approx(truth.itl_s, rel=0.1)
    assert total.ttft.mean_s == pytest.approx(truth.ttft_s, rel=0.3 if truth.overlapping else 0.2)
    if truth.clean:
        assert total.prompt_tokens_computed == pytest.approx(truth.computed_tokens, rel=0.03)
        assert total.prefill_share == pytest.approx(truth.prefill_share[0], abs=0.06)


def test_the_newest_llamacpp_gives_cached_tokens_and_kv():
    snapshots = captures.play("llamacpp/new-mixed")
    assert snapshots[-1].total.prompt_tokens_cached == 251
    assert snapshots[17].kv_occupancy == pytest.approx((1022 + 123) / 4096)


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "idle"])
def test_a_simulated_gpu_joined_in_mid_load(name):
    server = Simulated(SCENARIOS[name])
    server.tick()
    before = server.endpoint.simulation.truth()
    last = server.watch(60)[-1]
    truth = server.endpoint.simulation.truth().since(before)
    assert truth.prefill_share - 0.03 <= last.total.prefill_share <= truth.prefill_steps_share + 0.03
    assert last.total.steps == pytest.approx(truth.steps, rel=0.06 if name == "defeated-cache" else 0.02)
