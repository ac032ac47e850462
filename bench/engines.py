"""Real engines on loopback, from the folder that `make test-live` fills or that PHASETOP_TEST_ENGINES names."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

PHASETOP = str(Path(sys.executable).with_name("phasetop"))
ENGINES = Path(os.environ.get("PHASETOP_TEST_ENGINES", Path(__file__).parents[1] / ".engines"))
LLAMA_SERVER, OLLAMA = ENGINES / "llama/bin/llama-server", ENGINES / "ollama/bin/ollama"
MODEL = ENGINES / "model-q8.gguf"
LLAMA_FLAGS = ("-t", "1", "-ctk", "q8_0", "-ctv", "q8_0", "-fa", "1")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    url: str
    process: subprocess.Popen

    def stop(self):
        if self.process.poll() is None:
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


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
    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")


def start_llama_server(home, *flags, metrics=True, model=True, port=None):
    """On one thread, unless told otherwise: later flags win."""
    port = port or free_port()
    command = [LLAMA_SERVER, "--host", "127.0.0.1", "--port", str(port), "--offline", "-c", "4096", *LLAMA_FLAGS]
    command += [*["--metrics"] * metrics, *["-m", MODEL] * model, *flags]
    return start(command, port, "/health", home / "llama.log", {"HOME": str(home)})


def start_ollama(home):
    """It has the model `smol`, not yet loaded."""
    port = free_port()
    environment = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_MODELS": str(ENGINES / "models"), "OLLAMA_NOPRUNE": "1"}
    return start([OLLAMA, "serve"], port, "/api/version", home / "ollama.log", environment)
