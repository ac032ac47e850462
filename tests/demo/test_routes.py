import pytest

from bench.virtual import VirtualEndpoint
from phasetop.collectors.engines.source import EngineSource
from tests.demo.client import CHAT, ask, chat_body, idle, passage, read_answer


@pytest.fixture
def endpoint():
    return VirtualEndpoint(idle())


def test_it_is_taken_for_vllm(endpoint):
    info = EngineSource(endpoint).read().info
    assert (info.engine, info.version, info.model_path) == ("vllm", "0.35.0", "meta-llama/Llama-3.1-8B-Instruct")


def test_a_plain_server_has_no_metrics_no_tokenizer_and_no_extensions():
    endpoint = VirtualEndpoint(idle(), plain=True)
    reading = EngineSource(endpoint).read()
    assert (reading.info.engine, reading.status) == ("openai", "no_metrics")
    assert endpoint.post("/tokenize", {"prompt": "tides"}).status == 404
    answer = ask(endpoint, "What is the capital of France?", 50, ignore_eos=True)
    assert answer.choices[-1]["finish_reason"] == "stop"
    assert "prompt_tokens_details" not in answer.usage


def test_the_tokenizer_counts_as_the_engine_does(endpoint):
    text = "Naïve pilots\tsail 1,250 miles_a_year.\n\n    return x"
    counted = endpoint.post("/tokenize", {"messages": chat_body(text, 1)["messages"]}).json()["count"]
    assert counted == ask(endpoint, text, 1).usage["prompt_tokens"]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is the capital of France?", "The capital of France is Paris."),
        ("Repeat this word and nothing else: marigold", "marigold"),
        ('Echo the word "marigold" back to me.', "marigold"),
        ("Name the capital of France, then say the word marigold.", "The capital of France is Paris. marigold"),
    ],
)
def test_it_answers_sanity_questions(endpoint, question, expected):
    assert ask(endpoint, question, 256).text() == expected


@pytest.mark.parametrize(("extension", "tokens"), [({"ignore_eos": True}, 40), ({"min_tokens": 25}, 25)])
def test_a_reply_can_be_forced_past_its_end(endpoint, extension, tokens):
    assert ask(endpoint, "What is the capital of France?", 40, **extension).usage["completion_tokens"] == tokens


def test_even_a_long_reply_does_not_repeat_itself(endpoint):
    answer = ask(endpoint, "Tell me a story.", 2000, ignore_eos=True)
    words = answer.text().split()
    runs = [tuple(words[start : start + 4]) for start in range(len(words) - 3)]
    assert len(set(runs)) > 0.7 * len(runs)
    assert answer.choices[-1]["finish_reason"] == "length"


def test_reasoning_comes_before_the_answer():
    answer = ask(VirtualEndpoint(idle(reasoning_tokens=30, draft_tokens=3)), "What is the capital of France?", 256)
    assert answer.text() == "The capital of France is Paris."
    assert "reasoning" in answer.choices[1]["delta"]
    assert answer.usage["completion_tokens"] == 37


def test_a_completion_has_the_same_text_streamed_or_whole(endpoint):
    body = {"prompt": "Once upon a time", "max_tokens": 20}
    with endpoint.stream("/v1/completions", {**body, "stream": True}, 5.0) as stream:
        streamed = "".join(choice["text"] for choice in read_answer(stream).choices)
    whole = endpoint.post("/v1/completions", body).json()
    assert (whole["choices"][0]["text"], whole["usage"]["completion_tokens"]) == (streamed, 20)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (chat_body(passage("tides", 32700), 100), 400, "maximum context length is 32768"),
        (chat_body("tides", 0), 400, "max_tokens"),
        (chat_body("tides", 5, model="other"), 404, "does not exist"),
        ({"messages": "tides"}, 400, "messages"),
    ],
)
def test_a_bad_request_is_refused_with_the_reason(endpoint, body, status, words):
    reply = endpoint.post(CHAT, body)
    assert reply.status == status
    assert words in reply.text
