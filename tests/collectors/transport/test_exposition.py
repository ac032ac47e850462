import contextlib
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.transport.exposition import MAX_LINES, ExpositionReader, NotMetrics


def reader():
    return ExpositionReader(lambda _: True)


def test_one_bad_line_costs_that_line_alone():
    scrape = reader().read('a 1\nb{x="\nc 2')
    assert (scrape.total("a"), scrape.total("b"), scrape.total("c")) == (1, None, 2)


def test_a_body_that_is_a_json_string_is_unwrapped():
    assert reader().read('"# TYPE a gauge\\na 1\\n"').total("a") == 1


@pytest.mark.parametrize(
    "line", ['a{x="} 9"} 5 1700000000', "a 5 1700000000", 'a{x="y"} 5 # {trace="z"} 9', "a 5\r", 'a{x=" # {"} 5e0']
)
def test_the_value_is_never_a_timestamp_an_exemplar_or_part_of_a_label(line):
    same = reader()
    assert [same.read(line + "\n").total("a") for _ in range(2)] == [5, 5]


def test_a_value_that_is_not_finite_is_unknown_until_it_recovers():
    same = reader()
    values = [same.read(f"a {value}\nb 1\n").total("a") for value in ("1", "-nan", "+Inf", "1e308", "2", "NaN", "3")]
    assert values == [1, None, None, None, 2, None, 3]


@pytest.mark.parametrize(
    "text", ["<html>a 1\n</html>\n", '{"a": 1}', "Not Found", "", "a 1\n" * (MAX_LINES + 1)], ids=len
)
def test_what_is_not_metrics_is_refused(text):
    with pytest.raises(NotMetrics):
        reader().read(text)


def test_a_body_cut_in_mid_number_is_refused():
    same = reader()
    same.read("a 1000\n")
    with pytest.raises(NotMetrics, match="cut off"):
        same.read("a 10")


def test_histograms_of_several_series_add_up_whatever_the_order_of_their_lines():
    text = 'h_sum{e="0"} 3\nh_count{e="0"} 2\nh_bucket{le="2",e="0"} 2\nh_bucket{le="1",e="0"} 1\n'
    text += 'h_bucket{e="1",le="1"} 0\nh_bucket{e="1",le="2"} 4\nh_bucket{e="1",le="+Inf"} 5\n'
    histogram = reader().read(text + 'h_sum{e="1"} 9\nh_count{e="1"} 5\n').histogram("h")
    assert (histogram.sum, histogram.count, histogram.edges, histogram.cumulative) == (12, 7, (1, 2), (1, 6))


def test_it_agrees_with_prometheus_client_as_series_come_and_go():
    draw, same = random.Random(1), reader()
    pieces = ["a", " ", "{", "}", ",", "=", '\\"', "\\\\", "\\n", "é", "#"]
    heads = [f'{draw.choice(["m", "n:x"])}{{l="{"".join(draw.choices(pieces, k=4))}",i="{i}"}}' for i in range(30)]
    shown = heads[:8]
    for _ in range(200):
        if draw.random() < 0.3:
            shown[draw.randrange(8)] = draw.choice([head for head in heads if head not in shown])
        text = "# HELP m words\n" + "".join(f"{head} {draw.uniform(-1e9, 1e9)}\n" for head in shown)
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        scrape = same.read(text)
        for name in ("m", "n:x"):
            assert scrape.series(name) == [(each.labels, each.value) for each in samples if each.name == name]


def test_any_text_gives_finite_values_or_a_refusal():
    draw, same, values = random.Random(2), reader(), []
    pieces = ["a", "a_bucket", "{", "}", '"', "le=", " ", "1", "nan", "\n", "\\", "#", "\x00", ",", "e999", "\na 1\n"]
    for _ in range(3000):
        with contextlib.suppress(NotMetrics):
            values += [value for _, value in same.read("".join(draw.choices(pieces, k=12)) + "\n").series("a")]
    assert values
    assert all(abs(value) < 1e30 for value in values)


def test_text_from_outside_loses_control_and_direction_characters():
    assert plain_text("a\x1b]0;title\x07\u202eb\n[/bold]\x9b模型") == "a]0;titleb [/bold]模型"
    assert len(plain_text("x" * 10_000)) == 300
