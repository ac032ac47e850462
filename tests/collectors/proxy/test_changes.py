"""Where a prompt changed, why, and what the diagnosis makes of it."""

import pickle

import pytest
from msgspec.structs import replace

from phasetop.collectors.readings.request import RequestReading
from tests.collectors.proxy.traffic import NDJSON, Traffic, chat, chat_chunk, prose, sse
from tests.monitor.diagnosis.rig import Rig

RULES, MORE_RULES = prose(400, "rules"), prose(300, "more")
TURNS = [prose(150, turn) for turn in range(12)]
TOOLS = [{"type": "function", "function": {"name": f"tool{n}", "description": prose(80, n)}} for n in range(20, 26)]


def with_clock(second, turns):
    return chat(f"{RULES} It is 10:00:{second}. {MORE_RULES}", *TURNS[:turns])


def test_a_growing_chat_is_no_change():
    traffic = Traffic()
    requests = [traffic.ask_llama(chat(RULES, *TURNS[:turns]), cached_share=0.7) for turns in (3, 5, 7, 7, 5)]
    assert [each.prompt_change for each in requests] == [None] * 5
    assert [each.cache_miss for each in requests[:3]] == [None] * 3


def test_a_growing_plain_prompt_and_an_unrelated_one_are_no_change():
    traffic, reply = Traffic(), sse({"content": "a"}, {"stop": True})
    prompts = (RULES, f"{RULES} {TURNS[0]}", MORE_RULES, "Hi", "Hello")
    assert [traffic.exchange({"prompt": each}, reply, "/completion").prompt_change for each in prompts] == [None] * 5


def test_a_clock_is_placed_after_two_requests_with_what_it_cost():
    traffic = Traffic(keeps_text=True)
    traffic.ask_llama(with_clock(9, 3), 0)
    request = traffic.ask_llama(with_clock(10, 5), 0.27)
    change, miss = request.prompt_change, request.cache_miss
    assert (change.since, change.at, miss.cause, miss.estimated) == (1, "messages[0]", "text_changed", False)
    assert 0 <= len(f"{RULES} It is 10:00:") - change.offset < 64
    assert miss.tokens == pytest.approx(len(MORE_RULES + "".join(TURNS[:3])) / 5, rel=0.1)
    assert miss.seconds == pytest.approx(miss.tokens / 100)
    excerpt = traffic.ledger.excerpts[2]
    assert (excerpt.before[-12:], excerpt.was[:2], excerpt.now[:3]) == ("It is 10:00:", "9.", "10.")


def test_no_text_is_kept_unless_it_is_asked_for():
    traffic = Traffic()
    for second in (1, 2):
        traffic.ask_llama(with_clock(second, 3), 0)
    assert not traffic.ledger.excerpts
    assert b"garden" not in pickle.dumps(vars(traffic.ledger)["_knowledge"])


def blocks(text, **more):
    return [{"type": "text", "text": text, **more}]


@pytest.mark.parametrize(
    ("before", "after", "at", "cause"),
    [
        (
            chat("Hi.", *TURNS[:3], tools=TOOLS),
            chat("Hi.", *TURNS[:5], tools=TOOLS[::-1]),
            "tools[0]",
            "tools_reordered",
        ),
        (chat("Hi.", *TURNS[:3], tools=TOOLS), chat("Hi.", *TURNS[:5], tools=TOOLS[1:]), "tools[0]", "text_changed"),
        (chat("Hi.", *TURNS[:7]), chat("Hi.", *TURNS[2:9]), "messages[1]", "history_rewritten"),
        (chat("Hi.", *TURNS[:7]), chat("Hi.", TURNS[0], "(cut)", *TURNS[2:9]), "messages[2]", "history_rewritten"),
        (chat("Hi.", f"1 {RULES}", *TURNS[:2]), chat("Hi.", f"2 {RULES}", *TURNS[:4]), "messages[1]", "text_changed"),
        (
            {"system": blocks(f"1 {RULES}"), "messages": [{"role": "user", "content": TURNS[0]}]},
            {"system": blocks(f"22 {RULES}"), "messages": [{"role": "user", "content": TURNS[0]}]},
            "system",
            "text_changed",
        ),
    ],
)
def test_each_cause_is_told_apart(before, after, at, cause):
    traffic = Traffic()

    def ask(body):
        timings = {"cache_n": 5, "prompt_n": 1500, "prompt_ms": 9000}
        return traffic.exchange(body, sse(chat_chunk("stop", content="a") | {"timings": timings}))

    ask(before)
    request = ask(after)
    assert (request.prompt_change.at, request.cache_miss.cause) == (at, cause)


def test_a_cache_mark_that_moves_from_turn_to_turn_is_no_change():
    traffic, mark = Traffic(), {"cache_control": {"type": "ephemeral"}}
    traffic.ask_llama({"messages": [{"role": "user", "content": blocks(RULES, **mark)}]}, 0)
    later = [{"role": "user", "content": RULES}, {"role": "assistant", "content": blocks("Yes", **mark)}]
    assert traffic.ask_llama({"messages": later}, 0.95).prompt_change is None


def test_a_new_question_after_the_same_start_costs_nothing():
    traffic = Traffic()
    traffic.ask_llama(chat(RULES, TURNS[0]), 0)
    request = traffic.ask_llama(chat(RULES, TURNS[1]), 0.72)
    assert (request.prompt_change.at, request.cache_miss) == ("messages[1]", None)


@pytest.mark.parametrize(("between", "cause"), [([chat(MORE_RULES, TURNS[9])], "evicted"), ([], "not_cached")])
def test_an_unchanged_prompt_that_is_computed_again(between, cause):
    traffic = Traffic()
    *_, request = (traffic.ask_llama(each, 0) for each in (chat(RULES, TURNS[0]), *between, chat(RULES, *TURNS[:3])))
    assert (request.prompt_change, request.cache_miss.cause, request.cache_miss.since) == (None, cause, 1)


def ask_ollama(traffic, body, tokens):
    reply = [b'{"message": {"content": "a"}}\n', b'{"done": true, "eval_count": 1, "prompt_eval_count": %d}\n' % tokens]
    return traffic.exchange(body, reply, "/api/chat", (200, NDJSON, ""))


@pytest.mark.parametrize(("tokens", "is_cut"), [(512, True), (1310, False)])
def test_a_count_far_too_low_for_the_text_is_a_truncation(tokens, is_cut):
    sent = ask_ollama(Traffic(), chat("Hi.", prose(1300, 0)), tokens).truncated_from_tokens
    assert sent == (pytest.approx(1500, rel=0.05) if is_cut else None)


def test_a_chat_that_grows_while_its_count_does_not_is_truncated():
    traffic = Traffic()
    counts = ((9, 1800), (11, 1810))
    assert [bool(ask_ollama(traffic, chat(RULES, *TURNS[:n]), count).truncated_from_tokens) for n, count in counts] == [
        False,
        True,
    ]


def diagnosed(engine, *requests, **launch):
    rig = Rig(engine, **launch)
    for request in requests:
        ended = replace(request, began_s=rig.time_s, first_token_s=rig.time_s, last_token_s=None, ended_s=rig.time_s)
        rig.analysis.add(RequestReading(rig.time_s, "proxy", finished=(ended,)))
        rig.run(1)
    return rig


def test_the_finding_names_the_request_and_the_place_and_goes_once_it_is_fixed():
    traffic = Traffic()
    broken = [traffic.ask_llama(with_clock(second, 3), 0.3 * second) for second in (0, 1)]
    first = diagnosed("llamacpp", *broken).first
    assert (first.id, first.cause, first.severity) == ("cache_defeated", "text_changed", "warning")
    assert first.evidence[0].startswith("Request 2 matched request 1 up to the system message, character 2,")
    fixed = [traffic.ask_llama(with_clock(1, 3), 0.99) for _ in range(12)]
    assert "a defeated cache" in diagnosed("llamacpp", *broken, *fixed).diagnosis.ruled_out


def test_an_eviction_gets_advice_on_slots_and_none_on_the_prompt():
    traffic = Traffic()
    requests = [traffic.ask_llama(each, 0) for each in (chat(RULES, "a"), chat(MORE_RULES, "b"), chat(RULES, "a"))]
    fix = diagnosed("llamacpp", *requests, slots=1).first.fix
    assert ("-np 2" in fix, "--cache-ram" in fix, "clock" in fix) == (True, True, False)


def test_a_truncated_prompt_gets_the_setting_that_cures_it():
    first = diagnosed("ollama", ask_ollama(Traffic(), chat("Hi.", prose(1300, 0)), 512)).first
    assert (first.id, "OLLAMA_CONTEXT_LENGTH=2048" in first.fix) == ("prompt_truncated", True)
