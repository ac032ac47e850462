"""Every test against servers whose true speeds are known. All time is virtual."""

import re

import pytest
from msgspec.structs import replace
from pytest import approx

from phasetop.demo.settings import Card
from phasetop.monitor.probe.runner import Probe
from tests.monitor.probe.scripted import Scripted
from tests.monitor.probe.simulated import Simulated


@pytest.mark.parametrize("plain", [False, True], ids=["vllm", "no tokenizer route"])
def test_quick_finds_the_true_speeds(plain):
    server = Simulated(plain=plain)
    result = server.probe()
    speeds, tokens = result.speeds(), result.quick.prompt_tokens
    assert tokens == approx(2048, rel=0.05 if plain else 0.01)
    assert speeds.ttft_s == approx(server.truth.ttft_s(tokens), rel=0.03)
    assert speeds.prefill_tokens_per_s == approx(tokens / server.truth.prefill_s(tokens), rel=0.05)
    assert speeds.decode_tokens_per_s == approx(1 / server.truth.step_s(tokens + 64), rel=0.01)
    assert speeds.cached_ttft_s < speeds.ttft_s / 5
    assert (result.sanity, result.failed, result.contended) == ("ok", False, None if plain else False)


def test_the_shares_of_the_ceilings_are_the_simulated_efficiencies():
    server = Simulated(jitter=0)
    result, model, card = server.probe(), server.scenario.model, server.scenario.card
    context = result.quick.prompt_tokens + 64
    least_s = (model.step_weight_bytes + context * model.kv_bytes_per_token) / card.bytes_per_s
    assert result.ceilings.decode_utilisation == approx(least_s / server.truth.step_s(context), rel=0.01)
    assert card.attention_efficiency < result.ceilings.prefill_utilisation <= card.matmul_efficiency


@pytest.mark.parametrize("plain", [False, True], ids=["vllm", "no tokenizer route"])
def test_the_prompt_fit_recovers_the_coefficients_and_predicts_the_wait(plain):
    server = Simulated(plain=plain)
    sweep, truth = server.probe("prompt").prompt, server.truth
    assert sweep.curve.fixed_s == approx(truth.ttft_fixed_s, rel=0.08)
    assert sweep.curve.linear_s == approx(truth.ttft_s_per_token, rel=0.03)
    assert sweep.curve.quadratic_s == approx(truth.ttft_s_per_token_squared, rel=0.12)
    assert dict(sweep.predictions)[20_000] == approx(truth.ttft_s(20_000), rel=0.03)


def test_a_wait_that_is_linear_gets_no_quadratic_term():
    curve = Scripted().probe("prompt").prompt.curve
    assert (curve.fixed_s, curve.tokens_per_s, curve.quadratic_s) == (approx(0.051), approx(2000), None)


def test_depth_separates_the_weights_from_the_cache():
    server = Simulated()
    result, card = server.probe("depth"), server.scenario.card
    assert result.depth.base_s == approx(server.truth.step_fixed_s, rel=0.01)
    assert result.depth.slope_s == approx(server.truth.step_s_per_context_token, rel=0.03)
    assert result.depth_bytes_per_s[1] == approx(card.bytes_per_s * card.bandwidth_efficiency, rel=0.03)
    computed = server.endpoint.simulation.truth().prompt_tokens_computed
    assert computed < 1.1 * result.depth.points[-1].context_tokens  # each depth was built on the last


@pytest.mark.parametrize("plain", [False, True], ids=["counted", "inferred"])
@pytest.mark.parametrize("caching", [True, False])
def test_cache_finds_the_hit_share(plain, caching):
    trial = Simulated(plain=plain, prefix_caching=caching).probe("cache").cache
    assert trial.hit_share == approx(float(caching), abs=0.06)
    assert trial.control.ttft_s.median == approx(trial.cold.ttft_s.median, rel=0.06)


@pytest.mark.parametrize("plain", [False, True], ids=["salted", "nonce alone"])
def test_two_runs_in_a_row_do_not_hit_each_others_cache(plain):
    server = Simulated(plain=plain)
    first, second = server.probe().quick, server.probe().quick
    assert second.ttft_s.median == approx(first.ttft_s.median, rel=0.05)


def test_concurrency_finds_the_knee_of_a_server_that_hides_its_slots():
    server = Simulated(slots=2, jitter=0, shows_slots=False)
    sweep = server.probe("concurrency").concurrency
    assert [(level.streams, level.together) for level in sweep.levels] == [(1, 1), (2, 2), (4, 2)]
    assert (sweep.knee.streams, sweep.server_limit) == (2, 2)
    step_s = server.truth.step_s(2 * 320) + server.truth.ttft_s_per_token
    assert sweep.knee.total_tokens_per_s.median == approx(2 / step_s, rel=0.02)
    assert sweep.knee.user_tokens_per_s.median == approx(1 / step_s, rel=0.03)
    assert sweep.levels[-1].ttft_s.median > 128 * step_s / 2


@pytest.mark.parametrize(
    ("engine", "pattern"),
    [({"step_token_budget": 16_384}, "blocks"), ({"step_token_budget": 1024}, "chunked"), ({"slots": 1}, "queued")],
)
def test_interference_names_the_scheduler(engine, pattern):
    server = Simulated(**engine)
    result = server.probe("interference")
    trial = result.interference
    assert (trial.pattern, len(trial.rounds), result.contended) == (pattern, 3, False)
    assert trial.usual_gap_s.median == approx(server.truth.step_s(110), rel=0.02)
    if pattern == "blocks":
        assert trial.worst_gap_s.median == approx(server.truth.ttft_s(8192), rel=0.05)
    if pattern == "chunked":
        assert trial.rounds[0].chunk_tokens == approx(1024, rel=0.15)


@pytest.mark.parametrize("plain", [False, True], ids=["running counts", "usage only"])
def test_under_speculation_tokens_are_counted_and_code_is_timed_apart(plain):
    server = Simulated(plain=plain, draft_tokens=3)
    result = server.probe()
    truth = server.endpoint.simulation.truth()
    assert result.quick.decode.tokens_per_s.median == approx(1 / truth.itl_mean_s, rel=0.2)
    assert result.quick.decode.tokens_per_s.median > 1.5 / server.truth.step_fixed_s
    assert len(result.quick.code_decode.tokens_per_s.values) == 3
    assert result.ceilings.decode_utilisation == approx(0.79, abs=0.04)  # of passes, not of tokens


def test_reasoning_counts_as_the_first_token_and_the_answer_is_timed_apart():
    server = Simulated(reasoning_tokens=40)
    result = server.probe()
    speeds = result.speeds()
    assert result.sanity == "ok"
    assert speeds.ttft_s == approx(server.truth.ttft_s(2048), rel=0.03)
    assert speeds.first_answer_s - speeds.ttft_s == approx(40 / speeds.decode_tokens_per_s, rel=0.06)


@pytest.mark.parametrize(("first", "later"), [(1, 1), (1, 4), (4, 4), (8, 8)])
def test_several_tokens_in_a_chunk(first, later):
    quick = Scripted(first_chunk_tokens=first, tokens_per_chunk=later).probe().quick
    assert quick.decode.tokens_per_s.median == approx(40, rel=0.03)
    assert quick.decode.itl_p50_s == approx(1 / 40, rel=0.03)
    assert quick.decode.worst_gap_s.high == approx(later / 40)


def test_a_slow_network_is_not_taken_for_slow_prefill():
    assert Scripted(fixed_s=0.9).probe().speeds().prefill_tokens_per_s == approx(2000)


def test_a_busy_server_is_marked_contended():
    assert Simulated("healthy").probe(budget_s=5).contended is True


@pytest.mark.parametrize("test", ["quick", "prompt", "depth", "cache"])
@pytest.mark.parametrize(("prefill", "decode", "budget_s"), [(2000, 40, 5), (150, 10, 30), (30, 4, 60)])
def test_a_slow_server_shrinks_the_test_to_its_budget(test, prefill, decode, budget_s):
    server = Scripted(prefill_tokens_per_s=prefill, decode_tokens_per_s=decode)
    result = server.probe(test, budget_s)
    assert server.now_s <= budget_s
    assert (result.failed, result.failures, result.without_figures) == (False, (), ())
    if test == "quick":
        assert result.speeds().decode_tokens_per_s == approx(decode)
        assert result.speeds().prefill_tokens_per_s == approx(prefill)


@pytest.mark.parametrize("square_s", [2e-6, 6e-6, 2e-5])
def test_quick_has_several_runs_even_where_attention_makes_prefill_far_slower_than_it_seemed(square_s):
    class Processor(Scripted):
        def reply(self, body, prompt_tokens):
            yield square_s * prompt_tokens**2, b""
            yield from super().reply(body, prompt_tokens)

    quick = Processor().probe().quick
    assert len(quick.ttft_s.values) >= 2 and quick.cached_ttft_s


def test_the_prompt_length_can_be_fixed():
    for speed in (400, 4000):
        assert Scripted(prefill_tokens_per_s=speed).probe(prompt_tokens=700).quick.prompt_tokens == approx(700, rel=0.1)


def test_all_runs_every_test_within_the_budget_and_the_stated_cost():
    card = replace(Card(), flops_per_s=20e12)
    server, progress = Simulated(card=card, slots=2, context_limit=4096), []
    probe = Probe(server.endpoint, server.look, "all", 100, on_progress=progress.append)
    most_sent, most_asked = (1000 * float(each) for each in re.findall(r"([\d.]+)k", probe.cost()))
    result, truth = probe.run(), server.endpoint.simulation.truth()
    assert (result.without_figures, result.failures) == ((), ())
    assert server.endpoint.clock() <= 100
    assert truth.prompt_tokens_computed + truth.prompt_tokens_cached < most_sent < 150_000
    assert truth.generated_tokens < most_asked < 10_000
    shares = [each.share_done for each in progress]
    assert shares == sorted(shares) and shares[-1] == approx(1)


def test_a_server_whose_tiny_prompts_take_as_long_as_short_ones_is_not_taken_for_a_fast_one():
    class SlowWhenTiny(Scripted):
        def reply(self, body, prompt_tokens):
            yield max(0.4, prompt_tokens / 300 + 6.5e-6 * prompt_tokens**2), b""
            yield from super().reply(body, prompt_tokens)

    result = SlowWhenTiny(fixed_s=0.0, prefill_tokens_per_s=1e9).probe()
    assert result.failures == () and len(result.quick.ttft_s.values) == 3
