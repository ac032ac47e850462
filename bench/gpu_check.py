"""Check phasetop's NVIDIA readings against a real GPU: `python bench/gpu_check.py [--gpu N] [--out FILE]`.

Needs PyTorch with CUDA, and an otherwise idle GPU. It reads a buffer of known size in a loop, multiplies matrices to
reach the power cap, compares phasetop's ceiling and GPM reading with what was really read, and saves every raw answer
of the driver. It changes no setting. Exit status: 0 all agrees, 1 something disagrees, 2 it could not run.
"""

import argparse
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import pynvml
from msgspec import to_builtins

from phasetop.collectors.hardware.nvidia import NvidiaSource
from phasetop.collectors.hardware.nvml_calls import Calls, GpuGone
from phasetop.collectors.hardware.table import row_for_name
from phasetop.collectors.readings.hardware import DeviceReading

SAMPLES = 8
TIMER_FIELDS = (74, 76, 251, 252, 253, 269, 270, 271)
POWER_TIMER = 74
RAW_CALLS: tuple[tuple[Any, ...], ...] = (
    ("MemoryBusWidth",),
    ("MaxClockInfo", 2),
    ("ClockInfo", 1),
    ("ClockInfo", 2),
    ("UtilizationRates",),
    ("MemoryInfo", pynvml.nvmlMemory_v2),
    ("PowerUsage",),
    ("EnforcedPowerLimit",),
    ("TemperatureV", 0),
    ("MarginTemperature",),
    ("TemperatureThreshold", 3),
    ("CurrentClocksEventReasons",),
    ("CurrentClocksThrottleReasons",),
    ("ViolationStatus", 0),
    ("ViolationStatus", 1),
    ("CurrPcieLinkGeneration",),
    ("CurrPcieLinkWidth",),
    ("ComputeRunningProcesses",),
)

Step = Callable[[], int]  # does a little work on the GPU, waits for it, and returns the bytes that it read


class CannotRun(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    time_s: float
    reading: DeviceReading
    read_ms: float
    raw: dict[str, object]
    call_us: dict[str, float]
    timers: dict[int, float]


@dataclass(frozen=True)
class Phase:
    samples: list[Sample]
    bytes_per_s: float


@dataclass(frozen=True)
class Check:
    name: str
    agrees: bool | None  # None where this machine cannot tell, or there is nothing to agree with
    text: str


def torch_steps(uuid: str) -> dict[str, Step]:
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid  # CUDA numbers the cards in an order of its own
    try:
        import torch  # type: ignore[import-not-found, unused-ignore]
    except ImportError as error:
        raise CannotRun("This needs PyTorch: pip install torch") from error
    if not torch.cuda.is_available():
        raise CannotRun("PyTorch cannot use this GPU. Install a build with CUDA.")
    size = min(4 << 30, torch.cuda.mem_get_info()[0] // 2)
    if size < 1 << 30:
        raise CannotRun("This needs 2 GiB free on the GPU, to be well beyond its cache. Stop what is using it.")
    buffer = torch.rand(size // 4, dtype=torch.float32, device="cuda")
    matrix = torch.rand((8192, 8192), dtype=torch.float16, device="cuda")

    def read() -> int:
        for _ in range(16):  # queued together, so that the GPU never waits for Python
            buffer.sum()
        torch.cuda.synchronize()
        return 16 * 4 * int(buffer.numel())

    def multiply() -> int:
        for _ in range(4):
            torch.mm(matrix, matrix)
        torch.cuda.synchronize()
        return 0

    return {"memory": read, "compute": multiply}


def plain(value: Any) -> object:
    """A driver's answer as JSON. Of a process list only the length is kept."""
    if isinstance(value, list):
        return len(value)
    return {name: getattr(value, name) for name, _ in value._fields_} if hasattr(value, "_fields_") else value


def read_device(source: NvidiaSource, index: int) -> DeviceReading:
    reading = source.read(time.monotonic())
    for device in reading.devices:
        if device.index == index:
            return device
    raise CannotRun(reading.problem or f"No NVIDIA GPU {index} was found.")


def take_sample(source: NvidiaSource, calls: Calls, index: int) -> Sample:
    time_s = time.monotonic()
    reading = read_device(source, index)
    read_ms = (time.monotonic() - time_s) * 1e3
    raw, call_us = {}, {}
    for call in RAW_CALLS:
        label, start_s = " ".join(map(str, call)), time.perf_counter()
        value = calls.get(*call)
        call_us[label] = (time.perf_counter() - start_s) * 1e6
        raw[label] = {"error": calls.refusal(*call)} if value is None else plain(value)
    return Sample(time_s, reading, read_ms, raw, call_us, calls.fields(TIMER_FIELDS))


def run_phase(step: Step | None, sample: Callable[[], Sample], seconds: float) -> Phase:
    stop = threading.Event()

    def work() -> float:
        if step is None:
            return 0.0
        step()  # the first call loads the kernels
        start_s, read = time.monotonic(), step()
        while not stop.is_set():
            read += step()
        return read / (time.monotonic() - start_s)

    with ThreadPoolExecutor(1) as pool:
        speed = pool.submit(work)
        samples = []
        try:
            for _ in range(SAMPLES + 2):
                time.sleep(seconds / (SAMPLES + 2))
                samples.append(sample())
        finally:
            stop.set()
        return Phase(samples[2:], speed.result())  # the first two reach back to before the work had begun


def check_ceiling(memory: Phase) -> Check:
    device, read = memory.samples[-1].reading, memory.bytes_per_s
    if device.ceiling_bytes_per_s is None:
        return Check("ceiling", False, f"none is known; the loop read {read / 1e9:,.0f} GB/s")
    share = read / device.ceiling_bytes_per_s
    text = f"read {read / 1e9:,.0f} of {device.ceiling_bytes_per_s / 1e9:,.0f} GB/s ({device.ceiling_source})"
    return Check("ceiling", 0.7 <= share <= 1, f"{text}: {share:.0%}, expected 70 to 100%")


def check_bus_width(device: DeviceReading, bus_bits: object) -> Check:
    row = row_for_name(device.name, device.memory_total_bytes)
    if not (
        row and device.ceiling_bytes_per_s and device.max_memory_clock_hz and isinstance(bus_bits, int) and bus_bits
    ):
        return Check("bus width", None, f"NVML says {bus_bits}; there is no table row or no formula to compare")
    ratio = device.ceiling_bytes_per_s / row.spec.ceiling_bytes_per_s
    return Check("bus width", abs(ratio - 1) <= 0.05, f"{bus_bits} bit gives {ratio:.1%} of the table's bandwidth")


def check_gpm(memory: Phase) -> Check:
    readings = [sample.reading for sample in memory.samples]
    shares = [reading.dram_share for reading in readings if reading.dram_share is not None]
    busy = [reading.memory_busy_share for reading in readings if reading.memory_busy_share is not None]
    beside = f"; 'memory busy' said {fmean(busy):.0%}" if busy else ""
    if not shares or not (ceiling := readings[-1].ceiling_bytes_per_s):
        return Check("GPM", None, f"no reading on this card, for this user{beside}")
    true_share = memory.bytes_per_s / ceiling
    text = f"says {fmean(shares):.0%} of the ceiling, the loop's bytes {true_share:.0%}{beside}"
    return Check("GPM", abs(fmean(shares) - true_share) <= 0.1, text)


def check_timer_unit(phases: Sequence[Phase]) -> Check:
    """While the power-cap flag is up, its timer should gain about a second a second."""
    for phase in phases:
        capped = [sample for sample in phase.samples if "power_cap" in (sample.reading.slowdown_reasons or ())]
        first, last = phase.samples[0], phase.samples[-1]
        if len(capped) > len(phase.samples) / 2 and POWER_TIMER in first.timers and POWER_TIMER in last.timers:
            rise = (last.timers[POWER_TIMER] - first.timers[POWER_TIMER]) / (last.time_s - first.time_s)
            unit = "nanoseconds" if rise > 3e7 else "microseconds" if rise > 3e4 else "an unknown unit"
            return Check("timer unit", rise > 3e7, f"field 74 gains {rise:.3g} a second: {unit}; phasetop assumes ns")
    return Check("timer unit", None, "the card never stayed at its power cap, or has no such timer")


def check_timer_ids(last: Sample, driver: str) -> Check:
    answered = ", ".join(f"{field}={value:g}" for field, value in sorted(last.timers.items())) or "none"
    return Check("timer ids", None, f"driver {driver} answers {answered}; compare with `nvidia-smi -q -d PERFORMANCE`")


def check_call_times(samples: Sequence[Sample]) -> Check:
    medians = {label: median(sample.call_us[label] for sample in samples) for label in samples[0].call_us}
    slowest = max(medians, key=medians.__getitem__)
    whole_ms = median(sample.read_ms for sample in samples)
    return Check(
        "call times", None, f"a read of all cards takes {whole_ms:.2f} ms; {slowest} {medians[slowest]:,.0f} µs"
    )


def check_own_process(memory: Phase) -> Check:
    listed = any(process.pid == os.getpid() for sample in memory.samples for process in sample.reading.processes or ())
    return Check("process list", None, "holds this pid" if listed else "lacks this pid, as in a container or WSL")


def without_identifiers(sample: Sample) -> dict[str, object]:
    record = to_builtins(sample)
    del record["reading"]["key"], record["reading"]["processes"]
    return record


def run(index: int, seconds: float, out: Path, make_steps: Callable[[str], dict[str, Step]]) -> list[Check]:
    source = NvidiaSource()
    device = read_device(source, index)
    calls, driver = Calls(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index)), pynvml.nvmlSystemGetDriverVersion()
    if device.partitions:
        raise CannotRun("This card is divided by MIG. Choose a whole one with --gpu.")
    print(f"{device.name}, driver {driver}: three phases of {seconds:g} s")
    steps: dict[str, Step | None] = {"idle": None, **make_steps(device.key)}
    phases = {name: run_phase(step, lambda: take_sample(source, calls, index), seconds) for name, step in steps.items()}
    memory, last = phases["memory"], phases["compute"].samples[-1]
    checks = [
        check_ceiling(memory),
        check_bus_width(last.reading, last.raw["MemoryBusWidth"]),
        check_gpm(memory),
        check_timer_unit([phases["compute"], memory]),
        check_timer_ids(last, driver),
        check_call_times(memory.samples),
        check_own_process(memory),
    ]
    fixture = {
        "version": 1,
        "device": device.name,
        "driver": driver,
        "as_root": hasattr(os, "geteuid") and os.geteuid() == 0,
        "in_container": any(Path(marker).exists() for marker in ("/.dockerenv", "/run/.containerenv")),
        "checks": [asdict(check) for check in checks],
        "phases": {
            name: {"bytes_per_s": phase.bytes_per_s, "samples": [without_identifiers(one) for one in phase.samples]}
            for name, phase in phases.items()
        },
    }
    out.write_text(json.dumps(fixture, indent=1, default=sorted) + "\n")
    return checks


def main(argv: Sequence[str] | None = None, make_steps: Callable[[str], dict[str, Step]] = torch_steps) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", type=int, default=0, help="the index that nvidia-smi shows")
    parser.add_argument("--seconds", type=float, default=10, help="length of each phase")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="where to save the raw readings")
    options = parser.parse_args(argv)
    try:
        checks = run(options.gpu, options.seconds, options.out, make_steps)
    except (CannotRun, GpuGone, OSError) as error:
        print(f"The GPU {error}." if isinstance(error, GpuGone) else error, file=sys.stderr)
        return 2
    for check in checks:
        verdict = {True: "ok", False: "DISAGREES", None: "note"}[check.agrees]
        print(f"{verdict:<10}{check.name:<14}{check.text}")
    print(f"Raw readings are in {options.out}")
    return int(any(check.agrees is False for check in checks))


if __name__ == "__main__":
    sys.exit(main())
