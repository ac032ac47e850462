"""A client with a stopwatch: the truth that the sockets' figures are held to."""

import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

from phasetop.collectors.clock import now_s

_WORDS = "paper candle forest river window engine letter market garden harbor valley winter bridge music stone".split()


@dataclass
class Truth:
    began_s: float
    ended_s: float = 0.0
    first_token_s: float | None = None
    last_token_s: float | None = None
    chunks: int = 0  # that held text
    abandoned: bool = False
    server_tokens_per_s: float | None = None  # where a reply that does not stream says so

    @property
    def ttft_s(self):
        return None if self.first_token_s is None else self.first_token_s - self.began_s

    @property
    def tokens_per_s(self):
        if self.chunks < 2:
            return self.server_tokens_per_s
        return (self.chunks - 1) / (self.last_token_s - self.first_token_s)


@dataclass(frozen=True)
class Ask:
    tokens: int
    words: int = 30
    path: str = "/v1/chat/completions"
    stream: bool = True
    leaves_after_chunks: int | None = None
    leaves_after_s: float | None = None
    pause_s: float = 0.0  # before it is sent


def run_clients(url, model, clients):
    """Each client is a list of requests, sent in turn over one connection where the server keeps it open."""
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(_run_client, url, model, asks) for asks in clients]
        return sorted((truth for run in runs for truth in run.result()), key=lambda truth: truth.began_s)


def poll(url, paths, seconds):
    """What a chat front end does while no one types."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    headers = {"User-Agent": "Mozilla/5.0 " + "x" * 100, "Accept-Language": "en-GB,en;q=0.9", "Cookie": "a" * 200}
    for _ in range(round(seconds * 4)):
        for path in paths:
            connection.request("GET", path, headers=headers)
            connection.getresponse().read()
        time.sleep(0.25)
    connection.close()


def _run_client(url, model, asks):
    connection, truths = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300), []
    for ask in asks:
        time.sleep(ask.pause_s)
        try:
            truths.append(_send(connection, model, ask))
        except ConnectionError:  # llama.cpp closes a connection after a stream, without saying so
            connection.close()
            truths.append(_send(connection, model, ask))
    time.sleep(0.5)
    connection.close()
    return truths


def _send(connection, model, ask):
    prompt = " ".join(random.choices(_WORDS, k=ask.words)) + "\nWrite a very long story about a lighthouse keeper."
    body = {"messages": [{"role": "user", "content": prompt}], "stream": ask.stream, "max_tokens": ask.tokens}
    body |= {"temperature": 0, **({"model": model} if model else {})}
    body |= {"options": {"num_predict": ask.tokens, "temperature": 0}} if ask.path.startswith("/api/") else {}
    if connection.sock is None:
        connection.connect()
    truth = Truth(now_s())
    connection.request("POST", ask.path, json.dumps(body), {"Content-Type": "application/json"})
    if ask.leaves_after_s is not None:
        time.sleep(ask.leaves_after_s)
        truth.abandoned = True
    else:
        _read(connection.getresponse(), ask, truth)
    if truth.abandoned:
        connection.close()
    truth.ended_s = now_s()
    return truth


def _read(reply, ask, truth):
    assert reply.status == 200, reply.read()
    for line in reply:
        text = line.removeprefix(b"data:").strip()
        event = json.loads(text) if text.startswith(b"{") else {}
        if not ask.stream and event.get("eval_duration"):
            truth.server_tokens_per_s = event["eval_count"] / event["eval_duration"] * 1e9
        delta = (event.get("choices") or [{}])[0].get("delta") or event.get("message") or {}
        if ask.stream and delta.get("content"):
            truth.last_token_s = now_s()
            truth.first_token_s = truth.first_token_s or truth.last_token_s
            truth.chunks += 1
        if truth.chunks == ask.leaves_after_chunks:
            truth.abandoned = True
            reply.close()
            return
