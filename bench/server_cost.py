"""Whether watching slows a real llama-server's decode. It needs the engines that `make test-live` installs.

Watched and unwatched generations alternate in pairs, so that the machine's own drift falls on both.
"""

import argparse
import json
import math
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from bench.docs import replace_section
from bench.engines import PHASETOP, start_llama_server

TOKENS = 200


def decode_speed(url: str) -> float:
    body = {"prompt": "Once upon a time", "n_predict": TOKENS, "ignore_eos": True, "temperature": 0}
    return httpx.post(f"{url}/completion", json=body, trust_env=False, timeout=120).json()["timings"][
        "predicted_per_second"
    ]


def pairs_of_speeds(url: str, count: int) -> list[dict[bool, float]]:
    """By whether it was watched. The watcher is stopped, not ended, so that its start-up is in neither."""
    command = [PHASETOP, "watch", url, "--json"]
    pairs: list[dict[bool, float]] = [{} for _ in range(count)]
    with tempfile.TemporaryFile("w+") as ticks, subprocess.Popen(command, stdout=ticks) as watcher:
        try:
            decode_speed(url)
            for index, pair in enumerate(pairs):
                for watched in (True, False) if index % 2 else (False, True):
                    watcher.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
                    pair[watched] = decode_speed(url)
        finally:
            watcher.kill()
        ticks.seek(0)
        if sum(bool(json.loads(line)["now"]["running"]) for line in ticks) < count:
            sys.exit("phasetop did not see the generations.")
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30, choices=range(20, 201), metavar="20..200")
    parser.add_argument("--write", action="store_true", help="put the result in docs/evidence/performance.md")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, start_llama_server(Path(folder)) as server:
        pairs = pairs_of_speeds(server.url, args.pairs)
    logs = [math.log(pair[True] / pair[False]) for pair in pairs]
    mean, margin = statistics.fmean(logs), 2 * statistics.stdev(logs) / math.sqrt(len(logs))
    lines = [
        f"Watched, it decodes at **{math.exp(mean):.3f}** times its unwatched speed (95% interval "
        f"{math.exp(mean - margin):.3f} to {math.exp(mean + margin):.3f}), over {len(pairs)} pairs of {TOKENS} tokens "
        f"at about {statistics.median(pair[False] for pair in pairs):.0f} tok/s."
    ]
    print(lines[0])
    if args.write:
        replace_section("evidence/performance.md", "server", lines)


if __name__ == "__main__":
    main()
