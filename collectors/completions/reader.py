"""Reads a streamed reply: OpenAI-style server-sent events, or Ollama's one JSON object a line."""

from collections.abc import Sequence
from typing import Any, Literal

from phasetop.collectors.completions.errors import QUOTE_CHARS, name_error
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import Arrival, Failure, ServerTimings, StreamReading
from phasetop.collectors.transport.http import parse_json
from phasetop.collectors.transport.json_fields import amount, field, objects, whole, words

_KEPT_CHARS = 1 << 16
_MOST_TOKENS = 1 << 28
_NANOSECOND = 1e-9
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class StreamReader:
    def __init__(self, sent_s: float, private: Sequence[str] = ()) -> None:
        """`private` is text that an error message must not repeat."""
        self.arrivals: list[Arrival] = []
        self.is_over = False
        self._reading = StreamReading(sent_s, sent_s)
        self._private = private
        self._line = bytearray()
        self._unparsed = bytearray()
        self._in_error_event = False
        self._text = ""
        self._reasoning_seen = False
        self._reasoning_tokens = 0
        self._finished = False

    def feed(self, time_s: float, data: bytes) -> None:
        # Only LF ends a line: U+2028 and its like are legal inside JSON.
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            if not self.is_over:
                self._read_line(time_s, line.removeprefix(_BYTE_ORDER_MARK).strip())
        self._line += rest

    def finish(self, time_s: float, broken: Failure | None = None, by_client: bool = False) -> StreamReading:
        """`broken` is how the connection failed, which matters only if the reply was not yet complete."""
        if not by_client and self._line.rstrip().endswith((b"}", b"]")):  # a last line that lacks only its end
            self.feed(time_s, b"\n")
        if not self.is_over and isinstance(body := parse_json(bytes(self._unparsed)), dict):
            self._read_chunk(time_s, body)  # the server ignored `stream`, and spread its JSON over lines
        reading = replace(
            self._reading,
            ended_s=time_s,
            arrivals=tuple(self.arrivals),
            text=self._text,
            hidden_reasoning=self._reasoning_tokens > 0 and not self._reasoning_seen,
        )
        if reading.failure:
            return reading
        if not self._finished:
            if by_client:
                return replace(reading, ended_by="client")
            what = "ended before its reply did" if self.arrivals else "held no reply"
            cut = Failure("broken_stream", f"The stream {what}. Look at the server's log, or its proxy's.")
            return replace(reading, failure=broken or cut)
        if not self.arrivals:
            return replace(reading, failure=Failure("empty_reply", "The server finished a reply with no text in it."))
        return reading

    def _read_line(self, time_s: float, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.strip()
        if not line:
            self._in_error_event = False
        elif name == b"event":
            self._in_error_event = value == b"error"
        elif name == b"error" or (name == b"data" and self._in_error_event):
            body = parse_json(value)
            error = field(body, "error") or body or value[:1024].decode(errors="replace")
            self._fail({"error": error})
        elif name == b"data" and value == b"[DONE]":
            self._finished = self.is_over = True
        elif name not in (b"", b"id", b"retry"):
            self._read_payload(time_s, value if name == b"data" else line, is_event=name == b"data")

    def _read_payload(self, time_s: float, payload: bytes, is_event: bool) -> None:
        chunk = parse_json(payload)
        if isinstance(chunk, dict) and (is_event or not self._unparsed):
            self._unparsed.clear()
            self._read_chunk(time_s, chunk)
        elif not is_event and self.arrivals:
            self._fail({"error": "" if payload.startswith((b"{", b"<")) else payload[:1024].decode(errors="replace")})
        elif len(self._unparsed) < _KEPT_CHARS:
            # One event may take several `data:` lines, and a reply that is not streamed several plain ones.
            self._unparsed += payload
            if is_event and payload.endswith(b"}") and isinstance(joined := parse_json(bytes(self._unparsed)), dict):
                self._unparsed.clear()
                self._read_chunk(time_s, joined)

    def _read_chunk(self, time_s: float, chunk: dict[str, Any]) -> None:
        choice = field(chunk, "choices", 0)
        reason = words(choice, "finish_reason") or words(chunk, "done_reason")
        if chunk.get("error") or chunk.get("object") == "error":
            self._fail(chunk)
            return
        if reason in ("error", "abort"):
            self._fail({"error": f"the reply was ended with the reason '{reason}'"})
            return
        self._read_tokens(time_s, chunk, is_last=reason is not None)
        self._read_counts(chunk)
        if reason or chunk.get("done") is True:
            ended_by: Literal["model", "length"] = "length" if reason == "length" else "model"
            self._reading = replace(self._reading, ended_by=ended_by)
            self._finished = True
            self.is_over = chunk.get("done") is True

    def _read_tokens(self, time_s: float, chunk: dict[str, Any], is_last: bool) -> None:
        choice = field(chunk, "choices", 0)
        delta = field(choice, "delta") or field(choice, "message") or chunk.get("message")
        answer = _text(delta, "content") or _text(choice, "text") or _text(chunk, "response") or _tool_call(delta)
        reasoning = _reasoning(delta) or _text(chunk, "thinking")
        so_far = _count(chunk, "usage", "completion_tokens") or _count(chunk, "timings", "predicted_n")
        before = self.arrivals[-1].tokens_so_far if self.arrivals else 0
        if is_last and not before:
            so_far = None  # a total, which says nothing of when its tokens came
        # A token may have no text: half a character, or a tag that the server's parser swallowed.
        counted = choice is not None and so_far is not None and before is not None and so_far > before
        if not (answer or reasoning or counted):
            return
        self.arrivals.append(Arrival(time_s, len(answer) + len(reasoning), so_far))
        self._note_text(time_s, answer, reasoning)

    def _note_text(self, time_s: float, answer: str, reasoning: str) -> None:
        if len(self._text) < _KEPT_CHARS:
            self._text += (reasoning + answer)[:_KEPT_CHARS]
        self._reasoning_seen |= bool(reasoning) or "<think>" in answer
        thinking_aloud = self._text.lstrip().startswith("<think>") and not self._text.partition("</think>")[2].strip()
        if answer and self._reading.first_answer_s is None and not thinking_aloud:
            self._reading = replace(self._reading, first_answer_s=time_s)

    def _read_counts(self, chunk: dict[str, Any]) -> None:
        usage, timings, known = chunk.get("usage"), chunk.get("timings"), self._reading
        if usage is None and timings is None and "eval_count" not in chunk:
            return
        computed, reused = _count(timings, "prompt_n"), _count(timings, "cache_n")
        cached = (
            _count(usage, "prompt_tokens_details", "cached_tokens"),
            _count(usage, "prompt_cache_hit_tokens"),
            _count(chunk, "prompt_eval_cached_count"),
            reused,
            known.cached_tokens,
        )
        prompt = _count(usage, "prompt_tokens") or _count(chunk, "prompt_eval_count") or known.prompt_tokens
        output = _count(usage, "completion_tokens") or _count(chunk, "eval_count") or _count(timings, "predicted_n")
        self._reasoning_tokens = _count(usage, "completion_tokens_details", "reasoning_tokens") or 0
        self._reading = replace(
            known,
            prompt_tokens=prompt or (computed + reused if computed and reused is not None else None),
            cached_tokens=next((count for count in cached if count is not None), None),
            output_tokens=output or known.output_tokens,
            timings=_timings(chunk) or known.timings,
        )

    def _fail(self, body: Any) -> None:
        reply = self._text if len(self._text) >= QUOTE_CHARS else ""  # a word or two would match any message
        self._reading = replace(self._reading, failure=name_error(200, body, (*self._private, reply)))
        self.is_over = True


def _count(value: Any, *path: str) -> int | None:
    found = whole(value, *path)
    return found if found is not None and found < _MOST_TOKENS else None


def _text(value: Any, *path: str) -> str:
    found = field(value, *path)
    if isinstance(found, list):
        return "".join(part["text"] for part in objects(found) if isinstance(part.get("text"), str))
    return found if isinstance(found, str) else ""


def _reasoning(delta: Any) -> str:
    names = ("reasoning", "reasoning_content", "thinking", "reasoning_details")
    return next((text for name in names if (text := _text(delta, name))), "")


def _tool_call(delta: Any) -> str:
    calls = objects(delta, "tool_calls")
    return "".join(_text(call, "function", "name") + _text(call, "function", "arguments") or " " for call in calls)


def _timings(chunk: dict[str, Any]) -> ServerTimings | None:
    if isinstance(timings := chunk.get("timings"), dict):
        return ServerTimings(
            prefill_s=_seconds(timings, "prompt_ms", 1e-3),
            decode_s=_seconds(timings, "predicted_ms", 1e-3),
            drafted_tokens=_count(timings, "draft_n"),
            accepted_tokens=_count(timings, "draft_n_accepted"),
        )
    total, load, prefill, decode = (
        _seconds(chunk, f"{part}_duration", _NANOSECOND) for part in ("total", "load", "prompt_eval", "eval")
    )
    if total is None:
        return None
    queue = max(total - (load or 0.0) - prefill - decode, 0.0) if prefill and decode else None
    return ServerTimings(prefill, decode, load, queue)


def _seconds(value: Any, name: str, unit_s: float) -> float | None:
    found = amount(value, name)
    return found * unit_s if found and found * unit_s >= _NANOSECOND else None
