"""Records a real server's socket counters beside a client's stopwatch, and plays such a trace to the tracker.

usage: python -m bench.sockets.traces URL FILE [--model ID] [--tokens N] [--words N] [--ollama]
"""

import argparse
import itertools
import json
import lzma
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from bench.sockets.client import Ask, Truth, poll, run_clients
from phasetop.collectors.clock import now_s
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.readings.request import RequestReading
from phasetop.collectors.sockets.kernel import Counters, Ends, Sample
from phasetop.collectors.sockets.tracker import Layout, Tracker
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint

TRACES = Path(__file__).parents[2] / "tests/collectors/sockets/traces"


def traffic(url, model, tokens, words, ollama):
    """Polls alone, one user, a series on one connection, three at once, two who give up, and one unstreamed."""
    native = "/api/chat" if ollama else "/v1/chat/completions"
    one, long_prompt = Ask(tokens, words), Ask(tokens, 4 * words)
    poll(url, ["/api/tags", "/api/ps"] if ollama else ["/v1/models", "/health"], 3)
    truths = run_clients(url, model, [[Ask(tokens, words, native)]])
    truths += run_clients(url, model, [[one, long_prompt, Ask(tokens, words, native, pause_s=0.4)]])
    truths += run_clients(url, model, [[Ask(tokens, words, pause_s=0.3 * turn)] for turn in range(3)])
    truths += run_clients(url, model, [[Ask(4 * tokens, words, leaves_after_chunks=tokens // 2)]])
    truths += run_clients(url, model, [[one], [Ask(tokens, words, leaves_after_s=1.2, pause_s=0.1)]])
    time.sleep(2)
    truths += run_clients(url, model, [[Ask(tokens, words, native, stream=False)]])
    time.sleep(1.5)
    return truths


def record(url, make_traffic):
    address, counters, looks = parse_address(url), Counters(), []
    source = EngineSource(Endpoint(address), local=LocalServer(address))
    with ThreadPoolExecutor(2) as pool:
        reading, next_reading = source.read(), None
        truths = pool.submit(make_traffic)
        while not truths.done():
            if next_reading is not None and next_reading.done():
                reading, next_reading = next_reading.result(), None
            if next_reading is None and len(looks) % 10 == 0:
                next_reading = pool.submit(source.read)
            runners = {runner.port: runner.model for runner in reading.process.runners} if reading.process else {}
            layout = [address.port, None, runners, reading.status != "sleeping" or bool(runners)]
            time_s, samples = now_s(), counters.samples([address.port, *runners])
            closed_first = [each.cookie for each in samples if each.gone and counters.closed_first(each.ends)]
            rows = [[each.cookie, each.ends.family, each.ends.packed.hex(), *each[2:]] for each in samples]
            looks.append([time_s, layout, rows, closed_first])
            time.sleep(0.1)
    return {"looks": looks, "truths": [asdict(truth) for truth in truths.result()]}


def play(path, every=1):
    """The trace's readings, one a second, and its truth. With `every`, looks are left out."""
    trace, readings, tracker, gone = json.loads(lzma.decompress(path.read_bytes())), [], None, []
    lingering = set()
    for number, (time_s, (port, model, runners, has_model), rows, closed_first) in enumerate(trace["looks"]):
        samples = [Sample(cookie, Ends(family, bytes.fromhex(ends)), *rest) for cookie, family, ends, *rest in rows]
        lingering |= {each.ends for each in samples if each.cookie in closed_first}
        if number % every:
            gone += [each for each in samples if each.gone]
            continue
        layout = Layout(port, model, {int(port): name for port, name in runners.items()}, has_model)
        tracker = tracker or Tracker(layout, time_s, itertools.count(1))
        tracker.follow(layout, time_s)
        tracker.update(gone + samples, time_s, lingering.__contains__)
        gone = []
        is_last = number + every >= len(trace["looks"])
        if number % 10 == 0 or is_last:
            in_flight, finished = tracker.take(time_s, server_is_busy=False, is_last=is_last)
            readings.append(RequestReading(time_s, "sockets", in_flight, finished, shows_queue=tracker.shows_queue))
    return readings, [Truth(**truth) for truth in trace["truths"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("file", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--words", type=int, default=30)
    parser.add_argument("--ollama", action="store_true")
    args = parser.parse_args()
    trace = record(args.url, lambda: traffic(args.url, args.model, args.tokens, args.words, args.ollama))
    args.file.write_bytes(lzma.compress(json.dumps(trace).encode()))


if __name__ == "__main__":
    main()
