import json
import random

import pytest

from phasetop.collectors.completions.errors import name_error
from phasetop.collectors.completions.reader import StreamReader

DONE = b"data: [DONE]\n\n"
WORDS = ("sea", " été", " 海", "\u2028", " 🐑", "\n", ' "data:"', "\r")


def event(delta=None, finish=None, **more):
    chunk = {"choices": [{"delta": delta or {}, "finish_reason": finish}], **more}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def read(*timed, private=()):
    reader = StreamReader(0.0, private)
    for time_s, data in timed:
        reader.feed(time_s, data)
    return reader.finish(99.0)


def times(reading):
    return [arrival.time_s for arrival in reading.arrivals]


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning": "hm"},
        {"reasoning_content": "hm"},
        {"reasoning_details": [{"text": "hm"}]},
        {"content": "<think>hm"},
    ],
)
def test_the_first_token_is_the_first_thought_and_not_the_role(thought):
    reading = read(
        (0.01, event({"role": "assistant", "content": ""})),
        (0.1, b": ping\n\n" + event(prompt_progress={"processed": 5})),
        (0.2, event(thought)),
        (9.0, event({"content": "</think>Yes"})),
        (9.1, event(finish="stop") + DONE),
    )
    assert (times(reading), reading.first_answer_s, reading.failure) == ([0.2, 9.0], 9.0, None)


def test_a_tool_call_is_an_answer():
    reading = read((0.3, event({"tool_calls": [{"function": {"name": "f"}}]}, "tool_calls")))
    assert (times(reading), reading.first_answer_s) == ([0.3], 0.3)


def test_only_reasoning_and_then_usage_without_choices():
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 2}}
    last = f"data:{json.dumps({'choices': [], 'usage': usage})}\r\n\r\n".encode()
    reading = read((1, event({"reasoning": "a"})), (2, event({"reasoning": "b"}, "length")), (3, last + DONE))
    assert (times(reading), reading.first_answer_s) == ([1, 2], None)
    assert (reading.prompt_tokens, reading.output_tokens, reading.hidden_reasoning) == (9, 2, False)


def test_reasoning_that_is_counted_but_never_sent_is_noticed():
    usage = {"completion_tokens": 90, "completion_tokens_details": {"reasoning_tokens": 89}}
    assert read((5, event({"content": "a"}, "stop", usage=usage))).hidden_reasoning


def test_a_running_count_makes_a_token_of_an_empty_chunk_but_a_final_total_does_not():
    running = [(count, event({"content": ""}, usage={"completion_tokens": count})) for count in range(3)]
    assert times(read(*running, (7, DONE))) == [1, 2]
    assert times(read((1, event({"content": "a"})), (7, event(finish="stop", usage={"completion_tokens": 2})))) == [1]


def test_llama_cpp_timings_give_counts_where_there_is_no_usage():
    timings = {"cache_n": 24, "prompt_n": 76, "prompt_ms": 500, "predicted_n": 2, "predicted_ms": 20, "draft_n": 3}
    reading = read((1, event({"content": "a"})), (2, event({"content": "b"}, "length", timings=timings)))
    assert (reading.prompt_tokens, reading.cached_tokens, reading.output_tokens) == (100, 24, 2)
    assert (reading.timings.prefill_s, reading.timings.decode_s, reading.timings.drafted_tokens) == (0.5, 0.02, 3)


def test_ollama_lines():
    durations = {"total": 5e9, "load": 1e8, "prompt_eval": 2e9, "eval": 9e8}
    last = {"done": True, "done_reason": "length", "prompt_eval_count": 416, "eval_count": 2}
    last |= {f"{name}_duration": value for name, value in durations.items()}
    lines = ({"thinking": "a", "response": ""}, {"response": "b"}, last)
    reading = read(*((index + 1, json.dumps(line).encode() + b"\n") for index, line in enumerate(lines)))
    assert (times(reading), reading.first_answer_s, reading.ended_by) == ([1, 2], 2, "length")
    assert (reading.prompt_tokens, reading.cached_tokens) == (416, None)
    assert reading.timings.queue_s == pytest.approx(2.0)


def test_a_reply_that_was_not_streamed_is_one_arrival():
    body = {"choices": [{"message": {"content": "a b"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 2}}
    for indent in (None, 2):
        reading = read((1, json.dumps(body, indent=indent).encode()))
        assert (len(reading.arrivals), reading.output_tokens, reading.failure) == (1, 2, None)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b'data: {"error": {"message": "out of memory"}}\n\n' + DONE, "stream_error"),
        (b'data: {"error": "out of memory"}\n\n', "stream_error"),
        (b'data: {"object": "error", "message": "out of memory"}\n\n', "stream_error"),
        (b"event: error\ndata: out of memory\n\n" + DONE, "stream_error"),
        (b'error: {"message": "out of memory"}\n\n', "stream_error"),
        (b'{"error": "out of memory"}', "stream_error"),
        (b"Internal Server Error\n" + DONE, "stream_error"),
        (event(finish="abort") + DONE, "stream_error"),
        (b'data: {"error": {"message": "Context size has been exceeded."}}\n\n', "context_limit"),
        (b'data: {"error": {"code": 429}}\n\n', "rate_limited"),
        (b"", "broken_stream"),
        (b'data: {"choices": [{"del', "broken_stream"),
    ],
)
def test_a_stream_that_goes_wrong_is_named(ending, kind):
    assert read((1, event({"content": "a"})), (2, ending)).failure.kind == kind


def test_an_event_may_take_several_lines():
    reading = read((1, b'data: {"choices": [\ndata: {"text": "a"}]}\n\n' + DONE))
    assert (reading.text, reading.failure) == ("a", None)


def test_a_reply_with_no_token_is_a_failure():
    assert read((1, event({"role": "assistant"}) + event(finish="stop") + DONE)).failure.kind == "empty_reply"
    assert read((1, b"<html>\n<p>Sign in</p>\n</html>")).failure.kind == "broken_stream"


@pytest.mark.parametrize(
    ("error", "limit"),
    [
        ({"message": "the request exceeds the available context size", "n_ctx": 2048}, 2048),
        ({"message": "This model's maximum context length is 4096 tokens. However, you requested 5000"}, 4096),
        ({"message": "The input (9000 tokens) is longer than the model's context length (8192 tokens)."}, 8192),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 1024. Given: 2000", 1024),
        ("the input length exceeds the context length", None),
    ],
)
def test_each_engines_context_error_is_known(error, limit):
    failure = name_error(400, {"error": error})
    assert (failure.kind, failure.context_limit) == ("context_limit", limit)


def test_an_error_shows_no_control_code_prompt_reply_or_key():
    def message(said):
        error = f"data: {json.dumps({'error': said})}\n".encode()
        private = ("The ferry left Harrow Quay late.", "sk-1")
        return read(
            (1, event({"content": "It was a dark and stormy night"})), (2, error), private=private
        ).failure.message

    assert message("no \x1b[2Jmemory").endswith("no [2Jmemory.")
    for quoting in ("bad input: 'ferry left Harrow Quay'", "key sk-1 is over quota", "cannot parse: a dark and stormy"):
        assert message(quoting) == "The server sent an error in mid-stream."


def pieces(data, chance):
    cuts = sorted(chance.sample(range(len(data) + 1), min(chance.randrange(40), len(data))))
    return [(1.0, data[start:end]) for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_where_the_bytes_are_split_changes_nothing(seed):
    chance = random.Random(seed)
    for _ in range(50):
        words = chance.choices(WORDS, k=chance.randint(1, 12))
        events = [event({"content": word}) + chance.choice((b"", b": ping\n\n", b"id: 7\n")) for word in words]
        data = b"".join(events) + event(finish="length", usage={"completion_tokens": 77}) + DONE
        data = data.replace(b"\n", chance.choice((b"\n", b"\r\n")))
        reading = read(*pieces(data, chance))
        assert (reading.text, len(reading.arrivals)) == ("".join(words), len(words))
        assert (reading.output_tokens, reading.failure) == (77, None)


def anything(chance, depth=0):
    keys = "choices delta content usage completion_tokens timings prompt_ms error done message text total_duration"
    if depth < 4 and chance.random() < 0.6:
        inner = {key: anything(chance, depth + 1) for key in chance.sample(keys.split(), 4)}
        return inner if chance.random() < 0.7 else [inner]
    return chance.choice((None, True, -1, 0, 3, 1e300, float("nan"), 10**40, "", "x", "\ud800", [], [None], {}))


@pytest.mark.parametrize("seed", range(4))
def test_any_json_and_any_bytes_give_tokens_or_a_named_failure(seed):
    chance = random.Random(seed)
    for _ in range(60):
        lines = [b"data: " + json.dumps(anything(chance)).encode() for _ in range(3)] + [chance.randbytes(30)]
        reading = read(*pieces(b"\n".join(chance.sample(lines, len(lines))), chance))
        assert reading.failure.message.isprintable() if reading.failure else reading.arrivals
        assert reading.output_tokens is None or 0 < reading.output_tokens < 1e9
