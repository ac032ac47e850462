"""Servers behind a real nginx: each way in works, and each failure names its true cause."""

import contextlib
import json
import sys
from functools import partial

import pytest

from bench.engines import free_port
from tests.cli.processes import PATIENCE_S, Vllm, finished, first_line, started
from tests.live.nginx import Certificates, basic_auth, start_nginx

pytestmark = pytest.mark.live
PASSWORD, KEY = "correct/horse", "key-of-the-engine"


@pytest.fixture
def vllm():
    with Vllm().served() as server:
        server.passed = f"proxy_pass {server.url};"
        yield server


@pytest.fixture
def nginx(tmp_path):
    with contextlib.ExitStack() as servers:
        yield lambda *config: servers.enter_context(start_nginx(tmp_path, *config)).url


def seen(url, *flags):
    """The status and the message of the first reading."""
    with started("watch", url, *flags, "--json", "--duration", PATIENCE_S) as process:
        line = first_line(process, lambda line: line["status"] != "stale")
    return f"{line['status']}: {line['message']}" if line["message"] else line["status"]


def with_login(url, password=PASSWORD):
    return url.replace("//", f"//ann:{password.replace('/', '%2F')}@")


def test_headers_open_the_way(vllm, nginx):
    guard = 'if ($http_x_team != "blue") { return 403; } if ($http_x_pass != "let-me-in") { return 403; }'
    url = nginx(f"location /llm/ {{ {guard} proxy_pass {vllm.url}/; }}") + "/llm"
    assert seen(url, "--header", "X-Team: blue", "--header", "x-pass:let-me-in") == "ok"
    refused = seen(url, "--header", "X-Team: blue")
    assert refused.startswith("unauthorized: The gateway")
    assert "check --header" in refused


def test_a_login_is_asked_for_and_a_wrong_password_is_not_taken_for_a_missing_key(vllm, nginx, tmp_path):
    url = nginx(f"{basic_auth(tmp_path, 'ann', PASSWORD)} location / {{ {vllm.passed} }}")
    assert seen(with_login(url)) == "ok"
    assert "wants a user name and password" in seen(url, "--api-key", KEY)
    assert "rejected the user name or password" in seen(with_login(url, "wrong-horse"), "--api-key", KEY)


def test_a_login_and_a_key_reach_a_real_llama_server(llama_server, nginx, tmp_path):
    llama = llama_server("--api-key", KEY)
    as_bearer = 'proxy_set_header Authorization "Bearer $http_x_api_key";'
    routes = f"location /set/ {{ {as_bearer} proxy_pass {llama.url}/; }} location / {{ proxy_pass {llama.url}; }}"
    url = with_login(nginx(f"{basic_auth(tmp_path, 'ann', PASSWORD)} {routes}"))
    assert seen(f"{url}/set", "--api-key", KEY) == "ok"
    assert "needs an API key" in seen(f"{url}/set")
    assert "gateway must pass it on as the bearer token" in seen(url, "--api-key", KEY)


def test_a_login_for_the_metrics_and_a_bearer_key_for_the_rest(vllm, nginx, tmp_path):
    listed = vllm.routes["/v1/models"]
    listed["data"][0]["max_model_len"] = 4096
    bearer = f"Bearer {KEY}"
    vllm.routes["/v1/models"] = lambda: listed if vllm.asked[-1][1]["Authorization"] == bearer else (401, {})
    login = basic_auth(tmp_path, "ann", PASSWORD)
    url = nginx(f"location /metrics {{ {login} {vllm.passed} }} location / {{ {vllm.passed} }}")
    with started("watch", with_login(url), "--api-key", KEY, "--json", "--duration", PATIENCE_S) as process:
        assert first_line(process, lambda line: line["status"] == "ok")["server"]["context_limit_tokens"] == 4096


def test_client_certificates(vllm, nginx, tmp_path):
    ours, theirs = Certificates(tmp_path / "ours"), Certificates(tmp_path / "theirs")
    url = nginx(f"{ours.directives('127.0.0.1', verify_client=True)} location / {{ {vllm.passed} }}")

    def presenting(cert, key):
        return seen(url, "--ca-file", ours.ca, "--cert", cert, "--cert-key", key)

    assert presenting(*ours.issue("ann")) == "ok"
    assert presenting(*theirs.issue("ann")).startswith(f"unauthorized: {url} rejected the client certificate")
    assert seen(url, "--ca-file", ours.ca).startswith(f"unauthorized: {url} wants a client certificate")
    assert "is not trusted" in seen(url)
    assert "expects HTTPS" in seen(url.replace("https", "http"))


def test_a_certificate_for_another_name(vllm, nginx, tmp_path):
    ours = Certificates(tmp_path / "ours")
    url = nginx(f"{ours.directives('llm.example')} location / {{ {vllm.passed} }}")
    assert "is for another name" in seen(url, "--ca-file", ours.ca)
    assert seen(url, "--ca-file", ours.ca, "--header", "Host: llm.example") == "ok"


def test_metrics_that_are_denied(vllm, nginx):
    url = nginx(f"location /metrics {{ deny all; }} location / {{ {vllm.passed} }}")
    message = seen(url, "--api-key", KEY)
    assert "denies /metrics (HTTP 403)" in message
    assert "key" not in message


@pytest.mark.parametrize("elsewhere", ["return 404;", 'default_type text/html; return 200 "<html>Chat</html>";'])
def test_metrics_that_are_not_passed_on_or_have_another_path(vllm, nginx, elsewhere):
    moved = f"location = /ops/stats {{ proxy_pass {vllm.url}/metrics; }}"
    url = nginx(f"location /llm/v1/ {{ proxy_pass {vllm.url}/v1/; }} {moved} location / {{ {elsewhere} }}") + "/llm"
    assert "does not pass /llm/metrics on" in seen(url)
    assert "no metrics at /llm/ops/stats" in seen(url, "--metrics-path", "ops/stats")
    assert seen(url, "--metrics-path", "/ops/stats") == "ok"


def test_a_server_with_its_metrics_off_is_not_blamed_on_the_gateway(vllm, nginx):
    del vllm.routes["/metrics"]
    message = seen(nginx(f"location ~ ^/(v1/|metrics) {{ {vllm.passed} }} location / {{ return 404; }}"))
    assert message.startswith("no_metrics")
    assert "gateway" not in message


def test_a_dead_server_behind_a_live_gateway(nginx):
    message = seen(nginx(f"location / {{ proxy_pass http://127.0.0.1:{free_port()}; }}"))
    assert message.startswith("down: The gateway")
    assert "the server behind it" in message


def with_start_time(server, start):
    return f"{server.metrics()}\nprocess_start_time_seconds {start}\n"


@pytest.mark.parametrize("earlier_requests", [(500, 500), (3, 500)])
def test_round_robin_under_run_is_named_and_passes_no_limit(vllm, nginx, earlier_requests):
    with Vllm().served() as other:
        vllm.requests, other.requests = earlier_requests
        is_level = vllm.requests == other.requests
        if is_level:  # level counters never fall, so only the start times tell the two apart
            for start, each in enumerate((vllm, other), 1):
                each.routes["/metrics"] = partial(with_start_time, each, start)
        pool = "".join(f"server {each.url.removeprefix('http://')};" for each in (vllm, other))
        url = nginx("location / { proxy_pass http://pool; }", f"upstream pool {{ {pool} }}")
        load = "import sys, time, urllib.request as web\nfor _ in range(60): web.urlopen(sys.argv[1]); time.sleep(0.07)"
        limits = ("--fail-if", "ttft_mean > 10s", "--fail-if", "unchecked")
        done = finished(
            "run", url, "--json", "--interval", 0.2, *limits, "--", sys.executable, "-c", load, f"{url}/work"
        )

    assert "several servers" in done.stdout
    assert "several servers" in done.stderr
    # The first change of the start time cannot be told from a restart.
    assert (done.returncode, json.loads(done.stdout)["total"]["restarts"]) == (1, int(is_level))
