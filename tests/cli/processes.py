"""phasetop as a process of its own, and a vLLM stand-in whose counters move only when a test says so."""

import contextlib
import json
import subprocess
import threading
import urllib.request

from bench.engines import PHASETOP
from tests.servers import exposition, http_server, models

PATIENCE_S = 60  # ends a test that hangs; nothing is timed by it
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def finished(*words, **options):
    return subprocess.run([PHASETOP, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE_S, **options)


@contextlib.contextmanager
def started(*words, **options):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([PHASETOP, *map(str, words)], text=True, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def first_line(process, wanted):
    """The first of its JSON lines that is wanted. Give the process a --duration, so that there is a last one."""
    line = None
    for line in map(json.loads, process.stdout):
        if wanted(line):
            return line
    raise AssertionError(f"The last line was {line}. {process.stderr.read()}")


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with _DIRECT.open(
        urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=PATIENCE_S
    ) as reply:
        return reply.read().decode()


class Vllm:
    """Each request for /work is one request of 100 tokens, whose first took 2 s."""

    def __init__(self, model="tiny", waiting=0):
        self.requests, self.waiting, self.model = 0, waiting, model
        self.polled = threading.Event()
        self.routes = {"/v1/models": models("vllm", model), "/metrics": self.metrics, "/work": self.work}

    def work(self):
        self.requests += 1
        return "done"

    def after_polls(self, count):
        for _ in range(count):
            self.polled.clear()
            self.polled.wait(PATIENCE_S)
        return "done"

    def values(self):
        self.polled.set()
        count = self.requests
        return {
            "num_requests_running": 1,
            "num_requests_waiting": self.waiting,
            "kv_cache_usage_perc": 0.5,
            "generation_tokens_total": 5000 + 100 * count,
            "prompt_tokens_total": 30 * count,
            'time_to_first_token_seconds_bucket{le="1.0"}': 0,
            'time_to_first_token_seconds_bucket{le="2.5"}': count,
            'time_to_first_token_seconds_bucket{le="+Inf"}': count,
            "time_to_first_token_seconds_count": count,
            "time_to_first_token_seconds_sum": 2 * count,
        }

    def metrics(self):
        return exposition("vllm:", self.values(), f'engine="0",model_name={json.dumps(self.model, ensure_ascii=False)}')

    @contextlib.contextmanager
    def served(self):
        with http_server(self.routes) as (self.url, self.asked):
            yield self
