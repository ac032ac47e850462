"""The command, as a process, against the demo's server over real HTTP."""

import json
import signal
import subprocess
import threading

import pytest
from msgspec.structs import replace

from bench.engines import PHASETOP
from phasetop.cli.main import main
from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from phasetop.demo.settings import Card
from phasetop.monitor.probe import saved

NEVER_CONTACTED = "nothing.invalid:1"


@pytest.fixture(autouse=True)
def no_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def demo(**card):
    return DemoServer(replace(SCENARIOS["idle"], card=Card(**card)))


def start(server, *flags):
    command = [PHASETOP, "probe", server.url, *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_json_goes_to_standard_output_and_the_cost_to_standard_error(tmp_path):
    with demo(bytes_per_s=20e12, flops_per_s=1e15) as server:
        process = start(server, "--json", "--save", tmp_path / "a.json", "--api-key", "sk-secret")
        out, err = process.communicate(timeout=120)
    result = json.loads(out)
    assert (process.returncode, result["schema"], result["test"], result["sanity"]) == (0, 1, "quick", "ok")
    assert {"prompt_tokens", "ttft_s", "cached_ttft_s", "prefill_tokens_per_s", "decode_tokens_per_s"} <= set(result)
    assert err.startswith("Sends up to about") and "\r" not in err
    assert json.loads((tmp_path / "a.json").read_text()) == result
    assert saved.load(tmp_path / "a.json").measures["ttft_s"].runs.median == result["ttft_s"]
    assert not any(private in out for private in ("sk-secret", "Paris", "lantern", "ferry"))


def test_ctrl_c_closes_a_stream_that_is_silent():
    with demo(bytes_per_s=1e6) as server:  # the first token is hours away
        asked, answer = threading.Event(), server.routes.answer

        def notice(method, path, *body):
            if "completions" in path:
                asked.set()
            return answer(method, path, *body)

        server.routes.answer = notice
        process = start(server, "--json", "--budget", 3000)
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    result = json.loads(out)
    assert (process.returncode, result["cancelled"], result["failures"]) == (130, True, {})
    assert "Cancelled" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--save", "kept.json"], "already exists"),
        (["--save", "."], "is a folder"),
        (["--save", "absent/a.json"], "cannot be written"),
        (["--budget", "nan"], "number of seconds"),
        (["--budget", "0"], "number of seconds"),
        (["--prompt-tokens", "8"], "whole number"),
        (["--prompt-tokens", "512", "--test", "depth"], "for the quick test"),
        (["--test", "fast"], "invalid choice"),
        (["--json", "--markdown"], "not allowed with"),
    ],
)
def test_wrong_usage_is_refused_before_any_request(flags, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("phasetop.cli.commands.probe.attach", lambda *_: pytest.fail("it went on to the server"))
    (tmp_path / "kept.json").write_text("mine")
    assert main(["probe", NEVER_CONTACTED, *flags]) == 2
    assert complaint in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept.json", "mine")]
