"""Holds `phasetop watch` to a client's stopwatch, on made-up servers or on one that is running.

usage: python -m bench.sockets.accuracy [URL [--model ID] [--tokens N] [--words N]]
"""

import argparse
import functools
import tempfile
from pathlib import Path

from bench.sockets.client import Ask, poll, run_clients
from bench.sockets.mock import FRAMINGS
from bench.sockets.watching import finished, score, start_mock, true_prefill_share, watched

_LOADS = ((30, 1), (30, 64), (200, 8), (200, 64), (1000, 1), (1000, 8))  # tokens a second of each stream, and streams
_HEADER = (
    "| Server | Requests | Found | Extra | Worst TTFT | Worst speed | Outside | Prefill share |\n" + "|---" * 8 + "|"
)


def row(label, url, model, clients, in_turn):
    """`in_turn` says that no two streams overlap, so that the client knows the true prefill share."""

    def traffic():
        poll(url, ["/v1/models"], 2)
        return run_clients(url, model, clients)

    lines, truths = watched(url, traffic, "--requests", "on")
    result, share = score(finished(lines), truths), ""
    if in_turn:
        share = f"{lines[-1]['total']['prefill_share']:.0%} for {true_prefill_share(truths):.0%}"
    worst = f"{result.worst_ttft_s * 1000:.0f} ms | {result.worst_speed:.1%}"
    print(
        f"| {label} | {result.requests} | {result.found} | {result.extra} | {worst} | {result.outside} | {share} |",
        flush=True,
    )


def mocks(home):
    for rate, streams in _LOADS:
        with start_mock(home, "--rate", rate) as server:
            clients = [[Ask(round(1.5 * rate), pause_s=turn / streams), *[Ask(rate)] * 2] for turn in range(streams)]
            row(f"Mock, {rate} tok/s × {streams}", server.url, "mock", clients, in_turn=streams == 1)
    for framing in FRAMINGS:
        with start_mock(home, "--rate", 50, "--framing", framing, "--slots", 1) as server:
            clients = [[Ask(50, pause_s=0.2 * turn), Ask(50)] for turn in range(3)]
            row(f"Mock, {framing}, 3 clients on 1 slot", server.url, "mock", clients, in_turn=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?")
    parser.add_argument("--model")
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--words", type=int, default=100)
    args = parser.parse_args()
    print(_HEADER)
    if args.url is None:
        with tempfile.TemporaryDirectory() as home:
            mocks(Path(home))
        return
    ask = functools.partial(Ask, args.tokens, args.words)
    row("One client", args.url, args.model, [[ask(), ask(), ask(pause_s=1.5), ask()]], in_turn=True)
    row("Three clients", args.url, args.model, [[ask(pause_s=0.3 * turn), ask()] for turn in range(3)], in_turn=False)


if __name__ == "__main__":
    main()
