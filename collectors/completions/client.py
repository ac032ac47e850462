"""Asks one server to generate, in its dialect. Whatever the server does comes back as a reading."""

import contextlib
from collections.abc import Callable, Sequence

from msgspec import Struct

from phasetop.collectors.completions.dialects import Body, RequestOptions, dialect_of
from phasetop.collectors.completions.errors import error_text, name_error
from phasetop.collectors.completions.reader import StreamReader
from phasetop.collectors.readings.engine import ServerInfo
from phasetop.collectors.readings.stream import Arrival, Failure, Question, StreamReading
from phasetop.collectors.transport.http import Endpoint, ReplyTimeout, Stream, TransportError, parse_json

NOT_LOADED = Failure(
    "not_loaded", "No model is loaded, and a probe loads none unasked. Allow it with: phasetop probe --load"
)
_ERROR_BYTES = 1 << 20
_SURPLUS_CHUNKS = 2048  # past the limit that was asked for, from a server that ignores it

KeepReading = Callable[[Sequence[Arrival]], bool]


class _Attempt(Struct, frozen=True):
    reading: StreamReading
    status: int = 200
    complaint: str = ""


class StreamClient:
    """Several threads may ask at once."""

    def __init__(self, endpoint: Endpoint, info: ServerInfo | None, model: str | None, may_load: bool) -> None:
        self.model = (info.model if info else None) or model
        self.context_limit: int | None = None  # as the server gave it just before the last request
        self._endpoint = endpoint
        self._dialect = dialect_of(info)(endpoint, info, may_load)
        self._form = RequestOptions()
        self._can_count = True

    def prepare(self) -> Failure | None:
        """Settle which model to ask for. Nothing is loaded or woken."""
        try:
            self._dialect.prepare()
            if self.model is None:
                models = self._dialect.models()
                if len(models) > 1:
                    listed = ", ".join(models[:8])
                    return Failure("not_loaded", f"Name the model to probe with --served-model, one of: {listed}")
                self.model = models[0] if models else None
        except TransportError as error:
            return _transport_failure(error)
        return None

    def is_loaded(self) -> bool:
        with contextlib.suppress(TransportError):
            return self._dialect.residence(self.model).loaded
        return True  # the first request will say what is wrong

    def speculates(self) -> bool:
        with contextlib.suppress(TransportError):
            return self._dialect.speculates()
        return False

    def count_tokens(self, text: str) -> int | None:
        """By the server's tokenizer. A route that fails once is not asked again."""
        count = None
        if self._can_count:
            with contextlib.suppress(TransportError):
                count = self._dialect.count_tokens(self.model, text)
        # Some servers answer a wrong key with nonsense, and not with an error.
        self._can_count = count is not None and len(text) / 32 <= count <= 4 * len(text.encode())
        return count if self._can_count else None

    def ask(self, question: Question, patience_s: float, keep_reading: KeepReading) -> StreamReading:
        """`patience_s` is the longest wait for a token. The stream is closed once `keep_reading` says no."""
        began_s = self._endpoint.clock()
        try:
            residence = self._dialect.residence(self.model)
        except TransportError as error:
            return StreamReading(began_s, self._endpoint.clock(), failure=_transport_failure(error))
        if not (residence.loaded or self._dialect.may_load):
            return StreamReading(began_s, self._endpoint.clock(), failure=NOT_LOADED)
        self.context_limit = residence.context_limit

        forms, first = [self._form], None
        sent: list[tuple[str, Body]] = []
        for form in forms:  # grows as the server refuses
            request = self._dialect.request(self.model, question, form, residence)
            if request in sent:
                continue
            sent.append(request)
            attempt = self._attempt(request, question, patience_s, keep_reading)
            first = first or attempt.reading
            if attempt.status == 200:
                self._form = form if attempt.reading.arrivals else self._form
                return attempt.reading
            if attempt.reading.failure and attempt.reading.failure.kind != "http_error":
                return attempt.reading
            forms += [
                each for each in self._dialect.fallbacks(form, attempt.status, attempt.complaint) if each not in forms
            ]
        assert first is not None
        return first

    def _attempt(
        self, request: tuple[str, Body], question: Question, patience_s: float, keep_reading: KeepReading
    ) -> _Attempt:
        clock = self._endpoint.clock
        login = self._endpoint.address.login or ("", "")
        private = (question.prompt, self._endpoint.api_key or "", login[1])
        reader = StreamReader(clock(), private)
        if not keep_reading(()):
            return _Attempt(reader.finish(clock(), by_client=True))
        try:
            with self._endpoint.stream(*request, patience_s) as stream:
                if stream.status != 200:
                    return self._refusal(stream, private)
                reader = StreamReader(stream.sent_s, private)
                for time_s, data in stream.reads:
                    reader.feed(time_s, data)
                    if reader.is_over:
                        break
                    if (
                        not keep_reading(reader.arrivals)
                        or len(reader.arrivals) > question.max_tokens + _SURPLUS_CHUNKS
                    ):
                        return _Attempt(reader.finish(time_s, by_client=True))
                    # Pings keep the socket's own timeout from ever firing.
                    if time_s - (reader.arrivals[-1].time_s if reader.arrivals else stream.sent_s) > patience_s:
                        raise ReplyTimeout
        except ReplyTimeout:
            return _Attempt(reader.finish(clock(), hang(patience_s)))
        except TransportError as error:
            return _Attempt(reader.finish(clock(), None if reader.arrivals else _transport_failure(error)))
        return _Attempt(reader.finish(clock()))

    def _refusal(self, stream: Stream, private: Sequence[str]) -> _Attempt:
        data = bytearray()
        with contextlib.suppress(TransportError):
            for _, chunk in stream.reads:
                data += chunk
                if len(data) > _ERROR_BYTES:
                    break
        text = data.decode(errors="replace")
        body = parse_json(text) or {"error": "" if text.lstrip().startswith(("<", "{")) else text}
        failure = name_error(stream.status, body, private)
        reading = StreamReading(stream.sent_s, self._endpoint.clock(), failure=failure)
        return _Attempt(reading, stream.status, error_text(body) or "")


def hang(silent_s: float) -> Failure:
    return Failure("hang", f"The server sent no token for {silent_s:.0f} s. It may be hung, overloaded or very slow.")


def _transport_failure(error: TransportError) -> Failure:
    return Failure("hang" if isinstance(error, ReplyTimeout) else "broken_stream", str(error))
