"""How large a recording gets, how soon a long one opens, and what its report costs.

The long one is of the demo's simulated vLLM and GPU under load, made on virtual time. That takes a few minutes.
"""

import argparse
import os
import platform
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from bench import captures, ptycost
from bench.docs import replace_section
from bench.engines import PHASETOP
from bench.virtual import VirtualEndpoint
from phasetop.cli.options.settings import Settings
from phasetop.cli.wiring.simulated import simulated_target
from phasetop.collectors.engines.source import EngineSource
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.live.server_poller import ServerFeed
from phasetop.monitor.pipeline import SourceStarted, TargetSetup
from phasetop.monitor.recording.playback import Playback
from phasetop.monitor.recording.reader import Recording
from phasetop.monitor.recording.recorder import Recorder
from phasetop.monitor.recording.series import Series

HOUR_S = 3600
CAPTURE = "vllm/saturated"


def record_simulation(folder: Path, hours: list[int]) -> list[Path]:
    """One run, in a file for each length."""
    endpoint, start_s = VirtualEndpoint(SCENARIOS["healthy"]), time.time()
    target = simulated_target(endpoint, endpoint.launch, Settings())
    paths = [folder / f"{each}h.ptr" for each in hours]
    recorders = [Recorder(path, wall_clock=lambda: start_s + endpoint.clock()) for path in paths]

    def post(index, event):
        for recorder in recorders:
            recorder.event(index, event)

    for recorder in recorders:
        recorder.target_added(0, target.setup)
    post(None, SourceStarted(endpoint.clock(), endpoint.gpu.name))
    feed = ServerFeed(target, lambda event: post(0, event), in_background=False)
    for second in range(1, hours[-1] * HOUR_S + 1):
        endpoint.sleep(1.0)
        feed.poll()
        post(None, endpoint.gpu.read(endpoint.clock()))
        for recorder in recorders:
            recorder.tick(endpoint.clock(), ())
        if second / HOUR_S in hours:
            recorders.pop(0).close()
    return paths


def record_capture(path: Path) -> Path:
    endpoint, recorder = captures.CaptureEndpoint(captures.load(CAPTURE)), Recorder(path)
    recorder.target_added(0, TargetSetup(endpoint.address.url, CAPTURE))
    source = EngineSource(endpoint)
    while endpoint.now_s < endpoint.capture.end_s:
        recorder.event(0, source.read())
        recorder.tick(endpoint.now_s, ())
        endpoint.now_s += 1
    recorder.close()
    return path


def bytes_an_hour(path: Path) -> float:
    recording = Recording(path)
    if recording.notice:
        raise SystemExit(recording.notice)
    return path.stat().st_size / recording.tick_count * HOUR_S


def opening_s(path: Path) -> float:
    """From the launch of `replay` to a figure on its screen."""
    run = ptycost.PtyRun([PHASETOP, "replay", str(path)], 120, 40, r"\d+\s*running")
    try:
        while run.ready_s is None:
            if run.ended or time.monotonic() > run.started + 60:
                raise SystemExit("The replay showed no figure.")
            run.drain(time.monotonic() + 0.05)
        return run.ready_s
    finally:
        run.close()


def seek_s(path: Path) -> float:
    playback = Playback(Series(path))
    start_s = time.monotonic()
    playback.seek(playback.end_s)
    return time.monotonic() - start_s


def report_cost(path: Path, *flags: str) -> tuple[float, int]:
    """CPU seconds and peak memory. Sampled, because a child's `ru_maxrss` starts at its parent's."""
    cpu_s, peak = 0.0, 0
    with psutil.Popen([PHASETOP, "report", str(path), "--html", *flags], stdout=subprocess.DEVNULL) as process:
        time.sleep(0.1)
        while process.poll() is None:
            cpu_s, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The report failed.")
    return cpu_s, peak


def section(folder: Path, hours: int) -> list[str]:
    short, long = folder / "1h.ptr", folder / f"{hours}h.ptr"
    if not long.exists():
        record_simulation(folder, [1, hours])
    (folder / "capture.ptr").unlink(missing_ok=True)
    sizes = {
        "An hour of a simulated busy vLLM and its GPU": bytes_an_hour(long),
        "An hour of a real, saturated vLLM on a CPU, scaled up from a capture": bytes_an_hour(
            record_capture(folder / "capture.ptr")
        ),
    }
    (short_s, short_peak), (long_s, long_peak) = report_cost(short), report_cost(long)
    opened_s = statistics.median(opening_s(long) for _ in range(5))
    rows = {label: f"{size / 1e6:.2f} MB" for label, size in sizes.items()} | {
        f"`replay` of {hours} simulated hours, from launch to figures (median of 5)": f"{opened_s:.2f} s",
        "A seek to their end": f"{seek_s(long):.1f} s",
        "`report` of 1 hour: CPU and peak memory": f"{short_s:.1f} s, {short_peak / 1e6:.0f} MB",
        f"`report` of {hours} hours": f"{long_s:.1f} s, {long_peak / 1e6:.0f} MB",
        "`report --every-tick` of 1 hour": f"{report_cost(short, '--every-tick')[0]:.1f} s",
    }
    return [
        "| Measure | Result |",
        "|---|--:|",
        *(f"| {label} | {result} |" for label, result in rows.items()),
        "",
        f"Made by `python -m bench.recording --write`, at 1 Hz, on Python {platform.python_version()} and "
        f"{os.cpu_count()} cores of {platform.machine()} {platform.system()} (load average {os.getloadavg()[0]:.1f}).",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=8, choices=range(2, 25), metavar="2..24")
    parser.add_argument("--write", action="store_true", help="put the table in docs/evidence/performance.md")
    parser.add_argument("--folder", type=Path, help="keep the recordings there, and use them again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lines = section(args.folder or Path(folder), args.hours)
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/performance.md", "recording", lines)


if __name__ == "__main__":
    main()
