"""Causes faults on a real llama-server, and asks phasetop what is wrong."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, median

from bench.diagnosis_load import Client, Felt, load
from bench.engines import PHASETOP

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_PATIENCE_S = 90


def _speed(felt: Felt) -> str:
    return f"{1 / fmean(felt.gaps_s):.0f} tok/s"


def _first_token(felt: Felt) -> str:
    return f"first token in {median(felt.first_token_s):.1f} s"


def _longest_gap(felt: Felt) -> str:
    return f"longest gap {max(felt.gaps_s):.1f} s"


@dataclass(frozen=True)
class Trial:
    name: str
    expected: str | None  # the first warning
    flags: tuple[str, ...] = ()
    clients: tuple[Client, ...] = (Client(),)
    hogs: int = 0
    seconds: float = 10
    symptom: Callable[[Felt], str] = _speed
    mended_clients: tuple[Client, ...] | None = None


THREADS = Trial("too many threads", "thread_count", ("-t", str(4 * CORES)))
HOG = Trial("a CPU hog", "cpu_contention", ("-t", str(CORES)), hogs=max(CORES // 2, 1))
ONE_SLOT = Trial(
    "one slot, four clients", "queueing", ("-np", "1"), (Client(output_tokens=200),) * 4, 0, 15, _first_token
)
STALL = Trial(
    "a long prompt beside a stream",
    "prefill_stalls_decode",
    ("-c", "8192"),
    (Client(output_tokens=1500), Client(700, 8, pause_s=4, least_read_s=3)),
    seconds=15,
    symptom=_longest_gap,
)
STAMP = Trial(
    "a clock at the start of a chat",
    "cache_defeated",
    clients=(Client(300, 8, turn_tokens=20, stamped=True),),
    seconds=15,
    symptom=_first_token,
    mended_clients=(Client(300, 8, turn_tokens=20),),
)
FAULTS = (THREADS, HOG, ONE_SLOT, STALL, STAMP)
HEALTHY = (
    Trial("one stream", None),
    Trial("one stream on every core", None, ("-t", str(CORES))),
    Trial("a full batch, no queue", None, ("-np", "4"), (Client(),) * 4),
    Trial("short unrelated prompts", None, clients=(Client(40, 20),) * 2),
    Trial("a first long prompt", None, clients=(Client(900, 60, pause_s=1.5, requests=1),), seconds=15),
)


def doctor(url: str, *flags: str) -> tuple[int, dict]:
    done = subprocess.run([PHASETOP, "doctor", url, "--json", *flags], capture_output=True, text=True, timeout=180)
    return done.returncode, json.loads(done.stdout)


def watch_until(url: str, is_awaited: Callable[[dict], bool]) -> list[dict]:
    """Each tick, up to the awaited one. A slow machine then only makes the wait longer."""
    ticks = []
    command = [PHASETOP, "watch", url, "--json", "--duration", str(_PATIENCE_S)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout:
                ticks.append(json.loads(line))
                if is_awaited(ticks[-1]):
                    break
        finally:
            process.kill()
    return ticks


def warnings(report: dict) -> list[str]:
    return [finding["id"] for finding in report["findings"] if finding["severity"] != "info"]


def advised_flags(report: dict, finding_id: str) -> tuple[str, ...]:
    fix = next(finding["fix"] for finding in report["findings"] if finding["id"] == finding_id)
    advised = re.match(r"Start it with ((?:-[\w-]+ \d+ ?)+)", fix)
    return tuple(advised[1].split()) if advised else ()


@contextlib.contextmanager
def staged(start_server: Callable, trial: Trial, mend: tuple[str, ...] | None = None) -> Iterator[tuple[str, Felt]]:
    """The server's URL. With `mend`, those flags are added, the hogs are left out and the clients are corrected."""
    server = start_server(*trial.flags, *(mend or ()))
    clients = trial.clients if mend is None else trial.mended_clients or trial.clients
    try:
        with _hogs(trial.hogs if mend is None else 0), load(server.url, clients) as felt:
            yield server.url, felt
    finally:
        server.stop()


@contextlib.contextmanager
def _hogs(count: int) -> Iterator[None]:
    # Each ends by itself, should this process be killed first.
    spin = f"import time\nend = time.monotonic() + {_PATIENCE_S + 30}\nwhile time.monotonic() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
