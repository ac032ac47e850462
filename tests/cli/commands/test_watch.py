import json
import socket
import subprocess
import sys

import pytest

from bench.engines import PHASETOP
from phasetop.cli.commands.table import COMMANDS
from phasetop.cli.main import main
from tests.collectors.engines import test_vllm
from tests.servers import http_server, models

NOW = (
    "decode_tokens_per_s prefill_tokens_per_s prefill_share ttft_mean_s itl_mean_s running waiting kv_occupancy "
    "cache_hit_rate steps_per_s bandwidth_bytes_per_s bandwidth_utilisation"
).split()
TOTAL = (
    "generated_tokens prompt_tokens_computed prompt_tokens_cached preemptions prefill_share ttft_mean_s itl_mean_s "
    "cache_hit_rate"
).split()
TOP = "schema time target status message engine model now total estimated missing devices findings".split()


def vllm_routes(model="model"):
    return {"/v1/models": models("vllm", model), "/metrics": test_vllm.scrape(**test_vllm.latencies())}


def last_lines(capsys, *words):
    assert main(["watch", "--json", "--interval", "0.1", "--duration", "0.3", *words]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_the_json_has_the_promised_keys_and_a_reason_for_each_null(capsys):
    with http_server(vllm_routes()) as (url, _):
        last = last_lines(capsys, url + "/v1/")[-1]
    assert (last["schema"], last["target"], last["status"], last["engine"]) == (1, url, "ok", "vllm")
    assert set(TOP) <= set(last)
    assert set(NOW) <= set(last["now"])
    assert set(TOTAL) <= set(last["total"])
    assert {name for name in NOW if last["now"][name] is None} <= set(last["missing"])


def test_the_servers_key_goes_neither_to_its_gpu_exporter_nor_to_prometheus(capsys):
    with http_server(vllm_routes()) as (url, asked), http_server({}) as (elsewhere, asked_elsewhere):
        last_lines(capsys, url, "--api-key", "k", "--dcgm", elsewhere)
        last_lines(capsys, "--api-key", "k", "--prometheus", elsewhere)
    assert {headers["Authorization"] for _, headers in asked} == {"Bearer k"}
    assert {path.partition("?")[0] for path, _ in asked_elsewhere} >= {"/metrics", "/api/v1/query"}
    assert {headers["Authorization"] for _, headers in asked_elsewhere} == {None}


def test_a_dead_server_is_data_and_holds_up_no_other(capsys):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as hung, http_server(vllm_routes()) as good:
        closed.bind(("127.0.0.1", 0))
        lines = last_lines(capsys, str(closed.getsockname()[1]), str(hung.getsockname()[1]), good[0])
    assert [line["status"] for line in lines[-3:]] == ["down", "stale", "ok"]
    assert "refused the connection" in lines[-3]["message"]


def test_the_key_is_sent_and_never_printed(capsys, monkeypatch):
    monkeypatch.setenv("PHASETOP_API_KEY", "sk-secret")
    with http_server({"/v1/models": (401, "bad key sk-secret")}) as (url, asked):
        lines = last_lines(capsys, url)
    assert asked[0][1]["Authorization"] == "Bearer sk-secret"
    assert lines[-1]["status"] == "unauthorized"
    assert "sk-secret" not in str(lines)


def test_text_from_the_server_stays_text(capsys):
    with http_server(vllm_routes("a\x1b[2J\u202e\nb")) as (url, _):
        main(["watch", url, "--duration", "0.1"])
    assert all(line.isprintable() for line in capsys.readouterr().out.split("\n"))


def test_with_no_terminal_the_dashboard_is_watch_and_does_not_import_textual():
    script = "import sys; from phasetop.cli.main import main; main(); print('textual' in sys.modules)"
    with http_server(vllm_routes()) as (url, _):
        out = subprocess.check_output([sys.executable, "-c", script, url, "--duration", "0.1"], text=True)
    assert "TTFT" in out
    assert out.endswith("False\n")


def test_a_closed_pipe_ends_it_quietly():
    with http_server(vllm_routes()) as (url, _):
        command = [PHASETOP, "watch", url, "--interval", "0.05", "--duration", "60"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.readline()
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["wacth"], "Did you mean watch?"),
        (["watch", "--intervall", "2"], "Did you mean --interval?"),
        (["watch", "--apikey", "sk-secret"], "Did you mean --api-key?"),
        (["watch", "ftp://host"], "http"),
        (["watch", "1", "--device", "RTX 4099"], "RTX 4090"),
        (["watch", "1", "--config", "absent.yaml"], "cannot be read"),
        (["demo", "nothing"], "queueing"),
    ],
)
def test_wrong_usage_is_one_line_with_the_next_step_and_status_2(capsys, words, message):
    assert main(words) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "sk-secret" not in line


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "examples:\n  phasetop" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["help"], ["help", "probe"]])
def test_help_is_not_taken_for_a_host(capsys, words):
    with pytest.raises(SystemExit):
        main(words)
    assert capsys.readouterr().out.startswith(" ".join(["usage: phasetop", *words[1:]]))


def test_a_closed_pipe_does_not_hide_a_broken_limit():
    with http_server(vllm_routes()) as (url, _):
        command = [PHASETOP, "watch", url, "--interval", "0.05", "--duration", "60", "--fail-if", "running >= 0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert any("broken" in line for line in process.stdout)
            process.stdout.close()
    assert process.returncode == 1
