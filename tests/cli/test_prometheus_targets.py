from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring import prometheus
from tests.collectors.prometheus.test_prometheus import BOX, Prometheus


def test_an_engine_that_prometheus_scrapes_becomes_a_target_whose_window_spans_a_scrape(monkeypatch):
    monkeypatch.setattr(prometheus, "Endpoint", lambda *_: Prometheus(BOX))
    [target] = prometheus.PrometheusFinder("9090", Settings(interval=1, window=10), []).newly_found()
    assert (target.setup.name, target.engine) == ("box:8000", "vllm")
    assert (target.setup.window_s, target.setup.lag_s) == (15, 2)
