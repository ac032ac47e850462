"""Faults caused on real servers. Other work on the machine may add findings, so only the caused one is asserted."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from bench import advised_flags, diagnosis_faults
from bench.diagnosis_faults import doctor, staged, warnings, watch_until
from bench.engines import LLAMA_SERVER, OLLAMA

pytestmark = pytest.mark.live
TICKS_TO_SHOW_A_FAULT = 7


def found(ticks):
    return {finding["id"] for tick in ticks for finding in tick["findings"]}


def watch_for(url, finding_id):
    ticks = watch_until(url, lambda tick: finding_id in warnings(tick))
    assert finding_id in warnings(ticks[-1])
    return ticks


def watch_at_work(url):
    decoding = []

    def is_enough(tick):
        decoding.append(bool(tick["now"]["decode_tokens_per_s"]))
        return sum(decoding) >= TICKS_TO_SHOW_A_FAULT

    ticks = watch_until(url, is_enough)
    assert sum(decoding) == TICKS_TO_SHOW_A_FAULT
    return ticks


@pytest.mark.parametrize("trial", [diagnosis_faults.THREADS, diagnosis_faults.ONE_SLOT], ids=lambda trial: trial.name)
def test_a_fault_is_named_and_the_advised_flag_clears_it(llama_server, trial):
    with staged(llama_server, trial) as (url, _):
        flags = diagnosis_faults.advised_flags(watch_for(url, trial.expected)[-1], trial.expected)
    assert flags
    with staged(llama_server, trial, flags) as (url, _):
        assert trial.expected not in found(watch_at_work(url))


def test_a_cpu_hog_is_named_and_not_taken_for_too_many_threads(llama_server):
    with staged(llama_server, diagnosis_faults.HOG) as (url, _):
        assert "thread_count" not in found(watch_for(url, "cpu_contention"))


def test_a_long_prompt_beside_a_stream_gets_a_smaller_batch(llama_server):
    with staged(llama_server, diagnosis_faults.STALL) as (url, _):
        tick = watch_for(url, "prefill_stalls_decode")[-1]
    flag, tokens = diagnosis_faults.advised_flags(tick, "prefill_stalls_decode")
    assert flag == "-b"
    assert int(tokens) < 2048  # the default


def test_an_idle_server_gets_a_verdict_on_speed_only_with_a_probe(llama_server):
    url = llama_server().url
    status, report = doctor(url, "--duration", "2")
    assert (status, report["idle"], report["healthy"], report["findings"]) == (0, True, False, [])
    _, report = doctor(url, "--probe", "--duration", "25")
    assert (report["probed"], report["idle"]) == (True, False)
    assert set(warnings(report)) <= {"cpu_contention"}


def test_clients_that_differ_in_context_make_ollama_reload(ollama):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(context):
        body = {"model": "smol", "prompt": "Count to fifty.", "stream": False}
        body["options"] = {"num_ctx": context, "num_predict": 20, "temperature": 0}
        direct.open(ollama.url + "/api/generate", json.dumps(body).encode(), timeout=90).read()

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch_for, ollama.url, "reloading")
        for context in (512, 1024) * 30:
            if not wait([watching], timeout=1.5).not_done:
                break
            ask(context)
        findings = watching.result()[-1]["findings"]
    assert "num_ctx" in next(each["fix"] for each in findings if each["id"] == "reloading")


@pytest.mark.parametrize(("engine", "program"), [("llamacpp", LLAMA_SERVER), ("ollama", OLLAMA)])
def test_every_advised_setting_exists(engine, program):
    assert advised_flags.missing(engine, program) == []
