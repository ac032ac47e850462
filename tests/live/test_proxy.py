"""The official clients through the proxy, and each cause of a defeated cache, on real servers."""

import contextlib
import json
import queue
import threading

import anthropic
import httpx
import ollama as ollama_client
import openai
import pytest

from bench.engines import free_port
from tests.cli.processes import PATIENCE_S, started
from tests.collectors.proxy.traffic import chat, prose

pytestmark = pytest.mark.live
HELLO = [{"role": "user", "content": "Count from one to twenty."}]
RULES, TURNS = prose(330, "rules"), [prose(70, turn) for turn in range(12)]
TOOLS = [
    {
        "type": "function",
        "function": {"name": f"tool{n}", "description": prose(70, n), "parameters": {"type": "object"}},
    }
    for n in range(20, 24)
]


class Watching:
    """`phasetop watch --proxy`, and what it prints."""

    def __init__(self, process, url):
        self.url, self._lines = url, queue.SimpleQueue()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)], daemon=True).start()
        self.line = json.loads(self._lines.get(timeout=PATIENCE_S))

    def record(self):
        """Of the request that has just ended."""
        for _ in range(PATIENCE_S * 4):
            self.line = json.loads(self._lines.get(timeout=PATIENCE_S))
            if self.line["finished"]:
                [request] = self.line["finished"]
                return request
        raise AssertionError("No request ended.")

    def ask(self, body, path="/v1/chat/completions"):
        reply = httpx.post(self.url + path, json=body | {"max_tokens": 2}, timeout=PATIENCE_S, trust_env=False)
        assert reply.status_code == 200, reply.text
        return self.record()

    def finding(self, name):
        return next((each for each in self.line["findings"] if each["id"] == name), None)


@contextlib.contextmanager
def proxied(server):
    port = free_port()
    with started("watch", server.url, "--json", "--interval", 0.25, "--proxy", port) as process:
        yield Watching(process, f"http://127.0.0.1:{port}")


def openai_calls(url, model):
    """Each makes one request, and gives the prompt and output tokens that the server told the client."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    short = {"model": model, "max_tokens": 12, "temperature": 0}

    def streamed_chat():
        *_, last = client.chat.completions.create(
            messages=HELLO, stream=True, stream_options={"include_usage": True}, **short
        )
        return last.usage.prompt_tokens, last.usage.completion_tokens

    def whole_chat():
        usage = client.chat.completions.create(messages=HELLO, **short).usage
        return usage.prompt_tokens, usage.completion_tokens

    def completion():
        usage = client.completions.create(prompt="One, two,", **short).usage
        return usage.prompt_tokens, usage.completion_tokens

    def streamed_response():
        *_, last = client.responses.create(model=model, input="Say hello.", max_output_tokens=16, stream=True)
        return last.response.usage.input_tokens, last.response.usage.output_tokens

    return [streamed_chat, whole_chat, completion, streamed_response]


def anthropic_calls(url, model):
    client, asked = anthropic.Anthropic(base_url=url, api_key="none"), {"model": model, "max_tokens": 12}

    def counts(usage):
        return usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens

    def streamed():
        with client.messages.stream(messages=HELLO, **asked) as stream:
            return counts(stream.get_final_message().usage)

    return [streamed, lambda: counts(client.messages.create(messages=HELLO, **asked).usage)]


def ollama_calls(url, model):
    client, options = ollama_client.Client(url), {"num_predict": 12}

    def counts(reply):
        return reply.prompt_eval_count, reply.eval_count

    return [
        lambda: counts(list(client.chat(model, HELLO, stream=True, options=options))[-1]),
        lambda: counts(client.generate(model, "One, two,", options=options)),
    ]


@pytest.mark.parametrize("engine", ["llama_server", "ollama"])
def test_the_official_clients_work_through_it_and_its_counts_are_the_servers(request, engine):
    is_ollama = engine == "ollama"
    server = request.getfixturevalue(engine) if is_ollama else request.getfixturevalue(engine)()
    with proxied(server) as proxy:
        for calls in (openai_calls, anthropic_calls, *[ollama_calls] * is_ollama):
            for call in calls(proxy.url, "smol"):
                told, record = call(), proxy.record()
                assert (record["prompt_tokens"], record["output_tokens"]) == told, (calls.__name__, call.__name__)
                assert (record["outcome"], record["estimated"], record["source"]) == ("ok", [], "proxy")
                assert record["truncated_from_tokens"] is None
        assert (proxy.line["total"]["cache_hit_rate"] is None) == is_ollama


def turns_of(cause, is_fixed):
    """Three turns of an agent that has the fault, or that has taken the advice."""
    for turn in range(3):
        history, clock = TURNS[: 1 + 2 * turn], f"It is 10:00:{turn:02}."
        if cause == "text_changed":
            yield chat(RULES, *history[:-1], history[-1] + clock) if is_fixed else chat(f"{clock} {RULES}", *history)
        elif cause == "tools_reordered":
            yield chat("Be brief.", *history, tools=TOOLS if is_fixed else TOOLS[turn:] + TOOLS[:turn])
        elif cause == "history_rewritten":
            yield chat("Be brief.", *TURNS[0 if is_fixed else 2 * turn : 7 + 2 * turn])
        else:
            yield chat(RULES, *history)
            yield chat(prose(330, "other"), *TURNS[6 : 7 + 2 * turn])


# The test model's own template leaves tools out.
WITH_TOOLS = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


@pytest.mark.parametrize("is_fixed", [False, True], ids=["made", "fixed"])
@pytest.mark.parametrize("cause", ["text_changed", "tools_reordered", "history_rewritten", "evicted"])
def test_each_cause_is_named_and_cleared_by_its_fix(llama_server, cause, is_fixed):
    slots = 2 if cause == "evicted" and is_fixed else 1
    server = llama_server("-np", str(slots), "--cache-ram", "0", "--jinja", "--chat-template", WITH_TOOLS)
    with proxied(server) as proxy:
        misses = [proxy.ask(body)["cache_miss"] for body in turns_of(cause, is_fixed)]
        finding = proxy.finding("cache_defeated")
    if is_fixed:
        assert (any(misses), finding) == (False, None)
    else:
        assert misses[2 if cause == "evicted" else 1]["cause"] == finding["cause"] == cause
        assert finding["severity"] == "warning"
        assert ("-np 2" in finding["fix"]) == (cause == "evicted")


def test_a_prompt_that_ollama_cuts_is_named_and_the_advised_context_cures_it(ollama):
    def ask(context):
        options = {"num_ctx": context, "num_predict": 2}
        return proxy.ask({"model": "smol", "prompt": prose(1300, context), "options": options}, "/api/generate")

    with proxied(ollama) as proxy:
        assert ask(512)["truncated_from_tokens"] == pytest.approx(1400, rel=0.2)
        assert "OLLAMA_CONTEXT_LENGTH=2048" in proxy.finding("prompt_truncated")["fix"]
        assert ask(2048)["truncated_from_tokens"] is None
