import itertools
import random

import pytest

from phasetop.collectors.readings.engine import Histogram
from phasetop.monitor.serving.deltas import EngineDelta, total_of
from phasetop.monitor.snapshot import histograms


def some_histogram(rng, edge_sets):
    edges = rng.choice(edge_sets)
    cumulative = tuple(itertools.accumulate(float(rng.randrange(5)) for _ in edges))
    filled = Histogram(float(rng.randrange(100)), max(cumulative, default=0) + 1.0, edges, cumulative)
    return rng.choice([None, histograms.EMPTY, filled, filled, filled])


@pytest.mark.parametrize("edge_sets", [[(0.1, 0.5, 1.0)], [(0.1, 0.5, 1.0), (0.5, 1.0, 2.0)], [(), (0.1, 0.5)]])
def test_a_total_is_what_adding_one_at_a_time_gives(edge_sets):
    rng = random.Random(7)
    for _ in range(200):
        works = [
            EngineDelta(
                generated_tokens=rng.choice([None, 0.0, 5.0]),
                steps=rng.choice([None, 0.0]),
                ttft=some_histogram(rng, edge_sets),
            )
            for _ in range(rng.randrange(8))
        ]
        expected = EngineDelta()
        for work in works:
            expected.add(work)
        assert total_of(works) == expected
