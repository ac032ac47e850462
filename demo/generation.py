"""The OpenAI completion routes: a request's body in, and its tokens out as the engine makes them."""

import json
from collections.abc import Mapping
from itertools import chain, islice
from random import Random
from typing import Any

from phasetop.demo.replies import prose, short_answer
from phasetop.demo.request import new_request
from phasetop.demo.response import BadRequest, Response
from phasetop.demo.simulation import Simulation
from phasetop.demo.tokenizer import chat_prompt, pieces, token_ids

_NATURAL_REPLY_TOKENS = (600, 900)


class Generation(Response):
    """A `plain` server ignores vLLM's extensions, and does not tell what it had cached."""

    def __init__(self, simulation: Simulation, body: Mapping[str, Any], chat: bool, plain: bool) -> None:
        self._streams = bool(body.get("stream"))
        super().__init__(200, "text/event-stream; charset=utf-8" if self._streams else "application/json")
        settings = simulation.scenario.engine
        self._model_name = simulation.scenario.model.name
        self._chat, self._plain = chat, plain
        options = body.get("stream_options")
        options = options if isinstance(options, dict) else {}
        self._usage_at_end = bool(options.get("include_usage"))
        self._usage_throughout = self._usage_at_end and not plain and bool(options.get("continuous_usage_stats"))
        self._reasoning_tokens = settings.reasoning_tokens if chat else 0

        prompt = token_ids(pieces(prompt_text(body, chat)))
        most = _most_tokens(body, len(prompt), settings.longest_request_tokens)
        extensions = {} if plain else body
        least = most if extensions.get("ignore_eos") else _count(extensions, "min_tokens") or 0
        question = _messages(body)[-1][1] if chat else body["prompt"]
        self._pieces = _reply(question, Random(hash(tuple(prompt))), self._reasoning_tokens, least, most)
        salt = str(extensions.get("cache_salt") or "")
        self._request = new_request(simulation.now_s, prompt, token_ids(self._pieces), salt)
        self._request.finish_reason = "length" if len(self._pieces) == most else "stop"
        self._id = f"{'chatcmpl' if chat else 'cmpl'}-{hash((simulation.now_s, *prompt)) % (1 << 60):015x}"
        self._sent_outputs = self._sent_tokens = 0
        simulation.submit(self._request)

    @property
    def complete(self) -> bool:
        return self._sent_tokens == len(self._pieces)

    @property
    def ready(self) -> bool:
        return self._sent_outputs < len(self._request.outputs) and (self._streams or self._request.finished)

    def take(self, now_s: float) -> list[tuple[float, bytes]]:
        if not self.ready:
            return []
        outputs = self._request.outputs[self._sent_outputs :]
        self._sent_outputs += len(outputs)
        if self._streams:
            return [(time_s, self._events(tokens)) for time_s, tokens in outputs]
        choice = self._choice("message", len(self._pieces))
        return [(outputs[-1][0], json.dumps(self._envelope([choice], with_usage=True)).encode())]

    def hang_up(self) -> None:
        self._request.aborted = True

    def _events(self, tokens: int) -> bytes:
        chunks = []
        if self._chat and not self._sent_tokens:  # vLLM holds the role back until it has a first token
            greeting = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            chunks.append(self._envelope([greeting], self._usage_throughout))
        chunks.append(self._envelope([self._choice("delta", tokens)], self._usage_throughout))
        if self.complete and self._usage_at_end:
            chunks.append(self._envelope([], with_usage=True))
        events = [json.dumps(chunk, separators=(",", ":")) for chunk in chunks] + ["[DONE]"] * self.complete
        return "".join(f"data: {event}\n\n" for event in events).encode()

    def _choice(self, key: str, tokens: int) -> dict[str, object]:
        start, end = self._sent_tokens, self._sent_tokens + tokens
        self._sent_tokens = end
        thought_ends = min(max(self._reasoning_tokens, start), end)
        texts = {"reasoning": self._pieces[start:thought_ends], "content": self._pieces[thought_ends:end]}
        said = {name: "".join(text) for name, text in texts.items() if text}
        if key == "message":
            said = {"role": "assistant", "content": "", **said}
        text: dict[str, object] = {key: said} if self._chat else {"text": said["content"]}
        return {"index": 0, **text, "finish_reason": self._request.finish_reason if self.complete else None}

    def _envelope(self, choices: list[Any], with_usage: bool) -> dict[str, object]:
        chat_kind = "chat.completion.chunk" if self._streams else "chat.completion"
        kind = chat_kind if self._chat else "text_completion"
        envelope: dict[str, object] = {"id": self._id, "object": kind, "model": self._model_name, "choices": choices}
        return {**envelope, "usage": self._usage()} if with_usage else envelope

    def _usage(self) -> dict[str, object]:
        request = self._request
        usage: dict[str, object] = {
            "prompt_tokens": request.prompt_tokens,
            "completion_tokens": self._sent_tokens,
            "total_tokens": request.prompt_tokens + self._sent_tokens,
        }
        if not self._plain:
            usage["prompt_tokens_details"] = {"cached_tokens": request.cached_tokens}
        return usage


def prompt_text(body: Mapping[str, Any], chat: bool) -> str:
    if chat:
        return chat_prompt(_messages(body))
    if not isinstance(prompt := body.get("prompt"), str):
        raise BadRequest("prompt must be a string.")
    return f"<|begin|>{prompt}"


def _messages(body: Mapping[str, Any]) -> list[tuple[str, str]]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise BadRequest("messages must be a list of at least one message.")
    if not all(isinstance(message, dict) and isinstance(message.get("content"), str) for message in messages):
        raise BadRequest("The content of each message must be a string.")
    return [(str(message.get("role", "user")), message["content"]) for message in messages]


def _count(body: Mapping[str, Any], name: str, least: int = 0) -> int | None:
    value = body.get(name)
    if value is None or (isinstance(value, int) and value >= least):
        return value
    raise BadRequest(f"{name} must be a whole number of at least {least}.")


def _most_tokens(body: Mapping[str, Any], prompt_tokens: int, limit: int) -> int:
    asked = _count(body, "max_completion_tokens", least=1) or _count(body, "max_tokens", least=1)
    if prompt_tokens + (asked or 1) > limit:
        # Clients recognise this error by its first words.
        raise BadRequest(
            f"This model's maximum context length is {limit} tokens. However, the prompt has {prompt_tokens} tokens "
            f"and the reply needs {asked or 1} more. Shorten one of them."
        )
    return asked or limit - prompt_tokens


def _reply(question: str, random: Random, reasoning_tokens: int, least: int, most: int) -> list[str]:
    answer = short_answer(question)
    natural = reasoning_tokens + (len(answer) or random.randint(*_NATURAL_REPLY_TOKENS))
    tokens = chain(islice(prose(random), reasoning_tokens), answer, prose(random))
    return list(islice(tokens, min(max(natural, least), most)))
