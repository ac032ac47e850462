"""A made-up OpenAI server with no metrics, which streams at a set pace and frames its replies as real servers do.

usage: python -m bench.sockets.mock PORT [--rate TOK/S] [--ttft S] [--slots N] [--framing NAME] [--tokens-per-chunk N]
"""

import argparse
import asyncio
import contextlib
import json
import random
import socket

# What goes out before the first token, and when. `queued` is before the wait for a slot, and `started` after it.
FRAMINGS = {
    "held": {},  # Ollama, SGLang, llama.cpp 9222
    "early-headers": {"queued": ["headers"]},  # vLLM, TabbyAPI
    "early-role": {"queued": ["headers", "role"]},  # Transformers
    "late-headers": {"started": ["headers"]},  # llama.cpp 1.0
    "pings": {"started": ["headers", "ping"]},  # mlx-lm
}
_HEAD = b"HTTP/1.1 200 OK\r\nServer: mock\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
_STREAM_HEAD = (
    _HEAD + b"Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n"
)
_PIECES = (" the", " lighthouse", ",", " keeper", " was", " a", " wonderful", ".", " sea")


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def _event(delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    event = {"id": "chatcmpl-0123456789", "object": "chat.completion.chunk", "model": "mock", "choices": [choice]}
    return _chunk(b"data: %s\n\n" % json.dumps(event | more).encode())


def _whole(body):
    data = json.dumps(body).encode()
    return _HEAD + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)


class Mock:
    def __init__(self, args):
        self.args, self.slots = args, asyncio.Semaphore(args.slots)

    async def serve(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = int(head.partition("content-length:")[2].split("\r")[0] or 0)
                await self._answer(head.split()[1], json.loads(await reader.readexactly(length) or "{}"), writer)

    async def _answer(self, path, body, writer):
        if path == "/v1/models":
            writer.write(_whole({"data": [{"id": "mock"}]}))
        elif path == "/v1/embeddings":
            await asyncio.sleep(1.2)
            writer.write(_whole({"data": [{"embedding": [random.random() for _ in range(768)]}]}))
        elif path == "/download":
            writer.write(_HEAD + b"Content-Length: %d\r\n\r\n" % (30 << 16))
            for _ in range(30):
                writer.write(bytes(1 << 16))
                await asyncio.sleep(0.05)
        elif path == "/v1/chat/completions":
            await self._generate(body, writer)
        else:
            writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    async def _generate(self, body, writer):
        args, tokens = self.args, body["max_tokens"]
        if not body.get("stream"):
            async with self.slots:
                await asyncio.sleep(args.ttft + tokens / args.rate)
            text = "".join(random.choices(_PIECES, k=tokens))
            writer.write(_whole({"id": "chatcmpl-0123456789", "choices": [{"message": {"content": text}}]}))
            return
        framing = FRAMINGS[args.framing]
        pieces = {
            "headers": _STREAM_HEAD,
            "role": _event({"role": "assistant"}),
            "ping": _chunk(b": keepalive 1/2\n\n"),
        }
        for name in framing.get("queued", ()):
            writer.write(pieces[name])
        async with self.slots:
            for name in framing.get("started", ()):
                writer.write(pieces[name])
            await asyncio.sleep(args.ttft)
            if not framing:
                writer.write(_STREAM_HEAD)
            first_s = asyncio.get_running_loop().time()
            for number in range(0, tokens, args.tokens_per_chunk):
                await asyncio.sleep(first_s + number / args.rate - asyncio.get_running_loop().time())
                writer.write(_event({"content": "".join(random.choices(_PIECES, k=args.tokens_per_chunk))}))
                await writer.drain()
        for piece in _event({}, "length"), _chunk(b"data: [DONE]\n\n"), _chunk(b""):
            writer.write(piece)


async def _main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--rate", type=float, default=100)
    parser.add_argument("--ttft", type=float, default=0.5)
    parser.add_argument("--slots", type=int, default=1000)
    parser.add_argument("--framing", choices=FRAMINGS, default="held")
    parser.add_argument("--tokens-per-chunk", type=int, default=1)
    args = parser.parse_args()
    server = await asyncio.start_server(Mock(args).serve, "127.0.0.1", args.port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
