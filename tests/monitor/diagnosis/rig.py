"""A made-up server whose readings go through the real analysis. By default: Llama 3.1 8B, healthy on an RTX 4090."""

import functools
from collections import Counter

from msgspec.structs import replace

from phasetop.collectors.models.locate import find_shape
from phasetop.collectors.readings.engine import Counters, EngineReading, Histogram, Latencies, Replica, ServerInfo
from phasetop.collectors.readings.hardware import (
    DeviceProcess,
    DeviceReading,
    HardwareReading,
    HostReading,
    ProcessLoad,
)
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch, ServerProcess
from phasetop.monitor.pipeline import ModelReading, TargetAnalysis, TargetSetup

GIB = 1 << 30
PID = 4321
HEALTHY_STEP_S, SLOW_STEP_S = 0.02, 0.08  # 75% and 19% of the ceiling
GPU = DeviceReading(
    "gpu0",
    0,
    "NVIDIA GeForce RTX 4090",
    busy_share=0.97,
    memory_used_bytes=20 * GIB,
    memory_total_bytes=24 * GIB,
    clock_hz=2700e6,
    max_clock_hz=3105e6,
    power_watts=380,
    power_limit_watts=450,
    default_power_limit_watts=450,
    temperature_c=65,
    temperature_margin_c=19,
    ceiling_bytes_per_s=1008e9,
    peak_flops_per_s=165e12,
    slowdown_reasons=frozenset(),
    hardware_class="NVIDIA GDDR",
    memory_busy_share=0.8,
    processes=(DeviceProcess(PID, 20 * GIB, "server"),),
)
RESTING_GPU = replace(GPU, power_watts=60, busy_share=0.0)


@functools.cache
def llama_8b():
    return find_shape(ModelHints(given="Llama-3.1-8B", quantisation="bf16", quantisation_is_users=True))


def gpu(**changes):
    return replace(GPU, **changes)


def host(server=1.0, others=0.0, waiting=0.0, process=None, **changes):
    load = ProcessLoad(PID, server, waiting, 0, 4 * GIB, 8)
    reading = HostReading(
        "A CPU",
        8,
        (server + others) / 8,
        16 * GIB,
        64 * GIB,
        physical_cores=8,
        ceiling_bytes_per_s=60e9,
        swap_in_bytes_per_s=0,
        reread_bytes_per_s=0,
        servers=(replace(load, **process or {}),),
    )
    return replace(reading, **changes)


class Engine:
    """The counters of one replica."""

    def __init__(self, name=""):
        self.name, self.sums = name, Counter()

    def second(
        self,
        running=1,
        waiting=0,
        kv=0.05,
        step_s=HEALTHY_STEP_S,
        prefill_s=0.0,
        prompts=(),
        preemptions=0,
        context=500,
        per_step=1.0,
        drafted=0,
        gap_s=0.0,
        ended=0,
        failed=0,
        abandoned=0,
        eager=None,
        replica=None,
    ):
        """`prompts` are (computed, cached). With no `step_s` nothing decodes. `gap_s` is a long gap that ends now."""
        steps = (1 - prefill_s) / step_s if running and step_s else 0
        sums = self.sums
        sums.update(
            steps=steps,
            sequence_steps=steps * running,
            tokens=steps * running * per_step,
            decode_s=steps * (step_s or 0),
            gaps_s=steps * running * (step_s or 0) + gap_s,
            prefill_s=prefill_s,
            computed=sum(computed for computed, _ in prompts),
            cached=sum(cached for _, cached in prompts),
            prompts=len(prompts),
            ttft_s=len(prompts) * (0.1 + prefill_s + waiting),
            preemptions=preemptions,
            ended=ended,
            failed=failed,
            abandoned=abandoned,
            drafted=steps * running * drafted,
            accepted=steps * running * (per_step - 1),
        )
        counters = Counters(
            generated_tokens=sums["tokens"] + 1,
            prompt_tokens_computed=sums["computed"] + 1,
            prompt_tokens_cached=sums["cached"],
            steps=sums["steps"],
            sequence_steps=sums["sequence_steps"],
            prefill_busy_s=sums["prefill_s"],
            decode_busy_s=sums["decode_s"],
            decode_steps=sums["steps"],
            preemptions=sums["preemptions"] + 7,  # some from before phasetop attached
            draft_tokens=sums["drafted"],
            accepted_tokens=sums["accepted"],
            ended_requests=sums["ended"],
            failed_requests=sums["failed"],
            abandoned_requests=sums["abandoned"],
            eager_decode_steps=None if eager is None else sums["steps"] * eager,
            graph_decode_steps=None if eager is None else sums["steps"] * (1 - eager),
        )
        latencies = Latencies(Histogram(sums["ttft_s"], sums["prompts"]), Histogram(sums["gaps_s"], sums["tokens"]))
        state = Replica(self.name, running, waiting, kv, 60_000, running * context, None, None, counters, latencies)
        return replace(state, **replica or {})


class Rig:
    def __init__(self, engine="vllm", local=True, info=None, hide=lambda event: event, **launch):
        """`hide` may take something out of each event."""
        self.hide = hide
        self.analysis = TargetAnalysis(TargetSetup("http://gpu-box:8000", "gpu-box:8000"))
        self.analysis.add(hide(ModelReading(llama_8b())))
        self.info = replace(
            ServerInfo(engine, engine, model="org/llama", launch=Launch(read=local, **launch)), **info or {}
        )
        self.process = ServerProcess((PID,), None, self.info.launch) if local else None
        self.engines = [Engine(str(index)) for index in range(2)]
        self.time_s = 1000.0
        self.snapshots, self.unread = [], ()

    def run(self, seconds=12, gpus=(GPU,), cpu=None, second_replica=None, **work):
        for _ in range(seconds):
            replicas = [self.engines[0].second(**work)]
            replicas += [self.engines[1].second(**second_replica)] if second_replica is not None else []
            self.tick(replicas=tuple(replicas), gpus=gpus, cpu=cpu)
        return self

    def tick(self, status="ok", gpus=(GPU,), cpu=None, **reading):
        self.time_s += 1
        self.analysis.add(
            self.hide(EngineReading(self.time_s, status, None, self.info, process=self.process, **reading))
        )
        self.analysis.add(
            self.hide(HardwareReading("hardware", self.time_s, tuple(gpus), cpu or host(), unread=self.unread))
        )
        self.snapshots.append(self.analysis.tick(self.time_s))
        return self

    @property
    def diagnosis(self):
        return self.snapshots[-1].diagnosis

    @property
    def found(self):
        """Every finding so far, at its last severity."""
        return {finding.id: finding.severity for snapshot in self.snapshots for finding in snapshot.findings}

    @property
    def warnings(self):
        return {each.id for snapshot in self.snapshots for each in snapshot.findings if each.severity != "info"}

    @property
    def first(self):
        return self.diagnosis.findings[0]
