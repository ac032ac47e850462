"""Runs `phasetop watch --json` beside some traffic, and holds what it saw against the clients' stopwatch."""

import itertools
import json
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from datetime import datetime

from bench.engines import PHASETOP, free_port, start
from phasetop.collectors.clock import now_s


def start_mock(home, *flags):
    port = free_port()
    command = [sys.executable, "-m", "bench.sockets.mock", str(port), *map(str, flags)]
    return start(command, port, "/v1/models", home / "mock.log")


def watched(url, make_traffic, *flags, command=(PHASETOP,), interval_s=1.0):
    """The lines of JSON, and what `make_traffic` returned."""
    arguments = [*command, "watch", url, "--json", "--interval", str(interval_s), *flags]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as watch:
        try:
            lines = [json.loads(watch.stdout.readline())]
            while not (lines[-1]["requests"]["sources"] or lines[-1]["requests"]["problem"] or len(lines) > 10):
                lines.append(json.loads(watch.stdout.readline()))
            reader = threading.Thread(target=lambda: lines.extend(map(json.loads, watch.stdout)))
            reader.start()
            result = make_traffic()
            seen = len(lines)
            while len(lines) < seen + 2 and watch.poll() is None:
                time.sleep(0.05)
        finally:
            watch.terminate()
        reader.join()
    return lines, result


def finished(lines):
    return [request for line in lines for request in line["finished"]]


@dataclass(frozen=True)
class Score:
    requests: int  # of a second or more
    found: int
    extra: int  # rows that match no request
    worst_ttft_s: float
    worst_speed: float  # as a share of the true speed
    outside: int  # requests beyond 5% of their speed, or both 5% and 0.1 s of their TTFT


def score(rows, truths):
    """Rows and requests are paired by their beginnings and ends, the closest pair first."""
    offset_s = time.time() - now_s()

    def distance_s(pair):
        row, truth = rows[pair[0]], truths[pair[1]]
        began_s = datetime.fromisoformat(row["began"].replace("Z", "+00:00")).timestamp() - offset_s
        return abs(began_s - truth.began_s) + abs(began_s + row["duration_s"] - truth.ended_s)

    unmatched, wanted, errors = set(range(len(rows))), set(range(len(truths))), []
    for pair in sorted(itertools.product(unmatched, wanted), key=distance_s):
        if pair[0] in unmatched and pair[1] in wanted and distance_s(pair) < 1.0:
            unmatched.remove(pair[0])
            wanted.remove(pair[1])
            if (truth := truths[pair[1]]).ended_s - truth.began_s >= 1:
                errors.append(_errors(rows[pair[0]], truth))
    return Score(
        sum(truth.ended_s - truth.began_s >= 1 for truth in truths),
        len(errors),
        len(unmatched),
        max((ttft_s for ttft_s, _, _ in errors), default=0.0),
        max((speed for _, speed, _ in errors), default=0.0),
        sum(is_outside for _, _, is_outside in errors),
    )


def true_prefill_share(truths):
    """For a server that runs one request at a time: of its busy time, the share with no stream under way."""
    prefill_s = decode_s = free_s = 0.0
    for truth in sorted(truths, key=lambda each: each.first_token_s):
        prefill_s += truth.first_token_s - max(truth.began_s, free_s)
        decode_s += truth.last_token_s - truth.first_token_s
        free_s = truth.last_token_s
    return prefill_s / (prefill_s + decode_s)


def _errors(row, truth):
    if truth.abandoned:
        return 0.0, 0.0, False
    ttft_s = abs((row["ttft_s"] or 0.0) - truth.ttft_s) if truth.ttft_s else 0.0
    speed = abs((row["decode_tokens_per_s"] or 0.0) / truth.tokens_per_s - 1) if truth.tokens_per_s else 0.0
    return ttft_s, speed, ttft_s > max(0.1, 0.05 * (truth.ttft_s or 0.0)) or speed > 0.05
