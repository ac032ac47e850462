"""The command against the demo's server, over real HTTP. A busy machine may add findings about the host."""

import contextlib
import json
import signal
import socket

import pytest
from msgspec.structs import replace

from phasetop.cli.console.progress import ProgressBar
from phasetop.cli.main import main
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from phasetop.demo.settings import Card


@pytest.fixture(autouse=True)
def no_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def test_a_warning_is_one_json_object_and_status_1_and_can_be_recorded(capsys, tmp_path):
    with DemoServer(SCENARIOS["kv-exhaustion"]) as server:
        status = main(["doctor", server.url, "--json", "--duration", "2.5", "--record", str(tmp_path / "a.ptr")])
    report = json.loads(capsys.readouterr().out)
    assert (status, report["schema"], report["status"], report["engine"]) == (1, 1, "ok", "vllm")
    finding = next(each for each in report["findings"] if each["id"] == "kv_exhausted")
    assert finding["severity"] == "warning"
    assert finding["evidence"]
    assert "--kv-cache-dtype" in finding["fix"]
    assert (tmp_path / "a.ptr").stat().st_size > 0


def test_an_idle_server_gets_no_verdict_on_speed_and_no_prompt(capsys):
    with DemoServer(SCENARIOS["idle"]) as server:
        status = main(["doctor", server.url, "--duration", "0.5"])
    out = capsys.readouterr().out
    assert status == 0
    assert "Idle: no verdict on speed" in out
    assert "--probe" in out


def test_with_a_probe_it_supplies_the_load(capsys):
    with DemoServer(replace(SCENARIOS["idle"], card=Card(bytes_per_s=60e12, flops_per_s=5e15))) as server:
        main(["doctor", server.url, "--probe", "--duration", "1", "--markdown"])
        port = server.url.rpartition(":")[2]
    out = capsys.readouterr().out
    assert "under a probe's load" in out
    assert "tok/s for each stream" in out
    assert f":{port}" not in out


def test_a_server_that_goes_down_meanwhile_is_status_1(capsys, monkeypatch):
    with contextlib.ExitStack() as running:
        server = running.enter_context(DemoServer(SCENARIOS["idle"]))
        monkeypatch.setattr(ProgressBar, "show", lambda *_: running.close())  # first drawn once it has answered
        status = main(["doctor", server.url, "--json", "--duration", "1"])
    report = json.loads(capsys.readouterr().out)
    assert (status, report["status"], report["engine"], report["healthy"]) == (1, "down", "vllm", False)


def test_no_server_is_status_3(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert main(["doctor", f"127.0.0.1:{unused.getsockname()[1]}"]) == 3
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("phasetop: ")


@pytest.mark.parametrize("flags", [["--json", "--markdown"], ["--load"]])
def test_wrong_usage_is_status_2(flags):
    assert main(["doctor", "nothing.invalid:1", *flags]) == 2
