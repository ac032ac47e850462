"""The totals against the truth, on captures of real servers and on the simulation."""

import pytest

from bench import captures
from bench.accuracy import errors, worst_errors
from bench.simulated import Simulated
from bench.truth import truth_of
from phasetop.demo.scenarios import SCENARIOS

# A step that only advances a prompt emits nothing, and is in none of vLLM's counters.
LONE_LONG_PROMPTS = ("vllm/long_prompts", "vllm/defeated_cache", "vllm/unrelated_documents")
# As the README states them. TTFT is the server's own, but on llama.cpp an estimate.
ITL_ERROR = {"vllm": 0.01, "sglang": 0.01, "llamacpp": 0.06}
SHARE_ERROR = {"vllm": 0.04, "sglang": 0.04, "llamacpp": 0.07}
TTFT_ERROR = {"vllm": 0.05, "sglang": 0.05, "llamacpp": 0.19}
NAMES = [name for engine in ITL_ERROR for name in captures.names(engine)]


@pytest.mark.parametrize("name", NAMES)
def test_a_capture_is_within_the_stated_errors_at_every_phase(name):
    engine, truth = name.partition("/")[0], truth_of(captures.load(name).truth)
    # vLLM's captures hold one reply a second, so every phase gives the same readings.
    found = errors(name, captures.PHASES_S[0]) if engine == "vllm" else worst_errors(name)
    sizes = {figure: abs(error or 0.0) for figure, error in found.items()}

    assert sizes["Prefill share"] <= SHARE_ERROR[engine]
    assert sizes["Prompt tokens"] == sizes["Cached tokens"] == 0
    assert None not in (found["Output tokens"], found["ITL"], found["TTFT"])
    if truth.clean:
        assert (sizes["Output tokens"], sizes["ITL"] <= ITL_ERROR[engine]) == (0, True)
        assert sizes["TTFT"] <= TTFT_ERROR[engine]
    if name not in LONE_LONG_PROMPTS:
        assert max(sizes["Steps"], sizes["Bytes read"]) <= 0.1


@pytest.mark.parametrize("name", LONE_LONG_PROMPTS)
def test_the_steps_of_a_lone_long_prompt_are_never_overcounted(name):
    truth = truth_of(captures.load(name).truth)
    assert truth.decoding_steps <= captures.play(name)[-1].total.steps <= truth.steps


@pytest.mark.parametrize("name", captures.names("llamacpp"))
def test_llamacpp_at_two_polls_a_second(name):
    truth, total = truth_of(captures.load(name).truth), captures.play(name, 0.5, 0.1)[-1].total
    assert total.generated_tokens == pytest.approx(truth.generated_tokens, rel=0.01)
    assert total.itl.mean_s == pytest.approx(truth.itl_s, rel=ITL_ERROR["llamacpp"])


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
