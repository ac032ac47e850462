"""Load a server on loopback, and save its replies with the truth as a capture for the accuracy tests.

    python bench/record_capture.py ENGINE PORT OUT --clients 12 --prompt 100 600 --output 16 48 --seconds 40

--step-log is a file to which vLLM's worker appends one JSON line per forward pass (see tests/captures/README.md).
"""

import argparse
import http.client
import json
import lzma
import random
import threading
import time
from pathlib import Path

FIRST_WORD_ID, LAST_WORD_ID = 300, 30_000
STAMP_TOKENS = 8
# For each engine: the routes that are read once, those that are polled, and the polls a second.
ROUTES = {
    "vllm": (("/version", "/v1/models"), ("/metrics",), 1),
    "sglang": (("/server_info", "/v1/models"), ("/metrics", "/v1/loads"), 4),
    "llamacpp": (("/props", "/v1/models"), ("/metrics", "/slots", "/health"), 4),
}


class Recording:
    def __init__(self, port: int) -> None:
        self.port = port
        self.started = time.monotonic()
        self.replies: list[dict] = []
        self.requests: list[dict] = []

    def now(self) -> float:
        return round(time.monotonic() - self.started, 4)

    def get(self, path: str) -> str:
        sent = self.now()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
        self.replies.append({"t": self.now(), "t_sent": sent, "path": path, "status": response.status, "body": body})
        return body

    def poll(self, path: str, per_s: int, over: threading.Event) -> None:
        while not over.wait((1 - self.now() * per_s % 1) / per_s):
            self.get(path)

    def complete(self, prompt: list[int], output_tokens: int) -> None:
        body = {"prompt": prompt, "max_tokens": output_tokens, "ignore_eos": True, "temperature": 0, "stream": True}
        body["stream_options"] = {"include_usage": True}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        started, chunk_times, usage, timings = self.now(), [], {}, None
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        for line in connection.getresponse():
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                usage, timings = event.get("usage") or usage, event.get("timings") or timings
                chunk_times += [self.now()] if event["choices"] else []
        self.requests.append(
            {
                "start_t": started,
                "first_token_t": chunk_times[0],
                "end_t": self.now(),
                "prompt_tokens": usage["prompt_tokens"],
                "cached_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
                "output_tokens": usage["completion_tokens"],
                "outcome": "ok",
                "chunk_t": chunk_times,
                "timings": timings,
            }
        )


def words(draw: random.Random, count: int) -> list[int]:
    return [draw.randint(FIRST_WORD_ID, LAST_WORD_ID) for _ in range(count)]


def run_client(recording: Recording, args: argparse.Namespace, system: list[int]) -> None:
    draw = random.Random()
    time.sleep(1.5 + draw.random())
    prompt: list[int] = []
    while recording.now() < args.seconds:
        if prompt and args.turn:
            prompt = prompt + words(draw, draw.randint(*args.turn))
        else:
            prompt = system + words(draw, draw.randint(*args.prompt))
        if args.stamp_at is not None:
            prompt[args.stamp_at : args.stamp_at + STAMP_TOKENS] = words(draw, STAMP_TOKENS)
        recording.complete(prompt, draw.randint(*args.output))
        time.sleep(draw.uniform(0, 2 * args.pause))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine", choices=ROUTES)
    parser.add_argument("port", type=int)
    parser.add_argument("--step-log", type=Path)
    parser.add_argument("out", type=Path, help="written as OUT.jsonl.xz and OUT.truth.json.xz")
    parser.add_argument("--clients", type=int, default=12)
    parser.add_argument("--prompt", type=int, nargs=2, default=(100, 600), metavar=("LOW", "HIGH"))
    parser.add_argument("--output", type=int, nargs=2, default=(16, 48), metavar=("LOW", "HIGH"))
    parser.add_argument("--system", type=int, default=0, help="tokens that every prompt starts with")
    parser.add_argument("--turn", type=int, nargs=2, metavar=("LOW", "HIGH"), help="each prompt extends the last")
    parser.add_argument("--stamp-at", type=int, metavar="TOKEN", help="where each prompt differs, as with a clock")
    parser.add_argument("--pause", type=float, default=0, help="a client's mean pause between requests")
    parser.add_argument("--seconds", type=float, default=40, help="no request starts after this")
    parser.add_argument("--server-flags", default="", help="noted in the truth file")
    args = parser.parse_args()

    recording = Recording(args.port)
    once, polled, per_s = ROUTES[args.engine]
    about, models = (json.loads(recording.get(path)) for path in once)
    version, model = about.get("version") or about["build_info"], models["data"][0]["id"]
    system, over = words(random.Random(), args.system), threading.Event()
    clients = [threading.Thread(target=run_client, args=(recording, args, system)) for _ in range(args.clients)]
    pollers = [threading.Thread(target=recording.poll, args=(path, per_s, over)) for path in polled]
    for thread in pollers + clients:
        thread.start()
    for client in clients:
        client.join()
    time.sleep(3)
    over.set()
    for poller in pollers:
        poller.join()

    logged = map(json.loads, args.step_log.read_text().splitlines() if args.step_log else ())
    steps = [
        step | {"t": round(step["t"] - recording.started, 4), "dur": round(step["dur"], 4)}
        for step in logged
        if step["t"] > recording.started
    ]
    truth = {"scenario": args.out.name, "engine": f"{args.engine} {version}", "model": model, "events": []}
    truth |= {"server_flags": args.server_flags, "requests": recording.requests, "steps": steps}
    with lzma.open(f"{args.out}.jsonl.xz", "wt") as out:
        out.writelines(json.dumps(reply) + "\n" for reply in recording.replies)
    with lzma.open(f"{args.out}.truth.json.xz", "wt") as out:
        json.dump(truth, out)


if __name__ == "__main__":
    main()
