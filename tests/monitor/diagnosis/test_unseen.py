"""Unseen is not fine: a fault that is found with every input is never ruled out with one input fewer."""

import re

import pytest
from msgspec.structs import fields, replace

from phasetop.collectors.readings.engine import Counters, EngineReading, Latencies
from phasetop.collectors.readings.hardware import DeviceProcess, HardwareReading, PcieLink
from phasetop.collectors.readings.process import Launch
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.pipeline import ModelReading
from tests.monitor.diagnosis.rig import GIB, GPU, PID, RESTING_GPU, SLOW_STEP_S, Rig, gpu, host

SLOW, ON_CPU = {"step_s": SLOW_STEP_S}, {"gpus": (), "step_s": 0.5}
EMPTY = gpu(busy_share=0.0, power_watts=20, memory_used_bytes=170 << 20, processes=())
RIVAL = gpu(processes=(*GPU.processes, DeviceProcess(9, 3 * GIB, "trainer")))
PART = gpu(processes=(DeviceProcess(PID, 11 * GIB, "server"),), memory_used_bytes=11 * GIB, busy_share=0.3)
NARROW = [gpu(key=f"gpu{index}", index=index, link=PcieLink(3, 4)) for index in range(2)]
THRASHING = host(server=3, process={"major_faults_per_s": 900}, memory_stall_share=0.5, swap_in_bytes_per_s=2e8)


def steady(launch=None, **work):
    return launch or {}, lambda rig: rig.run(7, **work)


def growing_prompts(rig):
    for turn in range(6):
        rig.run(1, prefill_s=0.9, prompts=[(5000 + 300 * turn, 0)])


def long_prompt(rig):
    rig.run(3, running=3)
    for index in range(4):
        rig.run(1, running=4, step_s=None, prefill_s=1, kv=0.1 + index / 50)
    rig.run(1, running=4, prefill_s=0.2, prompts=[(30_000, 0)], gap_s=3 * 4.2)


def documents(rig):
    for tokens in (9000, 14000, 6000, 12000):
        rig.run(1, step_s=None, prefill_s=1, kv=0.2).run(1, prefill_s=0.6, prompts=[(tokens, 0)])


FAULTS = [
    ("hung", ({}, lambda rig: rig.run(15, step_s=None, gpus=[RESTING_GPU]))),
    ("hung", ({}, lambda rig: rig.run(15, running=0, waiting=6, gpus=[RESTING_GPU]))),
    ("gpu_unused", steady(step_s=0.25, gpus=[EMPTY], cpu=host(server=7.8))),
    ("gpu_shared", steady(**SLOW, gpus=[RIVAL])),
    ("cpu_offload", steady({"gpu_layers": 26}, **SLOW)),
    ("cpu_offload", steady(**SLOW, gpus=[PART], cpu=host(server=7))),
    ("vram_spill", steady(step_s=0.2, gpus=[gpu(spilled_bytes=5 * GIB, memory_busy_share=0.02)])),
    ("vram_spill", steady(step_s=0.2, gpus=[gpu(memory_used_bytes=int(23.8 * GIB), memory_busy_share=0.02)])),
    ("paging", steady(cpu=THRASHING, **ON_CPU)),
    ("throttled", steady(**SLOW, gpus=[gpu(slowdown_reasons=frozenset({"thermal"}), clock_hz=1200e6)])),
    ("clocks_stuck", steady(**SLOW, gpus=[gpu(clock_hz=500e6, power_watts=90)])),
    ("thread_count", steady({"threads": 32}, cpu=host(server=7.9, waiting=22), **ON_CPU)),
    ("cpu_contention", steady({"threads": 8}, cpu=host(server=5, others=3, waiting=3), **ON_CPU)),
    ("slow_gpu_link", steady({"tensor_parallel": 2}, **SLOW, gpus=NARROW)),
    ("eager_mode", steady({"eager": True}, **SLOW, gpus=[gpu(busy_share=0.4)])),
    ("speculation_not_paying", steady(step_s=0.05, per_step=1.05, drafted=4)),
    ("slow_kernels", steady({"backend": "vulkan"}, **SLOW)),
    ("uneven_replicas", steady({"slots": 8}, running=8, waiting=6, second_replica={"running": 0})),
    ("kv_exhausted", steady(running=16, waiting=5, kv=0.96)),
    ("kv_exhausted", steady(running=16, kv=0.97, preemptions=1)),
    ("cache_defeated", ({}, growing_prompts)),
    ("queueing", steady({"slots": 4}, running=4, waiting=6)),
    ("prefill_stalls_decode", ({}, long_prompt)),
    ("prefill_bound", ({}, documents)),
    ("held_in_queue", steady(running=3, waiting=5, replica={"wait_reason": "lora"})),
    ("failed_requests", steady(ended=2, failed=1)),
    ("abandoned_requests", steady(ended=2, abandoned=1)),
    ("long_context", steady(context=60_000, step_s=0.03)),
    ("slower_than_before", ({}, lambda rig: rig.run(18).run(12, step_s=0.05))),
]
# These rest on what is always seen, or have tests of their own with a probe or the proxy.
NOT_HERE = {"reloading", "hidden_thinking", "prompt_truncated", "at_ceiling"}


def optional_fields(record):
    """Those that this record has a value for, and that a source may leave out."""
    return [each.name for each in fields(record) if each.default is None and getattr(record, each.name) is not None]


def of_engine(change):
    return lambda event: change(event) if isinstance(event, EngineReading) else event


def of_replicas(change):
    return of_engine(lambda event: replace(event, replicas=tuple(map(change, event.replicas))))


def of_hardware(change):
    return lambda event: change(event) if isinstance(event, HardwareReading) else event


def removals(engine, hardware):
    """A way to hide each input that these readings have, by its name."""

    def without(record, name):
        return replace(record, **{name: None})

    ways = {
        "the model": lambda event: ModelReading() if isinstance(event, ModelReading) else event,
        "the flags": of_engine(lambda event: replace(event, info=replace(event.info, launch=Launch()))),
        "the process": of_engine(lambda event: replace(event, process=None, info=replace(event.info, launch=Launch()))),
        "all counters": of_replicas(lambda each: replace(each, counters=Counters(), latencies=Latencies())),
        "the host": of_hardware(lambda event: replace(event, host=None)),
        "the server's load": of_hardware(lambda event: replace(event, host=replace(event.host, servers=()))),
    }
    replica = engine.replicas[0]
    for name in optional_fields(replica):
        ways[name] = of_replicas(lambda each, name=name: without(each, name))
    for part in ("counters", "latencies"):
        for name in optional_fields(getattr(replica, part)):
            ways[name] = of_replicas(lambda each, p=part, n=name: replace(each, **{p: without(getattr(each, p), n)}))
    for name in optional_fields(hardware.devices[0]) if hardware.devices else ():
        ways[f"GPU {name}"] = of_hardware(
            lambda event, n=name: replace(event, devices=tuple(without(each, n) for each in event.devices))
        )
    for name in optional_fields(hardware.host):
        ways[f"host {name}"] = of_hardware(lambda event, n=name: replace(event, host=without(event.host, n)))
    for name in optional_fields(hardware.host.servers[0]):
        ways[f"server {name}"] = of_hardware(
            lambda event, n=name: replace(event, host=replace(event.host, servers=(without(event.host.servers[0], n),)))
        )
    return ways


def test_every_rule_has_a_fault_here():
    assert {name for name, _ in FAULTS} | NOT_HERE == {rule.id for rule in RULES}


@pytest.mark.parametrize(("rule_id", "fault"), FAULTS, ids=[name for name, _ in FAULTS])
def test_a_fault_is_not_ruled_out_whichever_input_is_missing(rule_id, fault):
    launch, play = fault
    label, last = next(rule.label for rule in RULES if rule.id == rule_id), {}
    play(whole := Rig(hide=lambda event: last.update({type(event): event}) or event, **launch))
    assert rule_id in [each.id for each in whole.diagnosis.findings]

    wrongly_cleared = []
    for name, hide in removals(last[EngineReading], last[HardwareReading]).items():
        play(rig := Rig(hide=hide, **launch))
        diagnosis = rig.diagnosis
        says_so = re.search(r"\d+ checks? not made", diagnosis.verdict) or diagnosis.findings
        if label in diagnosis.ruled_out or (diagnosis.healthy and not says_so):
            wrongly_cleared.append(name)
    assert wrongly_cleared == []
