"""Reading engines through a scripted Prometheus. Whether a real one takes the queries is a live test."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.prometheus.api import QueryApi, selector
from phasetop.collectors.prometheus.endpoint import ScrapedEndpoint
from phasetop.collectors.prometheus.fleet import MAX_ENGINES, PrometheusFleet
from phasetop.collectors.transport.http import Reply, TransportError
from tests.servers import Scripted

BOX = {"job": "llm", "instance": "box:8000"}
AHEAD_S = 1.8e9  # of our clock


class Prometheus(Scripted):
    """Each target was last scraped at `scraped_s`, and 15 s before that."""

    def __init__(self, *targets, wanted=()):
        super().__init__({}, "9090")
        self.targets, self.up, self.scraped_s, self.tokens, self.own_labels = list(targets), 1, 95.0, 500, {}
        self.fleet = PrometheusFleet(QueryApi(self), 0.0, wanted)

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

    def attach(self, may_leave=False):
        (engine,) = self.fleet.newly_found()
        endpoint = ScrapedEndpoint(self.fleet, engine, may_leave)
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


def pod(number, **labels):
    return {"job": "llm", "instance": f"10.0.{number // 250}.{number % 250}:8000", "pod": f"vllm-{number}"} | labels


def test_an_engine_that_was_scaled_away_leaves_and_is_found_anew_if_it_returns():
    prometheus = Prometheus(BOX)
    endpoint, _ = prometheus.attach(may_leave=True)
    prometheus.up = 0
    assert (endpoint.advance(), endpoint.has_left) == (True, False)
    prometheus.targets = []
    assert (endpoint.advance(), endpoint.has_left) == (False, True)
    prometheus.targets, prometheus.now_s = [BOX], prometheus.now_s + 3
    assert [each.name for each in prometheus.fleet.newly_found()] == ["box:8000"]


def test_replaced_pods_give_up_their_places():
    prometheus = Prometheus(*map(pod, range(600)))
    prometheus.fleet = PrometheusFleet(QueryApi(prometheus), fresh_for_s=0.5)
    old = [ScrapedEndpoint(prometheus.fleet, engine) for engine in prometheus.fleet.newly_found()]
    prometheus.targets, prometheus.now_s = list(map(pod, range(600, 1200))), prometheus.now_s + 3
    for endpoint in old:
        endpoint.advance()

    assert sum(endpoint.has_left for endpoint in old) == 600
    assert {each.name for each in prometheus.fleet.newly_found()} == {f"vllm-{n}" for n in range(600, 1200)}
    assert prometheus.fleet.left_out == 0


def test_engines_past_the_limit_are_counted_and_those_not_wanted_take_no_place():
    crowd = [*map(pod, range(MAX_ENGINES + 20)), pod(5000, job="mine")]
    every, picked = Prometheus(*crowd).fleet, Prometheus(*crowd, wanted={"mine"}).fleet
    assert (len(every.newly_found()), every.left_out) == (MAX_ENGINES, 21)
    assert ([each.name for each in picked.newly_found()], picked.left_out) == (["vllm-5000"], 0)


def test_a_pod_goes_by_its_shortest_unique_name_and_keeps_its_address():
    twins = [pod(2, pod="chat-0", namespace="dev"), pod(3, pod="chat-0", namespace="prod")]
    ports = [pod(4), pod(4, instance="10.0.0.4:8001")]
    found = Prometheus(pod(1), *twins, *ports).fleet.newly_found()
    assert {each.place: each.name for each in found} == {
        "10.0.0.1:8000": "vllm-1",
        "10.0.0.2:8000": "dev/chat-0",
        "10.0.0.3:8000": "prod/chat-0",
        "10.0.0.4:8000": "vllm-4/10.0.0.4:8000",
        "10.0.0.4:8001": "vllm-4/10.0.0.4:8001",
    }


@pytest.mark.parametrize("word", ["vllm-1", "prod", "prod/vllm-1", "10.0.0.1:8000"])
def test_a_pod_can_be_picked(word):
    found = Prometheus(pod(1, namespace="prod"), pod(2), wanted={word}).fleet.newly_found()
    assert [each.name for each in found] == ["vllm-1"]


def test_a_new_pod_of_a_known_job_is_found_without_waiting_for_the_next_search():
    prometheus = Prometheus(pod(1))
    endpoint, _ = prometheus.attach()
    for targets, found in (([pod(1)], []), ([pod(1), pod(2)], ["vllm-2"])):
        prometheus.targets, prometheus.now_s = targets, prometheus.now_s + 3
        endpoint.advance()
        assert [each.name for each in prometheus.fleet.newly_found()] == found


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
