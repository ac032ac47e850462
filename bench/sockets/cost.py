"""What reading the sockets adds to `phasetop watch`, against `--requests off` on the same traffic at the same time."""

import argparse
import contextlib
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench.docs import replace_section
from bench.engines import PHASETOP
from bench.sockets.client import Ask, run_clients
from bench.sockets.watching import start_mock

RATE, SETTLE_S, MEASURED_S = 50, 4, 20
LOADS = (("Idle", 0, 0), ("8 streams", 8, 0), ("8 streams among 1,000 connections", 8, 992))


def added(url, streams, quiet_connections):
    """Points of one core, and bytes of memory."""
    with contextlib.ExitStack() as at_exit:
        for _ in range(quiet_connections):
            at_exit.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
        watches = []
        for setting in ("off", "on"):
            watches.append(psutil.Popen([PHASETOP, "watch", url, "--requests", setting], stdout=subprocess.DEVNULL))
            at_exit.callback(watches[-1].kill)
        if streams:
            clients = [[Ask(4 * RATE)] * ((SETTLE_S + MEASURED_S) // 4)] * streams
            at_exit.enter_context(ThreadPoolExecutor(1)).submit(run_clients, url, "mock", clients)
        time.sleep(SETTLE_S)
        before = [sum(watch.cpu_times()[:2]) for watch in watches]
        time.sleep(MEASURED_S)
        off, on = (sum(watch.cpu_times()[:2]) - start for watch, start in zip(watches, before, strict=True))
        return 100 * (on - off) / MEASURED_S, watches[1].memory_info().rss - watches[0].memory_info().rss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table in docs/evidence/performance.md")
    args = parser.parse_args()
    lines = ["| Load | More CPU, in points of one core | More memory |", "|---|--:|--:|"]
    with tempfile.TemporaryDirectory() as home, start_mock(Path(home), "--rate", RATE) as server:
        for label, streams, quiet_connections in LOADS:
            points, memory_bytes = added(server.url, streams, quiet_connections)
            lines.append(f"| {label} | {points:.1f} | {memory_bytes / (1 << 20):.1f} MiB |")
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/performance.md", "sockets", lines)


if __name__ == "__main__":
    main()
