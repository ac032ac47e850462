"""Watching real engines: it agrees with a client's own count, and it changes nothing."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import httpx
import psutil
import pytest

from bench.engines import LLAMA_SERVER, MODEL, PHASETOP, free_port, start
from phasetop.cli.main import main

pytestmark = pytest.mark.live


class Watch:
    def __init__(self, lines):
        self._lines = lines

    def take(self, count):
        return [json.loads(line) for line in itertools.islice(self._lines, count)]

    def until(self, holds):
        for line in self._lines:
            if holds(tick := json.loads(line)):
                return tick
        pytest.fail(f"It never came. The last was: {line}")

    def status(self, status):
        return self.until(lambda tick: tick["status"] == status)


@contextlib.contextmanager
def watching(url, *flags):
    command = [PHASETOP, "watch", url, "--json", "--duration", "240", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Watch(process.stdout)
        finally:
            process.kill()


def get(server, path):
    return httpx.get(server.url + path, trust_env=False, timeout=60).json()


def post(server, path, body):
    return httpx.post(server.url + path, json=body, trust_env=False, timeout=200).raise_for_status().json()


def complete(server, tokens, **more):
    return post(server, "/completion", {"prompt": "Once upon a time", "n_predict": tokens, "ignore_eos": True, **more})


class Stream(threading.Thread):
    """One long generation, with the wall time of each token."""

    def __init__(self, server, seconds):
        super().__init__()
        self.url, self.seconds, self.times = server.url + "/completion", seconds, []
        self.start()

    def run(self):
        body = {"prompt": "Once upon a time", "n_predict": 3900, "ignore_eos": True, "stream": True, "temperature": 0}
        with httpx.stream("POST", self.url, json=body, trust_env=False, timeout=60) as reply:
            for line in reply.iter_lines():
                if line.startswith("data:"):
                    self.times += [time.time()] * len(json.loads(line[5:])["tokens"])
                if self.times and time.time() - self.times[0] > self.seconds:
                    return


def unix_time(tick):
    return datetime.fromisoformat(tick["time"].replace("Z", "+00:00")).timestamp()


@pytest.mark.parametrize("metrics", [True, False])
def test_the_live_rate_is_the_clients_own_and_zero_soon_after(llama_server, metrics):
    server = llama_server("-np", "1", metrics=metrics)
    with watching(server.url, "--window", "5") as watch:
        first = watch.until(lambda tick: tick["engine"])
        stream = Stream(server, seconds=11)
        watch.until(lambda tick: tick["now"]["decode_tokens_per_s"])
        watch.take(6)
        [tick], now_s = watch.take(1), time.time()
        counted = sum(now_s - 5 < each <= now_s for each in stream.times) / 5
        stream.join()
        after = watch.until(lambda tick: unix_time(tick) > stream.times[-1] + 2)
    assert tick["now"]["decode_tokens_per_s"] == pytest.approx(counted, rel=0.1)
    assert tick["now"]["bandwidth_bytes_per_s"] > 0  # so the model's file was found and read
    assert after["now"]["decode_tokens_per_s"] == 0
    assert tick["now"]["kv_occupancy"] is None
    assert "Upgrade" in tick["missing"]["kv_occupancy"]
    assert first["status"] == ("ok" if metrics else "no_metrics")
    assert metrics or "--metrics" in first["message"]


def test_a_key_is_asked_for_and_totals_carry_across_a_restart(llama_server):
    server = llama_server()
    with watching(server.url, "--interval", "0.2") as watch:
        watch.status("ok")
        complete(server, 20)
        watch.until(lambda tick: tick["total"]["generated_tokens"] == 20 and tick["now"]["running"] == 0)
        server.stop()
        watch.status("down")
        port = int(server.url.rpartition(":")[2])
        server = llama_server(port=port)
        watch.status("ok")
        complete(server, 10)
        assert watch.until(lambda tick: tick["total"]["generated_tokens"] >= 30)["total"]["generated_tokens"] == 30
        server.stop()
        server = llama_server("--api-key", "secret", port=port)
        assert "--api-key" in watch.status("unauthorized")["message"]
    with watching(server.url, "--api-key", "secret") as watch:
        assert watch.status("ok")["engine"] == "llamacpp"


def test_a_watched_llama_server_falls_asleep_and_stays_so(llama_server):
    server = llama_server("--sleep-idle-seconds", "3")
    with watching(server.url, "--interval", "0.5") as watch:
        watch.until(lambda tick: tick["engine"])
        complete(server, 20)
        watch.status("sleeping")
        assert {tick["status"] for tick in watch.take(8)} == {"sleeping"}
    assert get(server, "/props")["is_sleeping"] is True


def test_a_router_loads_nothing_and_its_loaded_model_is_read(llama_server, tmp_path):
    def states():
        return {each["id"]: each["status"]["value"] for each in get(server, "/models")["data"]}

    (folder := tmp_path / "models").mkdir()
    for name in ("first", "second"):
        (folder / f"{name}.gguf").symlink_to(MODEL)
    server = llama_server("--models-dir", str(folder), model=False)
    with watching(server.url, "--interval", "0.2") as watch:
        assert "No model is loaded" in watch.status("sleeping")["message"]
        watch.take(5)
        assert set(states().values()) == {"unloaded"}
        complete(server, 1, model="second")
        assert watch.status("ok")["model"] == "second"
        complete(server, 30, model="second")
        watch.until(lambda tick: tick["total"]["generated_tokens"] >= 30)
    assert states() == {"first": "unloaded", "second": "loaded"}


def test_ollama_keeps_its_runner_and_its_expiry(ollama):
    def state():
        return get(ollama, "/api/ps"), [child.pid for child in psutil.Process(ollama.process.pid).children()]

    with watching(ollama.url, "--interval", "0.5") as watch:
        watch.status("sleeping")
        watch.take(3)
        assert get(ollama, "/api/ps")["models"] == []
        request = {"model": "smol", "prompt": "Count: 1, 2, 3,", "stream": False, "options": {"num_predict": 200}}
        client = threading.Thread(target=post, args=(ollama, "/api/generate", request))
        client.start()
        busy = watch.until(lambda tick: tick["now"]["running"] == 1)
        client.join()
        watch.until(lambda tick: tick["now"]["running"] == 0 and unix_time(tick) > time.time() - 2)
        before = state()
        watch.take(8)
        assert state() == before
    assert (busy["engine"], busy["model"]) == ("ollama", "smol:latest")
    # Ollama counts no tokens, so a speed can only have come from the sockets.
    assert "decode_tokens_per_s" in busy["missing" if busy["now"]["decode_tokens_per_s"] is None else "from_requests"]


def test_ollamas_figures_come_from_its_llama_server_child(tmp_path):
    port, child_port = free_port(), free_port()
    parent = shutil.copy(Path(__file__).with_name("ollama_stand_in.py"), tmp_path / "ollama")
    command = [sys.executable, parent, "serve", LLAMA_SERVER, MODEL, str(child_port)]
    server = start(command, port, "/api/version", tmp_path / "log", {"OLLAMA_HOST": f"127.0.0.1:{port}"})
    try:
        with watching(server.url, "--interval", "0.3") as watch:
            watch.until(lambda tick: tick["now"]["decode_tokens_per_s"] == 0)
            complete(replace(server, url=f"http://127.0.0.1:{child_port}"), 60)
            tick = watch.until(lambda tick: tick["total"]["generated_tokens"] >= 60)
    finally:
        server.stop()
    assert (tick["engine"], tick["status"], tick["total"]["generated_tokens"]) == ("ollama", "ok", 60)


def test_bare_phasetop_finds_both_engines_on_unusual_ports(llama_server, ollama, monkeypatch, capsys):
    llama = llama_server()
    post(ollama, "/api/generate", {"model": "smol"})  # its runner is no server to list
    monkeypatch.setattr(psutil, "pids", lambda: [os.getpid(), *(each.pid for each in psutil.Process().children(True))])
    assert main(["--json", "--duration", "3"]) == 0
    last = {tick["target"]: tick["engine"] for tick in map(json.loads, capsys.readouterr().out.splitlines())}
    assert last == {llama.url: "llamacpp", ollama.url: "ollama"}
