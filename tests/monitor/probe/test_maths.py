import random

import pytest
from pytest import approx

from phasetop.collectors.readings.stream import Arrival, ServerTimings, StreamReading
from phasetop.monitor.formats.stats import Spread, percentile
from phasetop.monitor.probe.results.contention import LoadSample, OwnRequest, others_present
from phasetop.monitor.probe.results.sample import HIDDEN_REASONING, Tag, make_sample
from phasetop.monitor.probe.results.sanity import find_flaw
from phasetop.monitor.probe.results.speeds import find_floor, prefill_speed
from phasetop.monitor.probe.results.sweeps import PromptPoint, fit_wait

SIZES = [64 << power for power in range(10)]


def sample(times, tokens=None, role="cold", prompt_tokens=100, **more):
    reading = StreamReading(0.0, times[-1], tuple(Arrival(each, 4) for each in times), output_tokens=tokens, **more)
    return make_sample(Tag("quick", role), reading, prompt_tokens, True, 128)


def test_one_token_and_then_ten_chunks_of_four_in_a_second_is_forty_a_second():
    assert sample([1 + index / 10 for index in range(11)], 41).decode_tokens_per_s == approx(40)


def test_the_end_token_is_counted_but_never_arrives():
    assert sample([index / 10 for index in range(20)], 21, ended_by="model").decode_tokens_per_s == approx(10)


def test_bursts_of_speculated_tokens_share_the_pause_before_them():
    burst = sample([1 + step * 0.1 + index * 0.00005 for step in range(8) for index in range(4)], 32)
    assert burst.decode_tokens_per_s == approx(40)
    assert burst.token_gaps_s() == approx([0.025] * 28) and max(burst.gaps_s()) == approx(0.1)


def test_hidden_reasoning_withholds_both_speeds():
    hidden = sample([5 + index / 10 for index in range(20)], 120, hidden_reasoning=True)
    floor = find_floor([sample([0.01], role="floor", prompt_tokens=5)])
    assert (hidden.withheld, hidden.decode_tokens_per_s, prefill_speed(hidden, floor)) == (HIDDEN_REASONING, None, None)


def test_a_tiny_prompts_own_slow_prefill_is_not_subtracted_where_the_server_times_it():
    tiny = sample([0.3], role="floor", prompt_tokens=20, timings=ServerTimings(prefill_s=0.28))
    assert prefill_speed(sample([2.02], prompt_tokens=400), find_floor([tiny])) == approx(200)


def test_prefill_is_withheld_when_it_is_lost_in_a_noisy_floor():
    floor = find_floor([sample([wait], role="floor", prompt_tokens=5) for wait in (0.2, 0.3, 0.4)])
    assert prefill_speed(sample([0.5], prompt_tokens=2000), floor) is None


def test_a_percentile_needs_enough_samples():
    values = list(range(1, 101))
    assert (percentile(values, 0.95), percentile(values, 0.99), percentile(values[:20], 0.95)) == (95, 99, 19)
    assert (percentile(values[:19], 0.95), percentile(values[:99], 0.99)) == (None, None)


def curve_of(wait, sizes=SIZES):
    return fit_wait([PromptPoint(size, size, 0, Spread((wait(size),)), None) for size in sizes])


def test_short_prompts_on_the_flat_floor_do_not_bend_the_fit():
    curve = curve_of(lambda size: 0.004 + max(0.025, 1e-4 * size + 2e-9 * size**2))
    assert (curve.fixed_s, curve.linear_s, curve.quadratic_s) == approx((0.004, 1e-4, 2e-9))


def test_a_slow_processor_with_few_sizes_still_gets_its_curve():
    assert curve_of(lambda size: 0.002 * size + 7e-6 * size**2, SIZES[:4]).quadratic_s == approx(7e-6)


def test_noise_is_rarely_taken_for_a_curve():
    chance = random.Random(1)
    curves = [curve_of(lambda size: (0.02 + 1e-4 * size) * chance.gauss(1, 0.03), SIZES[:7]) for _ in range(100)]
    assert sum(curve.quadratic_s is not None for curve in curves) <= 10


@pytest.mark.parametrize("wait", [lambda size: 0.5, lambda size: 1 - size / 1e5])
def test_a_wait_that_does_not_grow_has_no_fit(wait):
    assert curve_of(wait) is None


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        ("The ferry left twenty minutes late because a farmer could not persuade his ram to board.", None),
        ("def f(x):\n        if x:\n                return 1\n        return 0\n", None),
        ("港の町では冬になると漁師たちが網を直しながら春を待っていた。", None),
        ("Paris.", None),
        ("He went to the shop and then home. " * 8, "loops"),
        ("Sure" + "!" * 40, "stuck"),
        ("It is the" + " the" * 30, "stuck"),
        ("a\ufffdb\ufffdc\ufffd and more", "garbage"),
        (" \n" * 20, "garbage"),
    ],
)
def test_flaws(text, flaw):
    assert find_flaw(text, 20) == flaw


ONE_AFTER_ANOTHER = [OwnRequest(start, 100, start + 2.0) for start in range(10, 30, 2)]


@pytest.mark.parametrize(
    ("sightings", "verdict"),
    [
        ([(15, 0, 1, 0), (25, 0, 1, 500)], False),
        ([(15, 0, 2, 0)], True),
        ([(15, 0, 1, 0), (25, 0, 1, 2000)], True),  # they came and went between two polls
        ([(5, 0, 3, 0), (15, 0, 1, 900)], False),  # they had left before it began
        ([(9, 0, 1, 0)], True),  # no poll since it began
        ([(31, 0, 1, 0)], False),  # the gauge lags
        ([(15, 0, None, None)], None),
    ],
)
def test_contention(sightings, verdict):
    assert others_present([LoadSample(*each) for each in sightings], ONE_AFTER_ANOTHER, since_s=9.5) is verdict


def test_a_first_chunk_that_holds_a_backlog_is_not_counted_as_one_token():
    arrivals = (Arrival(0.35, 4 * 30), *(Arrival(0.35 + 0.02 * step, 4 * 2) for step in range(1, 50)))
    reading = StreamReading(0.0, 1.33, arrivals, output_tokens=128)
    assert make_sample(Tag("quick", "cold"), reading, 400, True, 128).decode_tokens_per_s == approx(100)
