"""No command prints, records or serves a secret: not after a slip of the user's, nor when a server repeats it."""

import base64
import gzip
import json
import re
import sys
from collections import defaultdict

import pytest

from phasetop.cli.main import main
from tests.cli.processes import fetch, finished, started
from tests.servers import exposition, http_server

SECRET = "Zq7hunter2Xw"
_TRACE = re.compile("hunter2|" + base64.b64encode(f"ann:{SECRET}".encode()).decode()[:16], re.IGNORECASE)
SERVER = "127.0.0.1:1"  # never asked: each slip is refused first


def refusal(capsys, *words):
    assert main(["watch", *map(str, words), "--duration", "0.05"]) == 2
    printed = "".join(capsys.readouterr())
    assert not _TRACE.search(printed)
    return printed


@pytest.mark.parametrize("character", "/#?@")
@pytest.mark.parametrize("flag", [(), ("--prometheus",), (SERVER, "--dcgm")])
def test_a_password_that_would_be_read_as_a_host_is_refused_with_the_way_to_escape_it(capsys, flag, character):
    assert "as %2F" in refusal(capsys, *flag, f"http://localhost:12{character}{SECRET}@{SERVER}")


@pytest.mark.parametrize(
    "words",
    [
        ("--api_key", SECRET),
        (f"--apikey={SECRET}",),
        (f"-k{SECRET}",),
        (f"--json={SECRET}",),
        ("-H", f"Authorization: Bearer {SECRET}"),
        ("--header", f"X-Pass={SECRET}"),
        ("--header", "Authorization:", "Bearer", SECRET),
        ("--cert", SECRET),
        ("--interval", f"api_key={SECRET}"),
        ("--metrics-path", f"/metrics?key={SECRET}"),
        ("--proxy", f"ann:{SECRET}@localhost:1"),
        ("--fail-if", f"api_key={SECRET}"),
        (f"ann:{SECRET}",),
        (f"ftp://ann:{SECRET}@localhost",),
        (f"localhost {SECRET}",),
        (f"PHASETOP_API_KEY={SECRET}",),
        (SECRET, "--api-key", SECRET),
    ],
    ids=" ".join,
)
def test_a_slip_on_the_command_line(capsys, words):
    refusal(capsys, SERVER, *words)


@pytest.mark.parametrize(
    "text",
    [
        f"api_key={SECRET}",
        f"window: 1\napi_key={SECRET}: x",
        f"window: 1\n  api_key={SECRET}",
        f"model: tiny\n  api_key {SECRET}",
        f"api_key: *{SECRET}",
        f"{SECRET}: x",
        f"header: {{X-Pass: [{SECRET}]}}",
        f"targets:\n  ann:{SECRET}@{SERVER}:",
        f"targets:\n  a: {{url: 1, api_key:{SECRET}}}",
        f"targets:\n  a: 1\n  api_key: {SECRET}",
        f"targets:\n  - api_key={SECRET}",
    ],
)
def test_a_slip_in_the_config(capsys, tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    refusal(capsys, "--config", tmp_path / "config.yaml")


@pytest.mark.parametrize("flags", [(), ("--debug",)])
def test_an_unexpected_error_that_quotes_a_secret(capsys, monkeypatch, flags):
    def fail(args, settings):
        raise ValueError(f"cannot use {settings.api_key}")

    monkeypatch.setattr("phasetop.cli.commands.watch.run", fail)
    monkeypatch.setenv("PHASETOP_API_KEY", SECRET)
    assert main(["watch", SERVER, *flags]) == 1
    assert "cannot use ***" in capsys.readouterr().err


@pytest.fixture
def parrot():
    """A vLLM that puts the credentials that it was sent into its model's name, its version and its labels."""

    def heard():
        headers = defaultdict(str, {name.lower(): value for name, value in asked[-1][1].items()})
        login = base64.b64decode(headers["authorization"].removeprefix("Basic ")).decode()
        return " ".join(("heard", login, *(headers[name] for name in ("authorization", "x-api-key", "x-model-key"))))

    def metrics():
        values = {"num_requests_running": 1, "num_requests_waiting": 0, "generation_tokens_total": len(asked)}
        return exposition("vllm:", values, f"engine={json.dumps(heard())},model_name={json.dumps(heard())}")

    routes = {
        "/v1/models": lambda: {"data": [{"id": heard(), "root": heard(), "owned_by": "vllm"}]},
        "/version": lambda: {"version": heard()},
        "/metrics": metrics,
    }
    with http_server(routes) as (url, asked):
        login = url.replace("//", f"//ann:{SECRET}@")
        yield login, "--api-key", "key-hunter2-key", "--header", "X-Model-Key: header-hunter2", "--interval", 0.1


@pytest.mark.parametrize(
    "command",
    [
        ("watch", "--json", "--duration", 1),
        ("doctor", "--markdown", "--duration", 1),
        ("run", "--html", "--output", "report.html", "--", sys.executable, "-c", "import time; time.sleep(0.5)"),
    ],
    ids=lambda command: command[0],
)
def test_a_server_that_repeats_the_credentials(parrot, tmp_path, command):
    done = finished(command[0], *parrot, "--record", "run.ptr", *command[1:], cwd=tmp_path)
    printed = done.stdout + done.stderr + "".join(path.read_text() for path in tmp_path.glob("*.html"))
    recorded = gzip.decompress((tmp_path / "run.ptr").read_bytes()).decode()
    for text in (printed, recorded):
        assert "heard" in text
        assert not _TRACE.search(text)


def test_the_exporter_serves_none_of_what_a_server_repeats(parrot):
    with started("export", *parrot, "--listen", 0) as process:
        url, served = process.stderr.readline().split()[-1], ""
        while "heard" not in served:
            served = fetch(url)
    assert not _TRACE.search(served)
