"""Reading engines through a scripted Prometheus. Whether a real one takes the queries is a live test."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.prometheus.api import QueryApi, selector
from phasetop.collectors.prometheus.endpoint import ScrapedEndpoint
from phasetop.collectors.prometheus.fleet import PrometheusFleet
from phasetop.collectors.transport.http import Reply, TransportError
from tests.servers import Scripted

BOX = {"job": "llm", "instance": "box:8000"}
AHEAD_S = 1.8e9  # of our clock


class Prometheus(Scripted):
    """Each target was last scraped at `scraped_s`, and 15 s before that."""

    def __init__(self, *targets):
        super().__init__({}, "9090")
        self.targets, self.up, self.scraped_s, self.tokens, self.own_labels = list(targets), 1, 95.0, 500, {}
        self.fleet = PrometheusFleet(QueryApi(self), fresh_for_s=0.0)

    def get(self, path, timeout_s=5.0):
        self.asked.append(query := parse_qs(urlsplit(path).query)["query"][0])
        rows = [row for labels in self.targets for row in self._rows(query, labels)]
        return Reply(200, json.dumps({"status": "success", "data": {"result": rows}}), self.now_s, self.now_s)

    def _rows(self, query, labels):
        def row(value, **more):
            return {"metric": labels | more, "value": [self.now_s + AHEAD_S, str(value)]}

        if query.startswith("count by"):
            return [row(1, __name__="vllm:num_requests_running")]
        if query.startswith("timestamp("):
            return [row((self.scraped_s + AHEAD_S) * (2 * self.up - 1))]
        if query.endswith("]"):
            return [{"metric": labels, "values": [[self.scraped_s + AHEAD_S - back, "1"] for back in (15, 0)]}]
        if query.startswith("up{"):
            return [row(self.up, __name__="up")]
        figures = {"num_requests_running": 3, "generation_tokens_total": self.tokens}
        return [row(value, __name__=f"vllm:{name}", **self.own_labels) for name, value in figures.items()]

    def attach(self):
        (engine,) = self.fleet.newly_found()
        endpoint = ScrapedEndpoint(self.fleet, engine)
        return endpoint, EngineSource(endpoint, engine.engine)


def test_a_reading_has_the_time_of_its_scrape_and_each_scrape_is_read_once():
    prometheus = Prometheus(BOX)
    endpoint, source = prometheus.attach()
    assert endpoint.advance()
    first = source.read()
    prometheus.now_s = 107.0
    assert not endpoint.advance()
    prometheus.now_s, prometheus.scraped_s, prometheus.tokens = 119.0, 110.0, 800
    assert endpoint.advance()

    readings = [(each.time_s, each.replicas[0].counters.generated_tokens) for each in (first, source.read())]
    assert readings == [(95, 500), (110, 800)]


def test_engines_get_distinct_plain_names_and_are_announced_once():
    prometheus = Prometheus(BOX, BOX | {"job": "copy"}, {"job": "llm", "instance": "odd\x1b[2J\n"})
    found = prometheus.fleet.newly_found()
    prometheus.now_s += 60

    assert sorted(each.name for each in found) == ["box:8000/copy", "box:8000/llm", "odd[2J"]
    assert {(each.engine, each.interval_s) for each in found} == {("vllm", 15)}
    assert prometheus.fleet.newly_found() == []


def test_labels_come_back_as_the_engine_wrote_them():
    prometheus, model = Prometheus(BOX | {"engine": "of the target"}), 'a"} 1\\'
    prometheus.own_labels = {"exported_engine": "7", "model_name": model}
    endpoint, source = prometheus.attach()
    endpoint.advance()
    reading = source.read()
    assert (reading.info.model, [each.name for each in reading.replicas]) == (model, ["7"])


def test_a_label_cannot_break_out_of_a_query():
    assert selector({"job": 'a"} or {b="\\'}) == r'{job="a\"} or {b=\"\\"}'


@pytest.mark.parametrize(("change", "why"), [({"up": 0}, "could not scrape"), ({"targets": []}, "no longer scrapes")])
def test_an_engine_that_prometheus_has_lost_is_down_and_keeps_no_old_figures(change, why):
    prometheus = Prometheus(BOX)
    endpoint, source = prometheus.attach()
    endpoint.advance()
    source.read()
    vars(prometheus).update(change)
    endpoint.advance()
    reading = source.read()
    assert (reading.status, reading.replicas, why in reading.message) == ("down", (), True)


def test_nothing_can_be_sent_to_the_engine():
    endpoint, _ = Prometheus(BOX).attach()
    with pytest.raises(TransportError, match="its own URL"):
        endpoint.post("/v1/completions", {})


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ((401, ""), "--prometheus-key"),
        ((404, "Not Found"), "path prefix"),
        ("<html>", "no Prometheus reply"),
        ((422, {"status": "error", "error": "too many samples\x1b[2J"}), "too many samples"),
        (TransportError("It refused."), "It refused."),
        ({"data": {"result": [1, None, {"metric": 2}, {"metric": {}, "value": [1, "NaN"]}]}}, "no scrapes of an LLM"),
    ],
)
def test_a_prometheus_that_gives_nothing_is_explained(reply, why):
    fleet = PrometheusFleet(QueryApi(Scripted({"/api/v1/query": reply})), 0.0)
    assert fleet.newly_found() == []
    assert why in fleet.problem
    assert fleet.problem.isprintable()
