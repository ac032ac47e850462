"""The diagnosis on captures of real servers, and on the demo's simulation."""

import functools
import re
from itertools import pairwise
from statistics import fmean

import pytest
from msgspec.structs import replace

from bench import captures
from bench.diagnosis_accuracy import findings_of, late_visits, warnings_of
from bench.diagnosis_labels import CAPTURES, HEALTHY_LOADS, HIDDEN_FAULTS, SCENARIO_FAULTS
from bench.simulated import Simulated
from phasetop.demo.scenarios import SCENARIOS

play = functools.cache(captures.play)


@pytest.mark.parametrize("name", [name for name in CAPTURES if name not in HIDDEN_FAULTS])
def test_a_capture_gets_its_fault_and_no_other_warning(name):
    assert warnings_of(play(name)) == ([CAPTURES[name]] if CAPTURES[name] else [])


@pytest.mark.parametrize("name", HIDDEN_FAULTS)
def test_a_fault_that_the_server_does_not_show_gets_no_wrong_name(name):
    assert set(warnings_of(play(name))) <= {CAPTURES[name]}


@pytest.mark.parametrize(
    "name", ["vllm/preemption", "vllm/mixed", "vllm/conversation", "llamacpp/new-mixed", "llamacpp/parallel4"]
)
def test_a_doctor_that_joins_late_names_nothing_but_the_fault(name):
    assert {each for visit in late_visits(name) for each in visit} == {CAPTURES[name]} - {None}


@pytest.mark.parametrize("interval_s", [0.5, 2.0])
@pytest.mark.parametrize("name", ["vllm/queueing", "vllm/preemption", "llamacpp/new-mixed", "vllm/shared_prefix"])
def test_the_interval_does_not_change_the_verdict(name, interval_s):
    assert warnings_of(captures.play(name, interval_s, 0.4)) == warnings_of(play(name))


@pytest.mark.parametrize("name", ["llamacpp/long-prefill-stall", "llamacpp/new-mixed"])
def test_the_time_lost_to_a_stall_is_what_the_client_lost(name):
    times = [request["token_t"] for request in captures.load(name).truth["requests"]]
    lost_s = max(sum(b - a for a, b in pairwise(each) if b - a > 0.5) for each in times)
    assert findings_of(play(name))[0].weight == pytest.approx(lost_s, rel=0.15)


@pytest.mark.parametrize("name", ["vllm/queueing", "vllm/saturated_decode", "llamacpp/queue-parallel1"])
def test_the_wait_in_a_queue_is_near_the_clients(name):
    waits = [each["first_token_t"] - each["start_t"] for each in captures.load(name).truth["requests"]]
    said_s = float(re.search(r"waits? ([\d.]+) s", findings_of(play(name))[0].summary)[1])
    assert 0.6 * fmean(waits) <= said_s <= max(waits)


@pytest.mark.parametrize(("name", "fault"), SCENARIO_FAULTS.items())
def test_each_demo_fault_leads_the_top_line_without_a_break(name, fault):
    snapshots = Simulated(SCENARIOS[name]).watch(35)
    assert warnings_of(snapshots) == [fault]
    for first in (snapshot.findings[0] for snapshot in snapshots[15:]):
        assert first.id == fault
        assert len(f"{first.summary} → {first.short_fix}") <= 76


@pytest.mark.parametrize(
    ("name", "flag", "setting"),
    [
        ("queueing", "--max-num-seqs", "slots"),
        ("kv-exhaustion", "--max-num-seqs", "slots"),
        ("prefill-stall", "--long-prefill-token-threshold", "long_prefill_tokens"),
    ],
)
def test_the_advised_value_clears_the_demos_fault(name, flag, setting):
    scenario = SCENARIOS[name]
    fault = findings_of(Simulated(scenario).watch(15))[0]
    value = int(re.search(rf"{flag} (\d+)", fault.fix)[1])
    mended = replace(scenario, engine=replace(scenario.engine, **{setting: value}))
    assert fault.id not in warnings_of(Simulated(mended).watch(30))


@pytest.mark.parametrize("name", HEALTHY_LOADS)
def test_a_healthy_load_gets_no_warning(name):
    assert warnings_of(Simulated(HEALTHY_LOADS[name]).watch(45)) == []
