"""Single requests, in the same terms whether the sockets or the proxy saw them. What a source cannot tell is None.

A record holds no prompt, reply or key: it goes into recordings and the JSON.
"""

from typing import Literal, Protocol

from msgspec import Struct

from phasetop.collectors.readings.records import Private

Source = Literal["sockets", "proxy"]
Outcome = Literal["ok", "error", "abandoned"]  # abandoned: the client left first
# evicted: the prompt did not change, but other requests took its place in the server's cache
# not_cached: it did not change, no other request came between, and it was computed again all the same
MissCause = Literal["text_changed", "tools_reordered", "history_rewritten", "evicted", "not_cached"]
# What the sockets can only estimate of a request, by JSON name.
TIMED_BY_SOCKETS = frozenset({"ttft_s", "queue_s", "duration_s", "decode_tokens_per_s", "worst_gap_s", "output_tokens"})


class PromptChange(Struct, frozen=True):
    """Where a prompt stops matching the earlier prompt that is most like it."""

    since: int  # the id of that earlier request
    at: str  # the first part that differs: messages[N], tools[N], system, input[N] or prompt
    offset: int  # characters of that part before the difference, up to 64 short
    role: str | None = None  # of that part, if it is a message: system, developer, user, assistant or tool


class CacheMiss(Struct, frozen=True):
    """Text that the server had read for an earlier request, and computed again."""

    cause: MissCause
    since: int  # the id of that earlier request
    tokens: int
    seconds: float | None = None
    estimated: bool = False  # the server gave no count of cached tokens


class Excerpt(Private, frozen=True):
    """The words around a prompt's change, for the screen alone. No reading holds one, so none can be recorded."""

    before: str  # what both prompts have
    was: str  # how the earlier one goes on
    now: str


class Request(Struct, frozen=True):
    """One generation. Moments are on the clock that stamps readings."""

    id: int  # unique for its target
    source: Source
    began_s: float
    client: str | None = None  # the local program's name, else its address
    model: str | None = None
    started_s: float | None = None  # when it left the queue, where that shows
    first_token_s: float | None = None
    last_token_s: float | None = None
    ended_s: float | None = None  # None while it is in flight
    outcome: Outcome | None = None
    http_status: int | None = None
    prompt_tokens: int | None = None  # cached or not
    cached_tokens: int | None = None
    output_tokens: int | None = None  # so far, while it is in flight
    request_bytes: int | None = None
    worst_gap_s: float | None = None  # between two of its outputs
    server_load_s: float | None = None  # these three: the server's own timings, where its reply has them
    server_prefill_s: float | None = None
    server_decode_s: float | None = None
    estimated: frozenset[str] = frozenset()  # by JSON name
    prompt_change: PromptChange | None = None
    cache_miss: CacheMiss | None = None
    truncated_from_tokens: int | None = None  # about how many were sent, if the server read only `prompt_tokens`
    failure: str | None = None  # why its outcome is an error; never the server's words, which may quote the prompt
    streams: bool | None = None  # None until it shows whether its reply comes piece by piece
    joined_late: bool = False  # its reply had begun when it was first seen, so `first_token_s` is only the first seen

    @property
    def ttft_s(self) -> float | None:
        return None if self.first_token_s is None or self.joined_late else self.first_token_s - self.began_s

    @property
    def queue_s(self) -> float | None:
        return None if self.started_s is None else self.started_s - self.began_s

    @property
    def duration_s(self) -> float | None:
        return None if self.ended_s is None else self.ended_s - self.began_s

    @property
    def decode_s(self) -> float | None:
        """From its first token to its latest. The server's own timing stands in for a reply that did not stream."""
        if self.first_token_s is None or self.last_token_s is None or self.last_token_s <= self.first_token_s:
            return self.server_decode_s
        return self.last_token_s - self.first_token_s

    @property
    def decode_tokens_per_s(self) -> float | None:
        seconds = self.decode_s
        if not seconds or self.output_tokens is None or self.output_tokens < 2:
            return None
        return (self.output_tokens - 1) / seconds


class RequestReading(Struct, frozen=True):
    """What one source sees of a target's requests."""

    time_s: float
    source: Source
    in_flight: tuple[Request, ...] = ()
    finished: tuple[Request, ...] = ()  # since this source's last reading
    problem: str | None = None  # why it sees nothing, and the way round
    listens_at: str | None = None  # the proxy's URL, for clients
    partial: str | None = None  # which requests it cannot see, where others may reach the server another way
    shows_queue: bool = False  # a request with no `started_s` and no token is waiting


class RequestSource(Protocol):
    """It watches on threads of its own, and is read once for each tick."""

    def read(self, time_s: float) -> RequestReading: ...

    def close(self) -> None: ...


class ProxyControl(Protocol):
    """What the proxy offers besides its readings."""

    @property
    def url(self) -> str: ...

    @property
    def pid(self) -> int:
        """Of the process that holds its connections."""

    def excerpt(self, request_id: int) -> Excerpt | None: ...

    def in_flight(self) -> int: ...

    def stop_listening(self) -> None:
        """Connections that are open carry on."""
