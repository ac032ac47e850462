"""A real Prometheus on loopback: engines read through it, and the export scraped by it.

Each test waits for the state that it expects, so a busy machine only makes it slower.
"""

import json
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from bench.engines import free_port, start
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from tests.cli.processes import PATIENCE_S, Vllm, fetch, finished, first_line, started
from tests.live.programs import program

pytestmark = pytest.mark.live
ODD = 'a "b" (c.d) \\ é'  # as a job, a label and a model, it tries every kind of quoting on the way


@pytest.fixture
def prometheus(tmp_path):
    """Starts one that scrapes each job's URL every second."""
    servers = []

    def start_one(jobs):
        scrapes = [
            {"job_name": job, "static_configs": [{"targets": [url.removeprefix("http://")], "labels": {"engine": ODD}}]}
            for job, url in jobs.items()
        ]
        config, port = tmp_path / "prometheus.yml", free_port()
        config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes}))
        command = [program("prometheus"), f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"]
        command.append(f"--web.listen-address=127.0.0.1:{port}")
        servers.append(start(command, port, "/-/ready", tmp_path / "prometheus.log"))
        return servers[-1]

    yield start_one
    for server in servers:
        server.stop()


def watching(server):
    return started("watch", "--prometheus", server.url, "--json", "--interval", 0.5, "--duration", PATIENCE_S)


def generated(tokens):
    return lambda line: line["status"] == "ok" and (line["total"]["generated_tokens"] or 0) >= tokens


def test_a_real_engine_is_found_counted_exactly_and_shown_down_when_it_dies(llama_server, prometheus):
    llama = llama_server()
    server = prometheus({"llama": llama.url})
    with watching(server) as process:
        found = first_line(process, lambda line: line["status"] == "ok")
        request = {"prompt": "Count to fifty.", "n_predict": 24, "ignore_eos": True}
        timings = json.loads(fetch(llama.url + "/completion", request))["timings"]
        total = first_line(process, generated(24))["total"]
        llama.stop()
        first_line(process, lambda line: line["status"] == "down" and "could not scrape" in line["message"])
        server.stop()
        first_line(process, lambda line: "Prometheus cannot be read" in (line["message"] or ""))

    assert (found["engine"], found["target"]) == ("llamacpp", llama.url)
    assert (total["generated_tokens"], total["prompt_tokens_computed"]) == (24, timings["prompt_n"])


def test_only_prometheus_asks_the_engine_and_its_sample_times_and_odd_labels_are_kept(prometheus, tmp_path):
    with Vllm(model=ODD).served() as vllm, Vllm().served() as other:
        server = prometheus({ODD: vllm.url, "other": other.url})
        with watching(server) as process:
            first_line(process, lambda line: line["status"] == "ok" and line["model"] == ODD)
            for _ in range(3):
                fetch(vllm.url + "/work")
            line = first_line(process, generated(300))
        picked = finished("watch", "other", "--prometheus", server.url, "--json", "--duration", 0.1)
        query = urlencode({"query": f'up{{instance="{line["name"]}"}}[5m]'})
        (scrapes,) = json.loads(fetch(f"{server.url}/api/v1/query?{query}"))["data"]["result"]

    total, times_s = line["total"], [time_s for time_s, _ in scrapes["values"]]
    assert (total["generated_tokens"], total["ttft_mean_s"], total["ttft_p95_s"]) == (300, 2, [1, 2.5])
    assert total["span_s"] in [pytest.approx(end - begin, abs=1e-4) for begin in times_s for end in times_s]
    assert all(path == "/work" or "Prometheus" in headers["User-Agent"] for path, headers in vllm.asked)
    assert {json.loads(each)["target"] for each in picked.stdout.splitlines()} == {other.url}


def test_the_export_passes_promtool_and_prometheus_stores_its_findings(prometheus):
    with DemoServer(SCENARIOS["queueing"]) as demo, Vllm(model=ODD).served() as odd:
        flags = ("--listen", 0, "--device", "RTX 4090", "--fail-if", "running > 0", "--duration", 2 * PATIENCE_S)
        with started("export", demo.url, odd.url, *flags) as process:
            url = process.stderr.readline().split()[-1]
            server = prometheus({"phasetop": url.removesuffix("/metrics")})
            query = 'phasetop_prefill_share_ratio and on (target) phasetop_finding{id="queueing"}'
            stored = []
            while not stored and process.poll() is None:
                time.sleep(0.5)
                stored = json.loads(fetch(f"{server.url}/api/v1/query?{urlencode({'query': query})}"))["data"]["result"]
            text = fetch(url)
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)

    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert "phasetop_bandwidth_utilisation_ratio{" in text
    assert [each["metric"]["target"] for each in stored] == [demo.url.removeprefix("http://")]
    assert 0 < float(stored[0]["value"][1]) < 1


DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_alert_rules_fire_under_promtool(tmp_path):
    def fired(name, severity, summary):
        alert = {"exp_labels": {"severity": severity, "target": "box"}, "exp_annotations": {"summary": summary}}
        return {"eval_time": "9m", "alertname": name, "exp_alerts": [alert]}

    series = {"lost": "1x10", "failed_requests_total": "0+10x10", "ended_requests_total": "0+100x10"}
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f'phasetop_{name}{{target="box"}}', "values": each} for name, each in series.items()
        ],
        "alert_rule_test": [
            fired("LlmServerLost", "critical", "box does not answer, or has stopped giving figures."),
            fired("LlmRequestsFail", "critical", "Over 5% of the requests to box fail."),
            {"eval_time": "9m", "alertname": "LlmClientsGiveUp", "exp_alerts": []},
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [test]}))
    done = subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_panel_of_the_grafana_dashboard_gets_data_from_prometheus(prometheus):
    def has_data(expression):
        query = expression.replace("$target", ".*").replace("$__rate_interval", "1m")
        return bool(json.loads(fetch(f"{server.url}/api/v1/query?{urlencode({'query': query})}"))["data"]["result"])

    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    flags = ("--listen", 0, "--device", "RTX 4090", "--duration", PATIENCE_S)
    with DemoServer(SCENARIOS["queueing"]) as demo, started("export", demo.url, *flags) as process:
        server = prometheus({"phasetop": process.stderr.readline().split()[-1].removesuffix("/metrics")})
        while panels and process.poll() is None:
            time.sleep(0.5)
            panels = [each for each in panels if not sum(has_data(target["expr"]) for target in each["targets"])]
    assert [each["title"] for each in panels] == []
