"""The least that it takes to talk to the simulated server."""

import json
from dataclasses import dataclass

from msgspec.structs import replace

from phasetop.demo.scenarios import SCENARIOS

CHAT = "/v1/chat/completions"


def idle(**settings):
    """An unused server with exact step times."""
    scenario = SCENARIOS["idle"]
    return replace(scenario, engine=replace(scenario.engine, jitter=0.0, **settings))


def passage(topic, words):
    return topic + " word" * words


def chat_body(prompt, tokens, **more):
    return {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        **more,
    }


@dataclass
class Answer:
    sent_s: float
    times_s: list
    chunks: list

    @property
    def ttft_s(self):
        return self.times_s[0] - self.sent_s

    @property
    def usage(self):
        return self.chunks[-1]["usage"]

    @property
    def cached_tokens(self):
        return self.usage["prompt_tokens_details"]["cached_tokens"]

    @property
    def choices(self):
        return [choice for chunk in self.chunks for choice in chunk["choices"]]

    def text(self, field="content"):
        return "".join(choice["delta"].get(field, "") for choice in self.choices)


def read_answer(stream):
    reads = list(stream.reads)
    *events, last = b"".join(data for _, data in reads).decode().strip().split("\n\n")
    assert last == "data: [DONE]"
    chunks = [json.loads(event.removeprefix("data: ")) for event in events]
    return Answer(stream.sent_s, [time_s for time_s, _ in reads], chunks)


def ask(endpoint, prompt, tokens, **more):
    with endpoint.stream(CHAT, chat_body(prompt, tokens, **more), 60.0) as stream:
        return read_answer(stream)
