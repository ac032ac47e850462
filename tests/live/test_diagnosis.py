"""Faults caused on real servers. Other work on the machine may add findings, so only the caused one is asserted."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from bench import advised_flags, diagnosis_faults
from bench.diagnosis_faults import doctor, examine, warnings
from tests.live.conftest import ENGINES

pytestmark = pytest.mark.live


def found(report):
    return [finding["id"] for finding in report["findings"]]


@pytest.mark.parametrize("trial", [diagnosis_faults.THREADS, diagnosis_faults.ONE_SLOT], ids=lambda trial: trial.name)
def test_a_fault_is_named_and_the_advised_flag_clears_it(llama_server, trial):
    report = examine(llama_server, trial)
    assert trial.expected in warnings(report)
    flags = diagnosis_faults.advised_flags(report, trial.expected)
    assert flags
    assert trial.expected not in found(examine(llama_server, trial, flags))


def test_a_cpu_hog_is_named_and_not_taken_for_too_many_threads(llama_server):
    report = examine(llama_server, diagnosis_faults.HOG)
    assert "cpu_contention" in warnings(report)
    assert "thread_count" not in found(report)


def test_a_long_prompt_beside_a_stream_is_named(llama_server):
    trial = diagnosis_faults.STALL
    # On a busy machine the prompt takes longer, and this build says nothing until it is over.
    patient = diagnosis_faults.Trial(trial.name, trial.expected, ("-b", "512"), trial.clients, seconds=25)
    assert "prefill_stalls_decode" in warnings(examine(llama_server, patient))


def test_an_idle_server_gets_a_verdict_on_speed_only_with_a_probe(llama_server):
    url = llama_server().url
    status, report = doctor(url, "--duration", "2")
    assert (status, report["idle"], report["healthy"], report["findings"]) == (0, True, False, [])
    _, report = doctor(url, "--probe", "--duration", "20")
    assert report["probed"]
    assert not report["idle"]
    assert set(warnings(report)) <= {"cpu_contention"}


def test_clients_that_differ_in_context_make_ollama_reload(ollama):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(context):
        body = {"model": "smol", "prompt": "Count to fifty.", "stream": False}
        body["options"] = {"num_ctx": context, "num_predict": 60, "temperature": 0}
        direct.open(ollama.url + "/api/generate", json.dumps(body).encode(), timeout=60).read()

    ask(512)
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(doctor, ollama.url, "--duration", "20")
        for context in (512, 1024) * 20:
            if not wait([watching], timeout=1.5).not_done:
                break
            ask(context)
        _, report = watching.result()
    assert "reloading" in warnings(report)
    assert "num_ctx" in next(each["fix"] for each in report["findings"] if each["id"] == "reloading")


@pytest.mark.parametrize(("engine", "program"), [("llamacpp", "llama-server"), ("ollama", "ollama")])
def test_every_advised_setting_exists(engine, program):
    assert advised_flags.missing(engine, ENGINES / program) == []
