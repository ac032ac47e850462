"""Reads a reply in any of the formats: when its output came, and what the server says of it. No text is kept."""

import json
import zlib
from typing import Any

from msgspec import Struct

from phasetop.collectors.proxy.events import LARGEST_READ_BYTES
from phasetop.collectors.transport.json_fields import amount, field, objects, whole

_OUTPUT_KEYS = ("content", "reasoning_content", "reasoning", "thinking", "tool_calls", "function_call", "refusal")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_ERROR_EVENTS = ("error", "response.failed")
_ANY_ZLIB_HEADER = 47  # gzip or deflate
_NANOSECOND, _MILLISECOND = 1e-9, 1e-3


class Tally(Struct):
    chunks: int = 0  # that held text, reasoning or part of a tool call
    first_s: float | None = None
    last_s: float | None = None
    worst_gap_s: float | None = None
    prompt_tokens: int | None = None  # cached or not
    cached_tokens: int | None = None
    output_tokens: int | None = None
    load_s: float | None = None
    prefill_s: float | None = None
    decode_s: float | None = None
    is_finished: bool = False  # the server said that the reply is complete
    has_error: bool = False
    exceeds_context: bool = False  # the error says so
    says_truncated: bool = False


class ReplyReader:
    def __init__(self, content_type: str, encoding: str) -> None:
        """Raises ValueError for an encoding that it cannot undo."""
        self.tally = Tally()
        self.streams = any(word in content_type.lower() for word in ("event-stream", "ndjson", "jsonl"))
        if encoding.lower() not in ("", "identity", "gzip", "deflate"):
            raise ValueError(encoding)
        self._unzip = zlib.decompressobj(_ANY_ZLIB_HEADER) if encoding.lower() in ("gzip", "deflate") else None
        self._pending = bytearray()

    def feed(self, data: bytes, time_s: float) -> None:
        """Raises ValueError or zlib.error where the reply is beyond reading."""
        data = self._unzip.decompress(data, LARGEST_READ_BYTES + 1) if self._unzip else data
        self._pending += data
        if len(self._pending) > LARGEST_READ_BYTES:
            raise ValueError("too large")
        if self.streams and b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._read_line(line, time_s)

    def close(self, time_s: float) -> None:
        if self.streams:
            self._read_line(self._pending, time_s)
        elif (body := _parsed(self._pending)) is not None:
            _read_account(body, self.tally)

    def _read_line(self, line: bytearray, time_s: float) -> None:
        if line.startswith(b"data:"):
            line = line[5:]
        elif line.startswith(b"error:"):  # llama.cpp's older form
            self.tally.has_error = True
        elif not line.startswith(b"{"):
            return
        if (event := _parsed(line)) is None:
            self.tally.is_finished |= line.strip() == b"[DONE]"
            return
        if _holds_output(event):
            self._note_output(time_s)
        _read_account(event, self.tally)

    def _note_output(self, time_s: float) -> None:
        tally = self.tally
        if tally.last_s is None:
            tally.first_s = time_s
        else:
            tally.worst_gap_s = max(tally.worst_gap_s or 0.0, time_s - tally.last_s)
        tally.chunks, tally.last_s = tally.chunks + 1, time_s


def _parsed(text: bytearray) -> dict[str, Any] | None:
    try:
        value = json.loads(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _has_output(part: Any) -> bool:
    return isinstance(part, dict) and any(map(part.get, _OUTPUT_KEYS))


def _holds_output(event: dict[str, Any]) -> bool:
    """Headers, pings, a role and progress reports are no output."""
    if "choices" in event:  # OpenAI's chat and completions
        return any(choice.get("text") or _has_output(choice.get("delta")) for choice in objects(event, "choices"))
    kind = event.get("type")
    if kind == "content_block_delta":  # Anthropic's messages
        return any(field(event, "delta", key) for key in ("text", "thinking", "partial_json"))
    if kind == "content_block_start":
        return field(event, "content_block", "type") == "tool_use" or bool(field(event, "content_block", "text"))
    if isinstance(kind, str):  # OpenAI's responses
        is_call = kind == "response.output_item.added" and field(event, "item", "type") == "function_call"
        return is_call or (kind.endswith(".delta") and bool(event.get("delta")))
    # Ollama's chat and generate, and llama.cpp's own completion.
    return _has_output(event.get("message")) or bool(event.get("response")) or _has_output(event)


def _read_account(event: dict[str, Any], tally: Tally) -> None:
    """What the server says of the request: its counts, its timings, and how it ended."""
    kind = event.get("type")
    if event.get("error") or kind in _ERROR_EVENTS or event.get("object") == "error":
        tally.has_error, tally.exceeds_context = True, "context" in json.dumps(event).lower()
    if kind in _LAST_EVENTS or event.get("done") is True or event.get("stop") is True:
        tally.is_finished = True
    tally.is_finished |= any(choice.get("finish_reason") for choice in objects(event, "choices"))
    tally.says_truncated |= event.get("truncated") is True
    inner = event.get("response") or event.get("message") if kind else None
    for part in (event, inner) if isinstance(inner, dict) else (event,):
        if isinstance(usage := part.get("usage"), dict):
            _read_usage(usage, tally, is_anthropic=kind in ("message", "message_start", "message_delta"))
        if isinstance(timings := part.get("timings"), dict):
            _read_llama_timings(timings, tally)
    if "eval_count" in event or "prompt_eval_count" in event:
        _read_ollama_timings(event, tally)


def _first(*values: int | None) -> int | None:
    return next((value for value in values if value is not None), None)


def _seconds(part: Any, key: str, unit_s: float) -> float | None:
    value = amount(part, key)
    return None if value is None else value * unit_s


def _read_usage(usage: dict[str, Any], tally: Tally, is_anthropic: bool) -> None:
    prompt = _first(whole(usage, "prompt_tokens"), whole(usage, "input_tokens"))
    tally.cached_tokens = _first(
        whole(usage, "prompt_tokens_details", "cached_tokens"),
        whole(usage, "input_tokens_details", "cached_tokens"),
        whole(usage, "cache_read_input_tokens"),
        tally.cached_tokens,
    )
    if is_anthropic and prompt is not None:  # its count leaves out what was read from the cache, or written to it
        prompt += (tally.cached_tokens or 0) + (whole(usage, "cache_creation_input_tokens") or 0)
    tally.prompt_tokens = prompt or tally.prompt_tokens
    tally.output_tokens = whole(usage, "completion_tokens") or whole(usage, "output_tokens") or tally.output_tokens


def _read_llama_timings(timings: dict[str, Any], tally: Tally) -> None:
    computed, cached = whole(timings, "prompt_n"), whole(timings, "cache_n")
    if computed is not None and cached is not None:
        tally.prompt_tokens, tally.cached_tokens = computed + cached, cached
    elif computed is not None and tally.prompt_tokens and tally.prompt_tokens >= computed:
        tally.cached_tokens = tally.prompt_tokens - computed  # older builds have no `cache_n`
    tally.output_tokens = _first(whole(timings, "predicted_n"), tally.output_tokens)
    tally.prefill_s = _seconds(timings, "prompt_ms", _MILLISECOND)
    tally.decode_s = _seconds(timings, "predicted_ms", _MILLISECOND)


def _read_ollama_timings(event: dict[str, Any], tally: Tally) -> None:
    tally.prompt_tokens, tally.output_tokens = whole(event, "prompt_eval_count"), whole(event, "eval_count")
    if amount(event, "total_duration") != 1:  # KoboldCpp imitates these routes, with 1 for every duration
        tally.load_s = _seconds(event, "load_duration", _NANOSECOND)
        tally.prefill_s = _seconds(event, "prompt_eval_duration", _NANOSECOND)
        tally.decode_s = _seconds(event, "eval_duration", _NANOSECOND)
