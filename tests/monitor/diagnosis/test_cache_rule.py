import pytest

from bench.diagnosis_accuracy import false_pattern_share
from tests.monitor.diagnosis.rig import Rig


def turns(prompts, rig=None, tokens_per_s=5000):
    rig = (rig or Rig()).run(2, running=0)
    for computed, cached in prompts:
        rig.run(1, prefill_s=min(computed / tokens_per_s, 0.95), prompts=[(computed, cached)]).run(1)
    return rig


def test_a_cached_part_that_stands_still_while_prompts_grow_is_a_defeated_cache():
    first = turns([(4000, 0), (3900, 400), (4150, 400), (4500, 400)]).first
    assert (first.id, first.severity) == ("cache_defeated", "warning")
    assert any("stays at 400 tokens" in line for line in first.evidence)


def test_it_is_found_even_while_the_hit_rate_is_over_half():
    assert turns([(4000 + 300 * turn, 12_000) for turn in range(5)]).warnings == {"cache_defeated"}


def test_two_agents_that_take_turns_are_told_apart():
    prompts = [(start + 300 * turn, 0) for turn in range(3) for start in (9000, 4000)]
    assert turns(prompts).warnings == {"cache_defeated"}


def test_an_agents_small_side_requests_do_not_hide_it():
    prompts = [each for turn in range(5) for each in ((4000 + 300 * turn, 0), (60, 0))]
    assert turns(prompts).warnings == {"cache_defeated"}


@pytest.mark.parametrize("growth", [0, 100])
def test_a_series_that_hit_the_cache_and_then_stops(growth):
    hits = [(100, 3900 + growth * turn) for turn in range(4)]
    misses = [(4000 + growth * turn, 0) for turn in range(4, 7)]
    assert turns(hits + misses).warnings == {"cache_defeated"}


def test_a_cache_that_is_switched_off_gets_its_own_advice():
    rig = turns([(4000 + 300 * turn, 0) for turn in range(5)], Rig(prefix_caching=False))
    assert rig.first.fix == "Remove --no-enable-prefix-caching."


@pytest.mark.parametrize(
    "prompts",
    [
        [(4000, 0), *[(300 + 50 * turn, 4000 + 300 * turn) for turn in range(8)]],
        [(3000 + 400 * turn, 4000 + 3000 * turn + 200 * turn * (turn - 1)) for turn in range(6)],
        [(512 << doubling, 0) for doubling in range(6)],
        [(40 + 10 * turn, 0) for turn in range(8)],
        [(9000, 0)],
    ],
    ids=["a chat", "ever longer messages", "a sweep", "short prompts", "a first turn"],
)
def test_look_alikes(prompts):
    assert "cache_defeated" not in turns(prompts).found


@pytest.mark.parametrize(("running", "found"), [(1, "info"), (6, None)])
def test_three_rising_prompts_are_a_suspicion_only_if_one_user_could_have_sent_them(running, found):
    rig = Rig().run(2, running=0)
    for tokens in (4000, 4300, 4600):
        rig.run(1, running=running, prefill_s=0.8, prompts=[(tokens, 0)]).run(1, running=running)
    assert rig.found.get("cache_defeated") == found


def test_what_costs_next_to_nothing_is_left_alone():
    assert "cache_defeated" not in turns([(600 + 50 * turn, 0) for turn in range(8)], tokens_per_s=20_000).found


def test_prompts_of_one_length_may_be_a_benchmark_so_they_are_only_a_note():
    rig = Rig().run(2, running=0).run(8, prefill_s=0.8, prompts=[(4096, 0)])
    assert (rig.found["cache_defeated"], rig.warnings) == ("info", set())


@pytest.mark.parametrize("lengths", [(500, 8000), (1800, 2200)])
def test_unrelated_prompts_seldom_pass_for_a_conversation(lengths):
    assert false_pattern_share(*lengths, draws=300) <= 0.02
