"""Runs on virtual time, announced to listeners as a session announces them."""

import gzip
import json

from msgspec.structs import replace

from bench.virtual import VirtualEndpoint
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.simulated import simulated_target
from phasetop.collectors.readings.engine import (
    Counters,
    EngineReading,
    Histogram,
    Latencies,
    Replica,
    ServerInfo,
)
from phasetop.collectors.readings.hardware import DeviceReading, HardwareReading
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.hardware.history import Placement
from phasetop.monitor.live.server_poller import ServerFeed
from phasetop.monitor.pipeline import SourceStarted, TargetAnalysis, TargetSetup
from phasetop.monitor.recording.recorder import Recorder
from phasetop.monitor.recording.rerun import moments
from phasetop.monitor.recording.series import Series
from phasetop.monitor.report.summary import RunReport

EPOCH_S = 1_800_000_000.0
TTFT_EDGES = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
ITL_EDGES = (0.01, 0.025, 0.05, 0.075, 0.1)


class Run:
    def __init__(self, *listeners, epoch_s=EPOCH_S):
        self.epoch_s = epoch_s
        self.listeners = list(listeners)
        self.analyses = []
        self.time_s = 0.0
        self.seen = []

    def wall_clock(self):
        return self.epoch_s + self.time_s

    def record(self, path, **options):
        self.listeners.append(Recorder(path, wall_clock=self.wall_clock, **options))
        return self.listeners[-1]

    def add(self, setup):
        for listener in self.listeners:
            listener.target_added(len(self.analyses), setup)
        self.analyses.append(TargetAnalysis(setup))

    def post(self, index, event):
        for listener in self.listeners:
            listener.event(index, event)
        for analysis in self.analyses if index is None else [self.analyses[index]]:
            analysis.add(event)

    def tick(self, time_s):
        self.time_s = time_s
        self.seen.append(tuple(analysis.tick(time_s) for analysis in self.analyses))
        for listener in self.listeners:
            listener.tick(time_s, self.seen[-1])
        return self.seen[-1]

    def simulate(self, scenario, ticks):
        endpoint = VirtualEndpoint(SCENARIOS[scenario])
        target = simulated_target(endpoint, endpoint.launch, Settings())
        self.add(target.setup)
        self.post(None, SourceStarted(endpoint.clock(), endpoint.gpu.name))
        feed = ServerFeed(target, lambda event: self.post(0, event), in_background=False)
        for _ in range(ticks):
            endpoint.sleep(1.0)
            feed.poll()
            self.post(None, endpoint.gpu.read(endpoint.clock()))
            self.tick(endpoint.clock())


def observed(histogram, value, count):
    cumulative = zip(histogram.edges, histogram.cumulative, strict=True)
    return replace(
        histogram,
        sum=histogram.sum + value * count,
        count=histogram.count + count,
        cumulative=tuple(below + count * (value <= edge) for edge, below in cumulative),
    )


class Scripted:
    """A server and a GPU that do just what a test says, so that the right figures can be worked out on paper."""

    def __init__(self, run=None, name="box", model="tiny", window_s=10.0):
        self.run = run or Run()
        self.index = len(self.run.analyses)
        self.info = ServerInfo("vllm", "vLLM", "0.35", model)
        self.run.add(TargetSetup(f"http://{name}:8000", name, window_s, 1.0, Placement(local=True, gpus=(0,))))
        self.restart()

    def restart(self):
        self.counters = Counters(0.0, 0.0, 0.0, prefill_busy_s=0.0, decode_busy_s=0.0, preemptions=0.0)
        self.counters = replace(self.counters, ended_requests=0.0, failed_requests=0.0)
        self.ttft = Histogram(0.0, 0.0, TTFT_EDGES, (0.0,) * len(TTFT_EDGES))
        self.itl = Histogram(0.0, 0.0, ITL_EDGES, (0.0,) * len(ITL_EDGES))

    def second(
        self,
        running=4,
        waiting=0,
        tokens=200,
        ttft_s=0.2,
        requests=2,
        kv=0.3,
        watts=300.0,
        hot=False,
        failed=0,
        itl_s=None,
    ):
        """One second of work, which is read but not yet ticked. `failed` come on top of `requests`."""
        time_s, before, busy = self.run.time_s + 1, self.counters, bool(tokens)
        self.counters = replace(
            before,
            generated_tokens=before.generated_tokens + tokens,
            prompt_tokens_computed=before.prompt_tokens_computed + 300 * requests,
            prompt_tokens_cached=before.prompt_tokens_cached + 100 * requests,
            prefill_busy_s=before.prefill_busy_s + 0.25 * busy,
            decode_busy_s=before.decode_busy_s + 0.75 * busy,
            ended_requests=before.ended_requests + requests + failed,
            failed_requests=before.failed_requests + failed,
        )
        self.ttft = observed(self.ttft, ttft_s, requests)
        self.itl = observed(self.itl, itl_s or (running / tokens if tokens else 0.0), tokens)
        latencies = Latencies(self.ttft, self.itl)
        replica = Replica("0", float(running), float(waiting), kv, counters=self.counters, latencies=latencies)
        self.run.post(self.index, EngineReading(time_s, "ok", None, self.info, (replica,)))
        reasons = frozenset({"hardware_thermal"} if hot else ())
        gpu = DeviceReading("gpu0", 0, "Card", 0.9, power_watts=watts, temperature_c=70.0, slowdown_reasons=reasons)
        self.run.post(self.index, HardwareReading("driver", time_s, (gpu,)))

    def work(self, seconds, **load):
        for _ in range(seconds):
            self.second(**load)
            snapshots = self.run.tick(self.run.time_s + 1)
        return snapshots[self.index]

    def rest(self, seconds):
        return self.work(seconds, running=0, tokens=0, requests=0, kv=0.0, watts=50.0)

    def go_down(self, seconds):
        for _ in range(seconds):
            self.run.post(self.index, EngineReading(self.run.time_s + 1, "down", "It refused.", self.info))
            self.run.tick(self.run.time_s + 1)


def record_script(path, script, **server):
    run = Run()
    recorder = run.record(path)
    script(Scripted(run, **server))
    recorder.close()
    return run


def replayed(path):
    return [moment.snapshots for moment in moments(Series(path))]


def lines_of(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def write_lines(path, lines):
    path.write_bytes(gzip.compress("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()))
    return path


def sweep(server, users=(1, 2, 4, 8, 16, 32)):
    """Six seconds at each level, on a server with eight slots of 50 tokens a second."""
    for count in users:
        running = min(count, 8)
        waiting = count - running
        server.work(6, running=running, waiting=waiting, tokens=50 * running, ttft_s=0.2 * (1 + waiting))


def report_of(run, terms=None, limits=None):
    report = RunReport(terms, limits)
    for snapshots in run.seen:
        report.add(snapshots, EPOCH_S + snapshots[0].time_s)
    report.finish("")
    return report.targets[0]
