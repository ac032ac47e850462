"""Causes faults on a real llama-server, asks `phasetop doctor`, applies its advice, and asks again."""

import contextlib
import http.client
import json
import os
import random
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_REQUESTS = 500
_PHASETOP = [sys.executable, "-c", "import sys; from phasetop.cli.main import main; sys.exit(main())"]


@dataclass(frozen=True)
class Client:
    prompt_tokens: int = 12
    output_tokens: int = 150
    delay_s: float = 0.0
    requests: int = _MOST_REQUESTS
    turn_tokens: int = 0  # each prompt extends the last by so many
    stamped: bool = False  # each prompt differs at its start


@dataclass(frozen=True)
class Trial:
    name: str
    expected: str | None  # the first warning
    flags: tuple[str, ...] = ()
    clients: tuple[Client, ...] = (Client(),)
    hogs: int = 0
    seconds: float = 8
    mended_clients: tuple[Client, ...] | None = None


THREADS = Trial("too many threads", "thread_count", ("-t", str(4 * CORES)))
HOG = Trial("a CPU hog", "cpu_contention", ("-t", str(CORES)), hogs=max(CORES // 2, 1))
ONE_SLOT = Trial("one slot, four clients", "queueing", ("-np", "1"), (Client(output_tokens=100),) * 4)
STALL = Trial(
    "a long prompt beside a stream",
    "prefill_stalls_decode",
    clients=(Client(output_tokens=1500), Client(700, 8, delay_s=3.5, requests=1)),
    seconds=16,
)
STAMP = Trial(
    "a clock at the start of a chat",
    "cache_defeated",
    clients=(Client(300, 8, turn_tokens=20, stamped=True),),
    seconds=20,
    mended_clients=(Client(300, 8, turn_tokens=20),),
)
FAULTS = (THREADS, HOG, ONE_SLOT, STALL, STAMP)
HEALTHY = (
    Trial("one stream", None),
    Trial("one stream on every core", None, ("-t", str(CORES))),
    Trial("a full batch, no queue", None, ("-np", "4"), (Client(),) * 4, seconds=10),
    Trial("short unrelated prompts", None, clients=(Client(40, 20),) * 2, seconds=10),
    Trial("a first long prompt", None, clients=(Client(900, 60, delay_s=1.5, requests=1),), seconds=12),
)


def doctor(url: str, *flags: str) -> tuple[int, dict]:
    done = subprocess.run([*_PHASETOP, "doctor", url, "--json", *flags], capture_output=True, text=True, timeout=120)
    return done.returncode, json.loads(done.stdout)


def warnings(report: dict) -> list[str]:
    return [finding["id"] for finding in report["findings"] if finding["severity"] != "info"]


def advised_flags(report: dict, finding_id: str) -> tuple[str, ...]:
    fix = next(finding["fix"] for finding in report["findings"] if finding["id"] == finding_id)
    advised = re.match(r"Start it with ((?:-[\w-]+ \d+ ?)+)", fix)
    return tuple(advised[1].split()) if advised else ()


def examine(start_server: Callable, trial: Trial, mend: tuple[str, ...] | None = None) -> dict:
    """With `mend`, those flags are added, the hogs are stopped and the clients are corrected."""
    server = start_server(*trial.flags, *(mend or ()))
    clients = trial.clients if mend is None else trial.mended_clients or trial.clients
    try:
        with _hogs(trial.hogs if mend is None else 0, trial.seconds + 30), load(server.url, clients):
            return doctor(server.url, "--duration", str(trial.seconds))[1]
    finally:
        server.stop()


@contextlib.contextmanager
def _hogs(count: int, seconds: float) -> Iterator[None]:
    spin = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


@contextlib.contextmanager
def load(url: str, clients: tuple[Client, ...]) -> Iterator[None]:
    over = threading.Event()
    for client in clients:
        threading.Thread(target=_ask, args=(url, client, over), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _ask(url: str, client: Client, over: threading.Event) -> None:
    def words(count: int) -> list[int]:
        return [random.randint(300, 30_000) for _ in range(count)]

    prompt: list[int] = []
    over.wait(client.delay_s)
    with contextlib.suppress(OSError, http.client.HTTPException):  # the server is stopped in mid-reply
        for _ in range(client.requests):
            if over.is_set():
                return
            prompt = (
                prompt + words(client.turn_tokens) if prompt and client.turn_tokens else words(client.prompt_tokens)
            )
            if client.stamped:
                prompt[:4] = words(4)
            body = {"prompt": prompt, "n_predict": client.output_tokens, "ignore_eos": True, "stream": True}
            with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
                connection.request("POST", "/completion", json.dumps(body), {"Content-Type": "application/json"})
                connection.getresponse().read()
