"""Made-up exchanges, told to the ledger as the relay would tell them."""

import itertools
import json
import random

from phasetop.collectors.proxy.ledger import Ledger

SSE, NDJSON, JSON = "text/event-stream", "application/x-ndjson", "application/json"
_WORDS = "river stone garden window candle market winter letter engine harbour forest music valley bridge".split()


def prose(words, seed):
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def sse(*events):
    return [f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n".encode() for each in events]


def chat_chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def chat(system, *turns, **more):
    roles = itertools.cycle(("user", "assistant"))
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return {"model": "m", "stream": True, "messages": [{"role": "system", "content": system}, *messages], **more}


class Traffic:
    def __init__(self, keeps_text=False):
        self.ledger, self.time_s, self._numbers = Ledger(itertools.count(1), keeps_text), 100.0, itertools.count(1)

    def exchange(self, body, pieces, path="/v1/chat/completions", head=(200, SSE, ""), how="complete"):
        """One piece of the reply comes each second, unless it is given as (seconds since the request, bytes)."""
        number, began_s = next(self._numbers), self.time_s
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._tell("request", number, {"path": path, "host": "10.0.0.7", "port": 1, "agent": ""})
        self._tell("request_data", number, data)
        self._tell("request_end", number, (len(data), True))
        if head:
            self._tell("reply", number, head)
        for piece in pieces:
            after_s, piece = piece if isinstance(piece, tuple) else (self.time_s - began_s + 1, piece)
            self.time_s = began_s + after_s
            self._tell("reply_data", number, piece)
        self._tell("end", number, (how, True))
        finished = self.ledger.read()[1]
        return finished[0] if finished else None

    def ask_llama(self, body, cached_share):
        """The server counts a token for each five characters, and reads 100 a second."""
        tokens = len(json.dumps([body["messages"], body.get("tools")])) // 5
        cached = round(tokens * cached_share)
        timings = {"cache_n": cached, "prompt_n": tokens - cached, "prompt_ms": 10 * (tokens - cached)}
        return self.exchange(body, sse(chat_chunk(content="a"), chat_chunk("stop") | {"timings": timings}, "[DONE]"))

    def _tell(self, kind, number, what):
        self.ledger.take((kind, number, self.time_s, what))
