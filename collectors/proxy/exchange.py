"""One request through the proxy, from the relay's events to its record."""

import json
from typing import Any

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.proxy.changes import Match, PromptMemory, Seen
from phasetop.collectors.proxy.costs import TOKENS_PER_WORD, MissJudge, truncated_from
from phasetop.collectors.proxy.events import Ending
from phasetop.collectors.proxy.prompts import read_prompt
from phasetop.collectors.proxy.replies import ReplyReader, Tally
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.request import Outcome, Request

_FAILURES: dict[Ending, str] = {
    "unreachable": "The server could not be reached.",
    "server_broke_off": "The server broke the connection off.",
}
_TOO_LONG = "The prompt does not fit the context."
_HELD_BACK = 8  # tokens for each chunk: beyond any speculation, so the server buffered them, as for a tool call
_LONGEST_MODEL_NAME = 80


class Knowledge:
    """What earlier requests have shown."""

    def __init__(self, keeps_text: bool) -> None:
        self.keeps_text = keeps_text
        self.prompts, self.misses = PromptMemory(), MissJudge()
        self.counts_cached = False  # some servers put a constant 0 into the replies of /v1/responses


class Exchange:
    def __init__(self, request: Request, path: str, knowledge: Knowledge, was_alone: bool) -> None:
        self._request, self._path, self._knowledge, self._was_alone = request, path, knowledge, was_alone
        self._body = bytearray()
        self._seen: Seen | None = None
        self.match: Match | None = None
        self._reader: ReplyReader | None = None
        self.only_loads = False  # Ollama is asked to load or unload a model by a request with no prompt

    def request_data(self, data: bytes, _: float) -> None:
        self._body += data

    def request_end(self, sizes: tuple[int, bool], _: float) -> None:
        (size, is_whole), text, self._body = sizes, self._body, bytearray()
        self._request = replace(self._request, request_bytes=size)
        body: Any = json.loads(text) if is_whole else None
        if not isinstance(body, dict):
            return
        model = plain_text(body["model"], _LONGEST_MODEL_NAME) if isinstance(body.get("model"), str) else None
        is_ollamas = "/api/" in self._path
        self._request = replace(self._request, model=model, streams=bool(body.get("stream", is_ollamas)))
        if prompt := read_prompt(body, self._knowledge.keeps_text):
            self._seen = Seen(self._request.id, model, prompt)
            self.match = self._knowledge.prompts.add(self._seen)
            self._request = replace(self._request, prompt_change=self.match.change if self.match else None)
        self.only_loads = is_ollamas and prompt is None

    def reply(self, head: tuple[int, str, str], _: float) -> None:
        self._request = replace(self._request, http_status=head[0])
        self._reader = ReplyReader(head[1], head[2])
        self._request = replace(self._request, streams=self._reader.streams)

    def reply_data(self, data: bytes, time_s: float) -> None:
        reader, self._reader = self._reader, None  # so that it is not asked again if it raises
        if reader:
            reader.feed(data, time_s)
            self._reader = reader
            if self._seen:
                self._seen.read_s = reader.tally.first_s

    def so_far(self) -> Request:
        tally = self._reader.tally if self._reader else Tally()
        return replace(
            self._request,
            first_token_s=tally.first_s,
            last_token_s=tally.last_s,
            output_tokens=tally.chunks or None,
            worst_gap_s=tally.worst_gap_s,
            estimated=frozenset({"output_tokens", "decode_tokens_per_s"} if tally.chunks else ()),
        )

    def unread(self, how: Ending, time_s: float) -> Request:
        """Its record with only what HTTP itself says."""
        outcome, failure = _outcome(how, self._request.http_status, None, streams=False)
        status = self._request.http_status or (502 if how in _FAILURES else None)
        return replace(self._request, ended_s=time_s, outcome=outcome, failure=failure, http_status=status)

    def end(self, how: Ending, has_whole_reply: bool, time_s: float) -> Request:
        if self._reader is None or not has_whole_reply:
            return self.unread(how, time_s)
        self._reader.close(time_s)
        tally = self._reader.tally
        outcome, failure = _outcome(how, self._request.http_status, tally, self._reader.streams)
        request = self._with_counts(replace(self.so_far(), ended_s=time_s, outcome=outcome, failure=failure), tally)
        if self._seen is None:
            return request
        if outcome == "error" and not tally.chunks:
            self._knowledge.prompts.forget(self._seen)
            return request
        self._seen.read_s = tally.first_s or time_s
        return self._with_costs(request, self._seen, tally)

    def _with_counts(self, request: Request, tally: Tally) -> Request:
        knowledge = self._knowledge
        knowledge.counts_cached |= bool(tally.cached_tokens)
        believes_cached = knowledge.counts_cached or not self._path.rstrip("/").endswith("responses")
        request = replace(
            request,
            prompt_tokens=tally.prompt_tokens,
            cached_tokens=tally.cached_tokens if believes_cached else None,
            server_load_s=tally.load_s,
            server_prefill_s=tally.prefill_s,
            server_decode_s=tally.decode_s,
        )
        # The count at the start of an Anthropic stream is 1, or a guess.
        if tally.output_tokens is None or tally.output_tokens < tally.chunks / 2 or request.outcome == "abandoned":
            return request
        request = replace(request, output_tokens=tally.output_tokens, estimated=frozenset())
        was_held_back = tally.chunks and tally.output_tokens > _HELD_BACK * tally.chunks
        return replace(request, last_token_s=tally.first_s) if was_held_back else request

    def _with_costs(self, request: Request, seen: Seen, tally: Tally) -> Request:
        if request.prompt_tokens is None:
            guess = round(TOKENS_PER_WORD * seen.prompt.words)
            request = replace(request, prompt_tokens=guess, estimated=request.estimated | {"prompt_tokens"})
        else:
            seen.prompt_tokens = request.prompt_tokens
            sent = truncated_from(seen.prompt, request.prompt_tokens, self.match, tally.says_truncated)
            request = replace(request, truncated_from_tokens=sent)
        return replace(
            request, cache_miss=self._knowledge.misses.miss(request, seen.prompt, self.match, self._was_alone)
        )


def _outcome(how: Ending, status: int | None, tally: Tally | None, streams: bool) -> tuple[Outcome, str | None]:
    """With the failure in words of our own: a server's may quote the prompt."""
    too_long = tally is not None and tally.exceeds_context
    if status is not None and status >= 400:
        return "error", f"HTTP {status}." + (f" {_TOO_LONG}" if too_long else "")
    if tally is not None and tally.has_error:
        return "error", _TOO_LONG if too_long else "The server sent an error in its reply."
    if tally is not None and tally.is_finished:  # a client may hang up as soon as it has the last event
        return "ok", None
    if how == "client_left":
        return "abandoned", None
    if how in _FAILURES:
        return "error", _FAILURES[how]
    return ("error", "The stream ended before its last event.") if streams else ("ok", None)
