"""What goes wrong is counted and named, and never averaged in."""

import json
import math
import random

import pytest
from pytest import approx

from phasetop.collectors.readings.engine import ServerInfo
from phasetop.monitor.formats.render import plain_report
from phasetop.monitor.probe import sender as session
from phasetop.monitor.probe.runner import Probe
from phasetop.monitor.probe.text.as_json import probe_json
from phasetop.monitor.probe.text.sections import sections
from tests.monitor.probe.scripted import DONE, Scripted, ScriptedOllama, delta, event

FIRST_COLD_REQUEST = 6
SEEDS = 12


@pytest.fixture(autouse=True)
def no_real_waiting(monkeypatch):
    monkeypatch.setattr(session, "_BACK_OFF_S", 0.0)


def shown(result):
    return " ".join(plain_report(sections(result)).split())


class Faulty(Scripted):
    """Sends twenty tokens at a false speed and then `ending`, in the requests that `when` picks by number."""

    def reply(self, body, prompt_tokens):
        if not self.when(len(self.requests)):
            yield from super().reply(body, prompt_tokens)
            return
        yield from ((0.001, delta(content=word)) for word in self.words(20))
        yield from self.ending


@pytest.mark.parametrize(
    ("ending", "kind", "name"),
    [
        ([(0, event({"error": {"message": "CUDA out of memory"}}))], "stream_error", "CUDA out of memory"),
        ([], "broken_stream", "broken stream"),
    ],
)
def test_one_failed_request_is_named_and_run_again(ending, kind, name):
    result = Faulty(when=FIRST_COLD_REQUEST.__eq__, ending=ending).probe()
    assert (result.failure_counts, result.failed) == ({kind: 1}, False)
    assert result.quick.decode.tokens_per_s.values == approx([40] * 3)
    assert name in shown(result)


def test_a_server_that_keeps_failing_ends_the_probe():
    server = Faulty(when=lambda number: True, ending=[(0, event({"error": "boom"}))])
    result = server.probe("all")
    assert (result.failed, result.speeds(), len(server.requests)) == (True, None, 3)
    assert result.message == "The server sent an error in mid-stream: boom."


@pytest.mark.parametrize("ending", [[(math.inf, DONE)], [(1.0, b": ping\n\n")] * 500], ids=["silent", "pinging"])
@pytest.mark.parametrize("request_number", [1, FIRST_COLD_REQUEST + 1])
def test_a_hang_is_named_within_the_budget_and_earlier_results_are_kept(ending, request_number):
    server = Faulty(when=request_number.__eq__, ending=ending)
    result = server.probe()
    assert (result.failure_counts, result.failed) == ({"hang": 1}, True)
    assert server.now_s <= 30.5
    assert result.quick is None if request_number == 1 else result.quick.decode.tokens_per_s.values == approx([40])


def test_a_429_is_counted_and_not_argued_with():
    once = Scripted(refuse=lambda *_: (429, "slow down") if len(once.requests) == FIRST_COLD_REQUEST else None)
    result = once.probe()
    assert (result.failure_counts, result.quick.ttft_s.low) == ({"rate_limited": 1}, approx(1.07, rel=0.05))
    always = Scripted(refuse=lambda *_: (429, "slow down"))
    assert "429" in always.probe().message and len(always.requests) == 3


def test_a_refused_key_is_tried_once():
    server = Scripted(refuse=lambda *_: (401, "Incorrect key sk-ab***yz"))
    result = server.probe()
    assert "--api-key" in result.message and "sk-" not in json.dumps(probe_json(result))
    assert len(server.requests) == 1


@pytest.mark.parametrize("test", ["quick", "prompt", "depth", "cache"])
@pytest.mark.parametrize("complaint", ["maximum context length is 1000 tokens", "prompt is too long"])
def test_an_unannounced_context_limit_is_named_and_then_kept_to(test, complaint):
    server = Scripted(refuse=lambda path, body, tokens: (400, complaint) if tokens > 1000 else None)
    result = server.probe(test)
    assert list(result.failure_counts) == ["context_limit"] and len(result.failures) <= 3
    assert not result.failed and max(each.prompt_tokens for each in result.samples) >= 256


@pytest.mark.parametrize("test", ["quick", "prompt", "depth", "cache"])
def test_silent_truncation_is_named_and_left_out(test):
    class Truncating(Scripted):
        def reply(self, body, prompt_tokens):
            return super().reply(body, min(prompt_tokens, 600))

    result = Truncating().probe(test)
    assert (result.failure_counts, result.failed) == ({"truncated": 1}, False)
    assert max(each.prompt_tokens for each in result.samples) < 600
    assert "silently cut" in shown(result)


def test_text_that_packs_into_fewer_tokens_than_expected_is_not_taken_for_truncation():
    class Dense(Scripted):
        def reply(self, body, prompt_tokens):
            return super().reply(body, prompt_tokens // 3 if "def " in str(body) else prompt_tokens)

    result = Dense(tokens_per_chunk=3).probe(budget_s=90)
    assert result.failures == () and len(result.quick.code_decode.tokens_per_s.values) == 3


def test_without_usage_the_speed_is_in_chunks_and_says_so():
    result = Scripted(reports_usage=False, tokens_per_chunk=4).probe()
    assert result.quick.decode.tokens_per_s.median == approx(10, rel=0.02)
    assert "chunks/s" in shown(result) and "decode_tokens_per_s" in probe_json(result)["estimated"]
    assert result.speeds().decode_tokens_per_s is None


@pytest.mark.parametrize("between_chunks_s", [0.0, 0.00005])
def test_a_buffered_stream_gives_no_speeds(between_chunks_s):
    class Buffered(Scripted):
        def reply(self, body, prompt_tokens):
            parts = list(super().reply(body, prompt_tokens))
            yield sum(delay_s for delay_s, _ in parts), b""
            yield from ((between_chunks_s, data) for _, data in parts)

    result = Buffered().probe()
    assert (result.speeds().prefill_tokens_per_s, result.speeds().decode_tokens_per_s) == (None, None)
    assert "all at once" in shown(result) and "sooner" not in shown(result)
    assert "ttft_s" in probe_json(result)["estimated"]


@pytest.mark.parametrize("piece", ["!", "\ufffd", " the", "\0", "GG"])
def test_garbage_is_called_garbled(piece):
    result = Scripted(words=lambda count: [piece] * count).probe()
    assert (result.sanity, result.failed, result.speeds()) == ("garbled", True, None)


def test_a_fast_run_of_garbage_is_left_out_of_the_speed():
    ending = [(0.001, delta(content="!"))] * 400 + [(0, delta("length") + DONE)]
    result = Faulty(when=FIRST_COLD_REQUEST.__eq__, ending=ending).probe()
    assert (result.quick.decode.tokens_per_s.values, result.quick.decode.left_out) == (approx([40, 40]), 1)


def test_a_wrong_answer_in_sound_text_is_only_inconclusive():
    result = Scripted(words=lambda count: [f" w{index * 7919:x}" for index in range(count)]).probe()
    assert (result.sanity, result.failed) == ("inconclusive", False)


@pytest.mark.parametrize(
    ("objection", "status", "complaint"),
    [
        (lambda path, body: "cache_salt" in body, 422, "unknown field"),
        (lambda path, body: "stream_options" in body, 400, "unknown field"),
        (lambda path, body: "chat" in path, 400, "the tokenizer has no chat template"),
        (lambda path, body: "chat" in path, 404, "not found"),
        (lambda path, body: "max_tokens" in body, 400, "use max_completion_tokens"),
    ],
)
def test_a_refused_form_is_replaced_by_a_plainer_one_for_good(objection, status, complaint):
    server = Scripted(info=ServerInfo("vllm", "vLLM", model="m"))
    server.refuse = lambda path, body, tokens: (status, complaint) if objection(path, body) else None
    result = server.probe()
    assert (result.failures, result.speeds().decode_tokens_per_s) == ((), approx(40))
    assert sum(objection(*request) for request in server.requests) <= 2


def test_an_unknown_server_is_sent_no_extension():
    server = Scripted()
    server.probe()
    keys = {key for _, body in server.requests for key in body}
    assert keys == {"model", "messages", "stream", "stream_options", "max_tokens", "temperature"}


def test_ollama_is_asked_with_the_context_that_is_loaded_now_and_nothing_else():
    server = ScriptedOllama(loaded_context=3072)  # the monitor's last look said 4,096
    result = server.probe()
    assert result.speeds().prefill_tokens_per_s == approx(2000)
    for path, body in server.requests:
        assert (path, body["options"]["num_ctx"], body["raw"], body["truncate"]) == ("/api/generate", 3072, True, False)
        assert "keep_alive" not in body and set(body["options"]) == {"num_ctx", "num_predict", "temperature"}


@pytest.mark.parametrize("status", ["sleeping", "ok"], ids=["known", "not yet seen by the monitor"])
def test_no_model_is_loaded_unasked(status):
    server = ScriptedOllama(loaded_context=None, status=status)
    assert "--load" in server.probe().message and not server.requests


def test_a_model_that_is_unloaded_in_mid_probe_is_not_loaded_again():
    server = ScriptedOllama()
    result = server.probe(on_progress=lambda progress: progress.partial.quick and server.load(None))
    assert (result.failure_counts, len(server.requests)) == ({"not_loaded": 1}, FIRST_COLD_REQUEST - 1)


def test_a_load_that_was_asked_for_is_reported_apart():
    server = ScriptedOllama(loaded_context=None, status="sleeping", info=ServerInfo("ollama", "Ollama"))
    result = server.probe(may_load=True)
    assert (result.model, result.load_s, result.failed) == ("smol:latest", approx(50), False)
    assert result.quick.ttft_s.high < 2


@pytest.mark.parametrize("reloads_in", [(), (1,), (FIRST_COLD_REQUEST,)])
def test_a_reload_is_owned_up_to_and_left_out(reloads_in):
    result = ScriptedOllama(reloads_in=reloads_in).probe()
    assert ("loaded the model again" in shown(result)) == bool(reloads_in)
    assert result.quick.ttft_s.high < 2 and result.warm_up_s < 1


def test_a_model_that_has_just_fallen_asleep_is_not_woken():
    server = Scripted(info=ServerInfo("llamacpp", "llama.cpp", model="m"), pages={"/props": {"is_sleeping": True}})
    assert "--load" in server.probe().message and not server.requests


def test_a_router_is_told_not_to_load():
    server = Scripted(info=ServerInfo("llamacpp", "llama.cpp", model="m"), pages={"/props": {"role": "router"}})
    server.probe()
    assert {path for path, _ in server.requests} == {"/v1/chat/completions?autoload=false"}


def test_cancelling_drops_the_open_request_and_keeps_the_finished_ones():
    class Cancelling(Scripted):
        def reply(self, body, prompt_tokens):
            for index, part in enumerate(super().reply(body, prompt_tokens)):
                if (len(self.requests), index) == (FIRST_COLD_REQUEST + 1, 30):
                    self.cancelled_s = self.now_s
                    probe.cancel()
                yield part

    server = Cancelling()
    probe = Probe(server, server.look)
    result = probe.run()
    assert (result.cancelled, result.failed, result.failures) == (True, False, ())
    assert len(result.quick.ttft_s.values) == 1
    assert server.now_s - server.cancelled_s == approx(1 / 40)


class Erratic(Scripted):
    """Each reply has random delays, counts and length, including none at all."""

    def reply(self, body, prompt_tokens):
        pick = self.chance.choice
        scale = pick(self.scales)
        for word in self.words(pick((1, 2, 20, 40, 70))):
            yield scale * pick((0, 1, 1, 5)), delta(content=word)
        counts = (None, 0, 1, 20, prompt_tokens, prompt_tokens, prompt_tokens, 10**8)
        usage = {"prompt_tokens": pick(counts), "completion_tokens": pick(counts)}
        usage["prompt_tokens_details"] = {"cached_tokens": pick(counts)}
        timings = {name: pick(counts) for name in ("prompt_ms", "predicted_ms", "draft_n", "draft_n_accepted")}
        yield 0, delta(pick(("stop", "length"))) + event({"usage": usage, "timings": pick((None, timings))}) + DONE


@pytest.mark.parametrize("test", ["quick", "prompt", "depth", "cache", "concurrency", "interference"])
def test_no_server_makes_the_probe_or_its_reports_raise(test):
    for seed in range(SEEDS):
        chance = random.Random(seed)
        info = ServerInfo("openai", "Erratic", context_limit=chance.choice((None, 1, 90, 700, 4096)))
        scales = chance.choice(((0,), (1e-7,), (0.01,), (0, 0.001, 0.3)))
        result = Erratic(chance=chance, scales=scales, info=info).probe(test)
        json.dumps(probe_json(result), allow_nan=False)
        assert shown(result) and (result.message or not result.failed)
