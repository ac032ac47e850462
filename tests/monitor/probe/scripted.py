"""A server with plain, known speeds and any fault that a test writes into it, on a clock of its own.

Its tokens are words, which is far from the probe's first guess, and it has no tokenizer route.
"""

import contextlib
import json
import random
from importlib import resources

from phasetop.collectors.readings.engine import ServerInfo
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint, Reply, ReplyTimeout, Stream
from phasetop.monitor.probe.runner import Probe
from phasetop.monitor.snapshot.server import Snapshot

VOCABULARY = sorted(set(resources.files("phasetop.monitor.probe").joinpath("prose.txt").read_text().split()))
DONE = b"data: [DONE]\n\n"


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


class Scripted(Endpoint):
    fixed_s = 0.05
    prefill_tokens_per_s = 2000.0
    decode_tokens_per_s = 40.0
    tokens_per_chunk = 1
    first_chunk_tokens = 1
    reports_usage = True
    info = ServerInfo("openai", "Scripted", model="scripted")
    status = "no_metrics"

    def __init__(self, **changes):
        super().__init__(parse_address("scripted.invalid:1"))
        self.now_s = 0.0
        self.clock = lambda: self.now_s
        self.requests = []
        self.pages = {}
        self._chance = random.Random(1)
        vars(self).update(changes)

    def probe(self, test="quick", budget_s=None, **options):
        return Probe(self, self.look, test, budget_s, **options).run()

    def look(self):
        return Snapshot(self.now_s, self.address.url, "scripted", self.status, info=self.info)

    def another(self, address=None):
        return self

    def get(self, path, timeout_s=5.0):
        return Reply(200 if path in self.pages else 404, json.dumps(self.pages.get(path)), self.now_s, self.now_s)

    def post(self, path, body, timeout_s=5.0):
        return self.get(path)

    @contextlib.contextmanager
    def stream(self, path, body, timeout_s):
        self.requests.append((path, body))
        tokens = len((body.get("prompt") or body["messages"][0]["content"]).split())
        if refusal := self.refuse(path, body, tokens):
            yield Stream(refusal[0], self.now_s, iter([(self.now_s, json.dumps({"error": refusal[1]}).encode())]))
        else:
            yield Stream(200, self.now_s, self._timed(self.reply(body, tokens), timeout_s))

    def refuse(self, path, body, prompt_tokens):
        """A status and an error, or None."""

    def words(self, count):
        return [" Paris", *(f" {word}" for word in self._chance.choices(VOCABULARY, k=count - 1))]

    def reply(self, body, prompt_tokens):
        """Pairs of a delay and the bytes that follow it."""
        words = self.words(body.get("max_tokens") or body["max_completion_tokens"])
        yield 0.001, delta(role="assistant", content="")
        yield self.fixed_s + prompt_tokens / self.prefill_tokens_per_s, b""
        starts = [0, *range(self.first_chunk_tokens, len(words), self.tokens_per_chunk)]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
            yield (end - max(start, 1)) / self.decode_tokens_per_s, delta(content="".join(words[start:end]))
        yield 0.0, delta("length")
        if self.reports_usage:
            yield (
                0.0,
                event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(words)}}),
            )
        yield 0.0, DONE

    def _timed(self, parts, timeout_s):
        read_s = self.now_s
        for delay_s, data in parts:
            if self.now_s + delay_s > read_s + timeout_s:
                self.now_s = read_s + timeout_s
                raise ReplyTimeout("silent")
            self.now_s += delay_s
            if data:
                read_s = self.now_s
                yield self.now_s, data


class ScriptedOllama(Scripted):
    info = ServerInfo("ollama", "Ollama", model="smol:latest", context_limit=4096)
    status = "ok"
    reloads_in = ()  # requests, by number

    def __init__(self, loaded_context=4096, **changes):
        super().__init__(**changes)
        self.pages["/api/tags"] = {"models": [{"name": "smol:latest"}]}
        self.load(loaded_context)

    def load(self, context):
        self.pages["/api/ps"] = {"models": [{"name": "smol:latest", "context_length": context}] if context else []}

    def reply(self, body, prompt_tokens):
        load_s, count = 4.0 if len(self.requests) in self.reloads_in else 0.1, body["options"]["num_predict"]
        if not self.pages["/api/ps"]["models"]:
            load_s = 50.0
            self.load(2048)
        prefill_s, decode_s = prompt_tokens / self.prefill_tokens_per_s, (count - 1) / self.decode_tokens_per_s
        for index, word in enumerate(self.words(count)):
            yield (
                1 / self.decode_tokens_per_s if index else load_s + prefill_s,
                b'{"response": %b}\n' % json.dumps(word).encode(),
            )
        seconds = {"load": load_s, "prompt_eval": prefill_s, "eval": decode_s, "total": load_s + prefill_s + decode_s}
        last = {"done": True, "done_reason": "length", "prompt_eval_count": prompt_tokens, "eval_count": count}
        yield (
            0.0,
            json.dumps(last | {f"{name}_duration": each * 1e9 for name, each in seconds.items()}).encode() + b"\n",
        )
