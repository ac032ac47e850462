"""Sets the quick probe against each engine's own timings and against llama-bench, for docs/evidence/probe.md.

python -m bench.probe_accuracy [--vllm URL] [--runs N]

It starts llama.cpp and Ollama itself, one at a time, from the folder that `make test-live` fills. vLLM is measured
only if you start one and name it; nobody else may use it meanwhile.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.docs import replace_section
from bench.engines import ENGINES, LLAMA_FLAGS, MODEL, start_llama_server, start_ollama
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.targets import make_target
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.formats.sections import speed
from phasetop.monitor.live.server_poller import ServerFeed
from phasetop.monitor.pipeline import TargetAnalysis
from phasetop.monitor.probe.results.result import ProbeProgress, ProbeResult
from phasetop.monitor.probe.results.speeds import prefill_speed
from phasetop.monitor.probe.runner import Probe
from phasetop.monitor.probe.text.sections import engine_name
from phasetop.monitor.snapshot.server import Snapshot

PROMPT_TOKENS, BUDGET_S = 512, 180  # time enough for a slow CPU
VLLM_SUM = r"^vllm:request_{}_time_seconds_sum\S* (\S+)$"
PART = """\
Made by `python -m bench.probe_accuracy --vllm URL`: {runs} quick probes of each engine, serving SmolLM2-135M on one
thread of a shared {machine}. No GPU was measured.

Each cold request is set against the server's own timing of that same request: `timings` for llama.cpp, the
durations in the reply for Ollama, and the prefill and decode times in `/metrics` for vLLM. On llama.cpp and Ollama
the probe takes a request's fixed cost from the server's timing of three tiny prompts, so those prefill rows are not
wholly independent of the server. Speeds are medians, in tokens a second.

| Engine | Phase | Requests | Prompt tokens | Probe | Server | Median error | Worst error |
|---|---|--:|--:|--:|--:|--:|--:|
{agreement}

`llama-bench` took turns with the probe, on the same file with the same flags. It leaves out HTTP, tokenising and
sampling. Other work on the machine moves both, as the ranges show. Median and range, in tokens a second:

| Work | Probe, through llama-server | llama-bench | Difference |
|---|--:|--:|--:|
{llama_bench}"""


@dataclass(frozen=True)
class Request:
    """One cold request's speeds: the probe's, and the server's own."""

    prompt_tokens: int
    output_tokens: int
    prefill: tuple[float, float]
    decode: tuple[float, float]


def look_once(url: str) -> tuple[Endpoint, Snapshot]:
    target = make_target(parse_address(url), url, Settings())
    analysis = TargetAnalysis(target.setup)
    ServerFeed(target, analysis.add, in_background=False).poll()
    return target.endpoint, analysis.tick(target.endpoint.clock())


def probe_once(url: str, timed_by_metrics: bool) -> tuple[ProbeResult, list[Request]]:
    endpoint, snapshot = look_once(url)
    sums: dict[int, list[float]] = {}  # by the number of finished requests

    def scrape(progress: ProbeProgress) -> None:
        if timed_by_metrics:
            time.sleep(0.1)  # a request is counted just after its last chunk is sent
            text = endpoint.get("/metrics").text
            found = (re.findall(VLLM_SUM.format(phase), text, re.MULTILINE) for phase in ("prefill", "decode"))
            sums[len(progress.partial.samples)] = [sum(map(float, values)) for values in found]

    result = Probe(
        endpoint, lambda: snapshot, "quick", BUDGET_S, may_load=True, prompt_tokens=PROMPT_TOKENS, on_progress=scrape
    ).run()
    if result.failed:
        sys.exit(result.message)
    requests = []
    for index, sample in enumerate(result.samples):
        prefill, decode = prefill_speed(sample, result.floor), sample.decode_tokens_per_s
        if sample.tag.role != "cold" or prefill is None or decode is None:
            continue
        prefill_s, decode_s = sample.timings.prefill_s, sample.timings.decode_s
        if timed_by_metrics:
            prefill_s, decode_s = (after - before for before, after in zip(sums[index], sums[index + 1], strict=True))
        assert prefill_s and decode_s
        servers = (sample.new_tokens / prefill_s, (sample.output_tokens - 1) / decode_s)
        requests.append(
            Request(sample.prompt_tokens, sample.output_tokens, (prefill, servers[0]), (decode, servers[1]))
        )
    return result, requests


def measure(url: str, runs: int, timed_by_metrics: bool = False) -> tuple[str, list[Request]]:
    requests: list[Request] = []
    for _ in range(runs):
        result, found = probe_once(url, timed_by_metrics)
        requests += found
    print(f"{engine_name(result)}: {len(requests)} requests", file=sys.stderr)
    return engine_name(result) or url, requests


def agreement_rows(engine: str, requests: Sequence[Request]) -> Iterator[str]:
    sizes = sorted(each.prompt_tokens for each in requests)
    for phase, pairs in (
        ("prefill", [each.prefill for each in requests]),
        ("decode", [each.decode for each in requests]),
    ):
        misses = [own / servers - 1 for own, servers in pairs]
        own, servers = (speed(median(column)) for column in zip(*pairs, strict=True))
        cells = (engine, phase, len(pairs), f"{sizes[0]:,}–{sizes[-1]:,}", own, servers)
        yield f"| {' | '.join(map(str, cells))} | {median(misses):+.1%} | {max(misses, key=abs):+.1%} |"


def llama_bench(*flags: object) -> list[float]:
    command = (ENGINES / "llama/bin/llama-bench", "-m", MODEL, *LLAMA_FLAGS, *flags)
    ran = subprocess.run([*map(str, command), "-r", "3", "-o", "json"], capture_output=True, check=True)
    speeds: list[float] = json.loads(ran.stdout)[0]["samples_ts"]
    return speeds


def measure_beside_llama_bench(url: str, runs: int) -> tuple[tuple[str, list[Request]], list[str]]:
    """The two take turns, so that a change in the machine's speed falls on both."""
    requests: list[Request] = []
    prefill: list[float] = []
    decode: list[float] = []
    for _ in range(runs):
        engine, found = measure(url, 1)
        requests += found
        decode += llama_bench("-p", 0, "-n", found[0].output_tokens, "-d", PROMPT_TOKENS)
        prefill += llama_bench("-p", PROMPT_TOKENS, "-n", 0)
    rows = []
    for label, own, theirs in (
        (f"prefill of {PROMPT_TOKENS} tokens", [each.prefill[0] for each in requests], prefill),
        (f"decode, {PROMPT_TOKENS} tokens deep", [each.decode[0] for each in requests], decode),
    ):
        cells = (f"{speed(median(each))} ({speed(min(each))}–{speed(max(each))})" for each in (own, theirs))
        rows.append(f"| {label} | {' | '.join(cells)} | {median(own) / median(theirs) - 1:+.1%} |")
    return (engine, requests), rows


def page_part(measured: Sequence[tuple[str, list[Request]]], bench_rows: Sequence[str], runs: int) -> str:
    cpu = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return PART.format(
        runs=runs,
        machine=f"{os.cpu_count()}-core machine ({cpu[1] if cpu else 'CPU unknown'})",
        agreement="\n".join(row for engine, requests in measured for row in agreement_rows(engine, requests)),
        llama_bench="\n".join(bench_rows),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vllm", metavar="URL")
    parser.add_argument("--runs", type=int, choices=range(1, 21), default=3, metavar="N")
    args = parser.parse_args()
    measured = [measure(args.vllm, args.runs, timed_by_metrics=True)] if args.vllm else []
    with tempfile.TemporaryDirectory() as home:
        with start_ollama(Path(home)) as server:
            measured.append(measure(server.url, args.runs))
        with start_llama_server(Path(home)) as server:
            llama_cpp, bench_rows = measure_beside_llama_bench(server.url, args.runs)
    part = page_part([*measured, llama_cpp], bench_rows, args.runs)
    print(part)
    replace_section("evidence/probe.md", "probe", [part])


if __name__ == "__main__":
    main()
