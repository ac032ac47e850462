"""Clients that load a llama-server in set ways, and what they experienced."""

import contextlib
import http.client
import json
import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_MOST_REQUESTS = 500
_LONGEST_PROMPT_TOKENS = 6000


@dataclass(frozen=True)
class Client:
    prompt_tokens: int = 12
    output_tokens: int = 150
    pause_s: float = 0.0  # before each request
    requests: int = _MOST_REQUESTS
    turn_tokens: int = 0  # each prompt extends the last by so many
    stamped: bool = False  # each prompt differs at its start
    least_read_s: float = 0.0  # prompts are lengthened until they take so long, so that a fast machine feels them too


@dataclass
class Felt:
    """By the first client, or by all where they are alike."""

    first_token_s: list[float] = field(default_factory=list)
    gaps_s: list[float] = field(default_factory=list)


@contextlib.contextmanager
def load(url: str, clients: tuple[Client, ...]) -> Iterator[Felt]:
    over, felt = threading.Event(), Felt()
    for client in clients:
        args = (url, client, over, felt if client == clients[0] else Felt())
        threading.Thread(target=_keep_asking, args=args, daemon=True).start()
    try:
        yield felt
    finally:
        over.set()


def _words(count: int) -> list[int]:
    return [random.randint(300, 30_000) for _ in range(count)]


def _keep_asking(url: str, client: Client, over: threading.Event, felt: Felt) -> None:
    prompt: list[int] = []
    length = client.prompt_tokens
    with contextlib.suppress(OSError, http.client.HTTPException):  # the server is stopped in mid-reply
        for _ in range(client.requests):
            if over.wait(client.pause_s):
                return
            prompt = prompt + _words(client.turn_tokens) if prompt and client.turn_tokens else _words(length)
            if client.stamped:
                prompt[:4] = _words(4)
            _ask(url, prompt, client.output_tokens, felt)
            if felt.first_token_s and felt.first_token_s[-1] < client.least_read_s:
                length = min(2 * length, _LONGEST_PROMPT_TOKENS)


def _ask(url: str, prompt: list[int], output_tokens: int, felt: Felt) -> None:
    body = {"prompt": prompt, "n_predict": output_tokens, "ignore_eos": True, "stream": True}
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        times, last_s = felt.first_token_s, time.monotonic()
        connection.request("POST", "/completion", json.dumps(body), {"Content-Type": "application/json"})
        for line in connection.getresponse():
            if line.startswith(b"data:"):
                now_s = time.monotonic()
                times.append(now_s - last_s)
                times, last_s = felt.gaps_s, now_s
