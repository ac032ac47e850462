"""One generation request and its streamed reply, in the same terms whatever the engine."""

from typing import Literal

from msgspec import Struct, field

from phasetop.collectors.readings.records import Private

FailureKind = Literal[
    "stream_error",
    "context_limit",
    "truncated",
    "rate_limited",
    "hang",
    "unauthorized",
    "http_error",
    "broken_stream",
    "empty_reply",
    "not_loaded",
]


class Question(Private, frozen=True):
    prompt: str
    opening: str  # how a reply might begin, for a route that only continues text
    max_tokens: int
    exact_length: bool = False  # run past the end token, where the engine can
    cache_key: str = ""  # only requests with the same key may share cached tokens, where the engine can


class Failure(Struct, frozen=True):
    kind: FailureKind
    message: str
    context_limit: int | None = None  # where the server named it


class Arrival(Struct, frozen=True):
    """A chunk that carried at least one token."""

    time_s: float
    characters: int
    tokens_so_far: int | None = None  # where the server keeps a running count


class ServerTimings(Struct, frozen=True):
    """The server's own account of a request."""

    prefill_s: float | None = None  # of the uncached tokens
    decode_s: float | None = None  # from the first token to the last
    load_s: float | None = None
    queue_s: float | None = None
    drafted_tokens: int | None = None
    accepted_tokens: int | None = None


class StreamReading(Private, frozen=True):
    sent_s: float
    ended_s: float
    arrivals: tuple[Arrival, ...] = ()
    text: str = ""  # reasoning and answer, to be judged and then dropped
    first_answer_s: float | None = None
    prompt_tokens: int | None = None  # cached or not
    cached_tokens: int | None = None
    output_tokens: int | None = None
    hidden_reasoning: bool = False  # the usage counts reasoning tokens that were never streamed
    ended_by: Literal["model", "length", "client"] | None = None
    timings: ServerTimings = field(default_factory=ServerTimings)
    failure: Failure | None = None
