"""Each format of reply, to its record."""

import gzip
import json
import lzma
import random
from pathlib import Path

import pytest

from tests.collectors.proxy.traffic import JSON, NDJSON, SSE, Traffic, chat, chat_chunk, sse

ASKED = chat("Be brief.", "Hello")
USAGE = {"prompt_tokens": 30, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 20}}
TIMINGS = {"cache_n": 20, "prompt_n": 10, "prompt_ms": 500, "predicted_n": 3, "predicted_ms": 2000}
OLLAMA = {"prompt_eval_count": 30, "eval_count": 3, "load_duration": 4e8, "eval_duration": 2e9}
RESPONSE = {"usage": {"input_tokens": 30, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 20}}}


def lines(*events):
    return [json.dumps(each).encode() + b"\n" for each in events]


def delta(kind, **fields):
    return {"type": kind, "delta": fields}


# In each, something that is no output comes at 1 s, and three outputs at 2, 3 and 4 s.
STREAMS = {
    "chat": sse(
        chat_chunk(role="assistant", content=""),
        chat_chunk(reasoning_content="Hm"),
        chat_chunk(content="Hi"),
        chat_chunk(tool_calls=[{"index": 0}]),
        chat_chunk("stop"),
        {"choices": [], "usage": USAGE},
        "[DONE]",
    ),
    "completions": [
        b": keepalive 1/2\r\n\r\n",
        *sse(*[{"choices": [{"text": "a"}]}] * 3, {"choices": [{"finish_reason": "length"}], "timings": TIMINGS}),
    ],
    "responses": sse(
        {"type": "response.created", "response": {"usage": None}},
        {"type": "response.reasoning_text.delta", "delta": "Hm"},
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.output_item.added", "item": {"type": "function_call"}},
        {"type": "response.completed", "response": RESPONSE},
    ),
    "messages": sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 20}}},
        delta("content_block_delta", thinking="Hm"),
        delta("content_block_delta", text="Hi"),
        delta("content_block_delta", partial_json="{"),
        {"type": "message_delta", "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ),
    "completion": sse(
        {"content": "", "prompt_progress": {}}, *[{"content": "a"}] * 3, {"stop": True, "timings": TIMINGS}
    ),
    "api/chat": lines({"message": {"content": ""}}, *[{"message": {"thinking": "a"}}] * 3, {"done": True, **OLLAMA}),
    "api/generate": lines({"response": ""}, *[{"response": "a"}] * 3, {"done": True, **OLLAMA}),
}


@pytest.mark.parametrize("route", STREAMS)
def test_a_stream_is_timed_from_its_first_output_and_counted_by_the_server(route):
    is_ollamas = route.startswith("api/")
    request = Traffic().exchange(ASKED, STREAMS[route], f"/{route}", (200, NDJSON if is_ollamas else SSE, ""))
    assert (request.outcome, request.ttft_s, request.decode_tokens_per_s, request.worst_gap_s) == ("ok", 2, 1, 1)
    assert (request.prompt_tokens, request.cached_tokens, request.output_tokens) == (30, None if is_ollamas else 20, 3)
    assert (request.estimated, request.model, request.client) == (frozenset(), "m", "10.0.0.7")


@pytest.mark.parametrize("route", STREAMS)
def test_it_does_not_matter_where_the_bytes_are_cut_or_whether_they_are_zipped(route):
    whole, chance = gzip.compress(b"".join(STREAMS[route])), random.Random(route)
    cuts = sorted(chance.sample(range(1, len(whole)), 30))
    pieces = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    request = Traffic().exchange(ASKED, pieces, f"/{route}", (200, SSE, "gzip"))
    assert (request.outcome, request.prompt_tokens, request.output_tokens) == ("ok", 30, 3)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("chat/completions", {"choices": [{"message": {"content": "Hi"}}], "usage": USAGE, "timings": TIMINGS}),
        ("responses", RESPONSE),
        ("messages", {"type": "message", "usage": {"input_tokens": 30, "output_tokens": 3}}),
        ("api/chat", {"message": {"content": "Hi"}, "done": True, **OLLAMA}),
    ],
)
def test_a_reply_that_does_not_stream_has_counts_and_no_ttft(route, body):
    request = Traffic().exchange(ASKED, [json.dumps(body, indent=1).encode()], f"/{route}", (200, JSON, ""))
    assert (request.outcome, request.ttft_s, request.prompt_tokens, request.output_tokens) == ("ok", None, 30, 3)


@pytest.mark.parametrize("server", ["litellm", "mlx-lm", "sglang", "transformers"])
def test_the_streams_of_real_servers_give_their_clients_figures(server):
    with lzma.open(Path(__file__).with_name("streams") / f"{server}.jsonl.xz", "rt") as file:
        first, *reads = map(json.loads, file)
    pieces = [(read["t"], read["bytes"].encode()) for read in reads]  # HTTP's own lines are no events
    request, truth = Traffic().exchange(first["request"], pieces), first["summary"]
    assert (request.outcome, request.ttft_s) == ("ok", pytest.approx(truth["ttft_s"], abs=0.002))
    assert (request.prompt_tokens, request.output_tokens) == tuple(
        truth["usage"][name] for name in ("prompt_tokens", "completion_tokens")
    )
    assert request.truncated_from_tokens is None


def test_without_counts_from_the_server_they_are_estimates():
    request = Traffic().exchange(ASKED, sse(chat_chunk(content="a"), chat_chunk(content="b"), "[DONE]"))
    assert (request.output_tokens, request.cached_tokens) == (2, None)
    assert {"output_tokens", "prompt_tokens", "decode_tokens_per_s"} == request.estimated


def test_a_tool_call_that_the_server_held_back_gives_no_absurd_speed():
    pieces = [(9, *sse(chat_chunk(tool_calls=[{}]))), (9.001, *sse(chat_chunk("stop", tool_calls=[{}])))]
    request = Traffic().exchange(ASKED, [*pieces, *sse({"usage": {"completion_tokens": 200}})])
    assert (request.output_tokens, request.decode_tokens_per_s) == (200, None)


def test_a_constant_zero_for_cached_tokens_is_not_believed():
    usage = {"input_tokens": 30, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 0}}
    reply = sse({"type": "response.completed", "response": {"usage": usage}})
    assert Traffic().exchange({"input": "Hello"}, reply, "/v1/responses").cached_tokens is None


TEXT = sse(chat_chunk(content="a"))
SECRET = {"error": {"message": "the context cannot hold 'my secret prompt'"}}


@pytest.mark.parametrize(
    ("pieces", "head", "how", "outcome", "status"),
    [
        ([json.dumps(SECRET).encode()], (400, JSON, ""), "complete", "error", 400),
        ([*TEXT, *sse(SECRET)], (200, SSE, ""), "complete", "error", 200),
        (TEXT, (200, SSE, ""), "complete", "error", 200),
        (TEXT, (200, SSE, ""), "server_broke_off", "error", 200),
        ([], None, "unreachable", "error", 502),
        (TEXT, (200, SSE, ""), "client_left", "abandoned", 200),
        ([], None, "client_left", "abandoned", None),
        ([*TEXT, *sse("[DONE]")], (200, SSE, ""), "client_left", "ok", 200),
        ([b"\x00rubbish"], (200, SSE, "gzip"), "complete", "ok", 200),
        ([b"\x00rubbish"], (200, SSE, "br"), "complete", "ok", 200),
    ],
)
def test_how_a_request_ends(pieces, head, how, outcome, status):
    request = Traffic().exchange(ASKED, pieces, head=head, how=how)
    assert (request.outcome, request.http_status, bool(request.failure)) == (outcome, status, outcome == "error")
    assert "secret" not in repr(request)


@pytest.mark.parametrize(
    "body", [b"{", b"[" * 100_000, b'{"messages": [1, null, {"role": [], "content": {}}]}', b"\xff"]
)
def test_a_request_that_cannot_be_read_still_has_its_record(body):
    assert Traffic().exchange(body, STREAMS["chat"]).ttft_s == 2


def test_asking_ollama_only_to_load_a_model_is_no_generation():
    assert Traffic().exchange({"model": "m"}, lines({"done": True}), "/api/generate", (200, NDJSON, "")) is None
