"""What the dashboard costs on 50 mock vLLM servers at 1 Hz, and how soon it answers a key.

It runs in a 120x40 pseudo-terminal, and is measured only once the charts' history is full, after 15 minutes.
"""

import argparse
import os
import platform
import re
import select
import statistics
import sys
import time

from bench import ptycost
from bench.cost import FLOOR
from bench.cost import measure as median_costs
from bench.docs import replace_section
from bench.engines import PHASETOP
from bench.mock_fleet import mock_fleet
from phasetop.monitor.serving import timeline

SERVERS = 50
KEY_PRESSES = 100
KEY_GAP_S = 0.137  # no divisor of a second, so that keys land in every part of a tick
KEYS = ((b"?", "Keys and signs"), (b"f", "by verdict"))  # each with words that only its page has


def answer_s(run: ptycost.PtyRun, key: bytes, words: str) -> float:
    """From the key to the words on the screen."""
    pressed_s, output = time.monotonic(), b""
    os.write(run.fd, key)
    while not re.search(words.replace(" ", r"\s*").encode(), ptycost.ESCAPES.sub(b"", output)):
        if not select.select([run.fd], [], [], max(pressed_s + 10 - time.monotonic(), 0))[0]:
            raise SystemExit(f"The key {key.decode()} did not bring up '{words}'.")
        output += os.read(run.fd, 1 << 16)
    return time.monotonic() - pressed_s


def key_times_s(run: ptycost.PtyRun) -> list[float]:
    times_s, start_s = [], time.monotonic()
    for press in range(KEY_PRESSES):
        times_s.append(answer_s(run, *KEYS[press % 2]))
        run.drain(max(start_s + (press + 1) * KEY_GAP_S, time.monotonic() + 0.02))
    return sorted(times_s)


def measure(warm_up_s: float, seconds: float) -> tuple[dict, list[float]]:
    with mock_fleet(SERVERS) as urls:
        floor = median_costs({"floor": [sys.executable, FLOOR, *urls]}, rounds=1, warm_up_s=5, seconds=seconds)["floor"]
        # The device gives the bandwidth figures their full work.
        command = [PHASETOP, *urls, "--device", "H100"]
        run = ptycost.PtyRun(command, 120, 40, None)
        try:
            cost = ptycost.measure(run, warm_up_s, seconds)
            if cost["exited_early"]:
                raise SystemExit("The dashboard ended by itself.")
            return cost | {"floor_cpu": floor["cpu_per_s"]}, key_times_s(run)
        finally:
            run.close()


def section(cost: dict, keys_s: list[float], warm_up_s: float) -> list[str]:
    cpu, memory = cost["cpu_per_s"], cost["rss_peak_mb"] * ptycost.MIB
    p95_s = keys_s[round(0.95 * len(keys_s)) - 1]
    return [
        f"The dashboard on {SERVERS} mock vLLM servers at 1 Hz, in a 120x40 terminal, measured for "
        f"{cost['seconds']:.0f} s after {warm_up_s:.0f} s.",
        "",
        "| CPU, of one core | The floor's | Memory | From a key to its page, p95 |",
        "|--:|--:|--:|--:|",
        f"| {cpu:.1%} | {cost['floor_cpu']:.1%} | {memory / 1e6:.0f} MB | {p95_s * 1e3:.0f} ms |",
        "",
        f"Of {len(keys_s)} keys, the median took {statistics.median(keys_s) * 1e3:.0f} ms and the slowest "
        f"{keys_s[-1] * 1e3:.0f} ms. The terminal got {cost['bytes_per_s']:,} bytes/s.",
        f"Made by `python -m bench.fleet --write`, on Python {platform.python_version()} and {os.cpu_count()} cores of "
        f"{platform.machine()} {platform.system()}, which also ran the mocks (load average {cost['load_1m']:.1f}).",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warm-up", type=float, default=timeline.LENGTH + 10, metavar="S")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--write", action="store_true", help="put the table in docs/evidence/performance.md")
    args = parser.parse_args()
    lines = section(*measure(args.warm_up, args.seconds), args.warm_up)
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/performance.md", "fleet", lines)


if __name__ == "__main__":
    main()
