"""The probe on real engines. Counts, and agreement with their own timings; never speeds."""

import json
import subprocess
from statistics import median

import httpx
import psutil
import pytest

from bench.engines import PHASETOP

pytestmark = pytest.mark.live


def probe(server, *flags, status=0):
    ran = subprocess.run([PHASETOP, "probe", server.url, "--json", *flags], capture_output=True, text=True, timeout=400)
    assert ran.returncode == status, ran.stderr
    return json.loads(ran.stdout)


def assert_agrees_with_the_server(result):
    """The best request is judged: a busy machine can hold the client up, and the server's clock does not see that."""
    timed = [each for each in result["requests"] if each["role"] in ("calibration", "cold")]
    for name in ("prefill_tokens_per_s", "decode_tokens_per_s"):
        misses = [abs(each[name] / each[f"server_{name}"] - 1) for each in timed if each[name]]
        assert min(misses) < 0.05 and median(misses) < 0.25, (name, misses)


def test_llama_cpp_agrees_and_a_second_probe_starts_cold(llama_server):
    server = llama_server("-c", "400", "-np", "1")  # a small context keeps it short on any machine
    for _ in range(2):
        result = probe(server, "--budget", "200")
        assert_agrees_with_the_server(result)
        assert (result["sanity"], result["failures"], result["contended"]) == ("ok", {}, False)
        assert result["cold_cached_tokens"] < 40  # the chat template
        assert result["cached_tokens"] > result["prompt_tokens"] - 40
        assert result["output_tokens"] in (32, 64, 128)


def test_every_test_runs_on_llama_cpp(llama_server):
    result = probe(llama_server("-c", "512", "-np", "2"), "--test", "all", "--budget", "1200")
    assert result["failures"] == {}
    assert len(result["prompt"]["points"]) >= 2 and len(result["depth"]["points"]) >= 2
    assert result["cache"]["hit_share"] > 0.7
    assert [level["streams"] for level in result["concurrency"]["levels"]] == [1, 2]
    assert result["interference"]["worst_gap_s"] > result["interference"]["usual_gap_s"]


def test_ollama_is_neither_loaded_unasked_nor_reloaded(ollama):
    def loaded():
        return httpx.get(f"{ollama.url}/api/ps", trust_env=False).json()["models"]

    def runners():
        return [child.pid for child in psutil.Process(ollama.process.pid).children()]

    assert "--load" in probe(ollama, status=1)["message"]
    assert loaded() == []

    request = {"model": "smol", "options": {"num_ctx": 640}, "keep_alive": -1}
    httpx.post(f"{ollama.url}/api/generate", json=request, trust_env=False, timeout=120).raise_for_status()
    before = runners()
    result = probe(ollama, "--budget", "200")
    assert_agrees_with_the_server(result)
    assert (result["context_limit"], result["failures"]) == (640, {})
    [model] = loaded()
    assert (runners(), model["context_length"]) == (before, 640)
    assert int(model["expires_at"][:4]) > 2200  # still kept for ever
