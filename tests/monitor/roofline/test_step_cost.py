import random

import pytest

from phasetop.collectors.readings.model import Attention, Layer, ModelShape
from phasetop.monitor.roofline import step_cost as roofline
from phasetop.monitor.roofline.step_cost import Step


def one_layer(attention=None, state=0, **more):
    return ModelShape("m", "test", False, (Layer(0, 0, attention, state),), 0, 0, **more)


def test_prefill_counts_the_pairs_that_a_mask_would_leave():
    chance = random.Random(1)
    for _ in range(200):
        window, chunked = chance.choice((None, 1, 7, 16)), chance.random() < 0.5
        cached, new = chance.randrange(40), chance.randrange(1, 40)
        shape = one_layer(Attention(1, 1, 0, 1, 1, window, chunked), key_element_bytes=1)
        visible = [
            sum(
                window is None or (key // window == query // window if chunked else query - key < window)
                for key in range(query + 1)
            )
            for query in range(cached, cached + new)
        ]
        assert roofline.prefill_flops(shape, new, cached) == sum(visible)
        assert roofline.cache_bytes(shape, Step(1, cached + new)) == visible[-1]


@pytest.mark.parametrize(("tokens", "experts"), [(1, 8), (2, 14.0), (4, 21.9), (8, 28.8), (16, 31.7)])
def test_a_batch_touches_more_experts(tokens, experts):
    share = roofline.expert_share(one_layer(experts=32, experts_per_token=8), tokens)
    assert 32 * share == pytest.approx(experts, abs=0.05)


def test_a_recurrent_state_is_read_and_written_whatever_the_context():
    shape = one_layer(state=100)
    assert roofline.cache_bytes(shape, Step(3, 0)) == roofline.cache_bytes(shape, Step(3, 9999)) == 2 * 3 * 400
    assert roofline.stored_cache_bytes(shape, Step(3, 9999)) == 3 * 400


@pytest.mark.parametrize(("ranks", "copies"), [(1, 1), (2, 1), (8, 4)])
def test_ranks_beyond_the_kv_heads_read_copies(ranks, copies):
    assert roofline.cache_bytes(one_layer(Attention(2, 8, 8, 1, 1)), Step(1, 10), ranks) == 320 * copies
