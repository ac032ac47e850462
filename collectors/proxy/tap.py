"""Copies the generation requests that pass the relay to phasetop, without ever waiting for it."""

import asyncio
import contextlib
import itertools
import queue
import re
import threading
from typing import IO

from phasetop.collectors.clock import now_s
from phasetop.collectors.proxy.events import LARGEST_READ_BYTES, Ending, Event, Kind, packed

# OpenAI's and Anthropic's routes, Ollama's two, and llama.cpp's own.
_GENERATION = re.compile(rb"/(completions?|responses|messages|infill|api/chat|api/generate)/?$")
_BATCH_S = 0.02
_LONGEST_BACKLOG_BYTES = 64 << 20


class Tap:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._numbers = itertools.count(1)
        self._events: list[Event] = []
        self._batches: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued_bytes = self._written_bytes = 0  # each has one writer, so they need no lock
        threading.Thread(target=self._write, args=(pipe,), daemon=True).start()

    @property
    def is_behind(self) -> bool:
        """phasetop has stopped reading, as after Ctrl-Z. Then figures are lost, and requests are not."""
        return self._queued_bytes - self._written_bytes > _LONGEST_BACKLOG_BYTES

    def copy_of(self, method: bytes, target: bytes, details: dict[str, object]) -> "Copy | None":
        path = target.partition(b"?")[0]
        if method != b"POST" or not _GENERATION.search(path) or self.is_behind:
            return None
        copy = Copy(self, next(self._numbers))
        self.tell("request", copy.number, details | {"path": path.decode("latin-1")})
        return copy

    def tell(self, kind: Kind, number: int, what: object = None) -> None:
        if not self._events:
            asyncio.get_running_loop().call_later(_BATCH_S, self.flush)
        self._events.append((kind, number, now_s(), what))

    def flush(self) -> None:
        if self._events:
            batch, self._events = packed(self._events), []
            self._queued_bytes += len(batch)
            self._batches.put(batch)

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError):  # phasetop has ended, and the relay is about to
            while True:
                batch = self._batches.get()
                pipe.write(batch)
                pipe.flush()
                self._written_bytes += len(batch)


class Copy:
    """Of one request and its reply."""

    def __init__(self, tap: Tap, number: int) -> None:
        self._tap, self.number = tap, number
        self._request_bytes = 0
        self._has_whole_request = self._has_whole_reply = True

    def request_data(self, data: bytes) -> None:
        self._request_bytes += len(data)
        self._has_whole_request &= self._request_bytes <= LARGEST_READ_BYTES and not self._tap.is_behind
        if self._has_whole_request:
            self._tap.tell("request_data", self.number, data)

    def request_end(self) -> None:
        self._tap.tell("request_end", self.number, (self._request_bytes, self._has_whole_request))

    def reply(self, status: int, content_type: str, encoding: str) -> None:
        self._tap.tell("reply", self.number, (status, content_type, encoding))

    def reply_data(self, data: bytes) -> None:
        self._has_whole_reply &= not self._tap.is_behind
        if self._has_whole_reply:
            self._tap.tell("reply_data", self.number, data)

    def end(self, how: Ending) -> None:
        self._tap.tell("end", self.number, (how, self._has_whole_reply))
