"""Real engines on loopback, from the folder that `make test-live` fills."""

import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

ENGINES = Path(os.environ.get("PHASETOP_TEST_ENGINES", Path(__file__).parents[2] / ".engines"))
LLAMA_SERVER = ENGINES / "llama/bin/llama-server"
MODEL = ENGINES / "model-q8.gguf"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    url: str
    process: subprocess.Popen

    def stop(self):
        if self.process.poll() is None:
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                try:
                    process.kill()
                except psutil.NoSuchProcess:
                    continue
        self.process.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(command, port, ready_path, log, environment=None):
    with log.open("ab") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | (environment or {}))
    server = Server(f"http://127.0.0.1:{port}", process)
    for _ in range(600):
        try:
            _DIRECT.open(server.url + ready_path, timeout=5).close()
            return server
        except OSError:
            if process.poll() is not None:
                break
            time.sleep(0.1)
    server.stop()
    pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def llama_server(tmp_path):
    """Starts one with `--metrics` on one thread, unless told otherwise. Later flags win."""
    servers = []

    def start_one(*flags, metrics=True, model=True, port=None):
        port = port or free_port()
        command = [LLAMA_SERVER, "--host", "127.0.0.1", "--port", str(port), "--offline", "-t", "1", "-c", "4096"]
        command += ["-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on", *["--metrics"] * metrics, *["-m", MODEL] * model]
        servers.append(start([*command, *flags], port, "/health", tmp_path / "llama.log", {"HOME": str(tmp_path)}))
        return servers[-1]

    yield start_one
    for server in servers:
        server.stop()


@pytest.fixture
def ollama(tmp_path):
    """It has the model `smol`, not yet loaded."""
    port = free_port()
    environment = {"HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_MODELS": str(ENGINES / "models"), "OLLAMA_NOPRUNE": "1"}
    server = start([ENGINES / "ollama/bin/ollama", "serve"], port, "/api/version", tmp_path / "ollama.log", environment)
    yield server
    server.stop()
