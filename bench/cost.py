"""What phasetop costs beside three other monitors, on one mock vLLM in one run. Run `make bench`.

Each runs alone in a 120x40 pseudo-terminal at 1 Hz. The rounds alternate between them, and medians are reported.
"""

import argparse
import contextlib
import os
import platform
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from bench import ptycost
from bench.docs import replace_section
from bench.engines import free_port

WARM_UP_S = 4
FLOOR = str(Path(__file__).with_name("floor.py"))
FIRST_GAUGE = r"42(\.0)?\s*%|\b20 running|[Rr]unning\W+20\b"  # with --steady, KV is at 42% and 20 requests run
COLUMNS = {"cpu_per_s": "{:.2%}", "rss_mb": "{:.0f} MiB", "bytes_per_s": "{:,.0f}"}


@contextlib.contextmanager
def mock_server(*flags: str):
    port = free_port()
    command = [sys.executable, str(Path(__file__).with_name("mock_vllm.py")), "--port", str(port), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def commands(folder: Path, url: str) -> dict[str, list[str]]:
    # The model and the device give the bandwidth panel its full work.
    ours = [url, "--model", "Llama-3.1-8B", "--device", "H100"]
    return {
        "phasetop": [str(folder / "phasetop"), *ours],
        "vllmstat": [str(folder / "vllmstat"), "--url", url, "--interval", "1"],
        "vllmpytop": [str(folder / "vllmpytop"), "--url", url, "--interval", "1"],
        "the floor": [str(folder / "python"), FLOOR, url],
        "phasetop watch": [str(folder / "phasetop"), "watch", *ours],
        "vllm-htop": [str(folder / "vllm-htop"), "--url", url, "--interval", "1"],
    }


def measure(programs: dict[str, list[str]], rounds: int, warm_up_s: float, seconds: float) -> dict[str, dict]:
    runs = defaultdict(list)
    for _ in range(rounds):
        for name, command in programs.items():
            run = ptycost.PtyRun(command, 120, 40, FIRST_GAUGE)
            try:
                runs[name].append(ptycost.measure(run, warm_up_s, seconds))
            finally:
                run.close()
    keys = (*COLUMNS, "ready_s")
    return {name: {key: _median([each[key] for each in results]) for key in keys} for name, results in runs.items()}


def _median(values: list) -> float | None:
    return None if None in values else statistics.median(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the bin folder that holds phasetop and the other three")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/evidence/performance.md")
    args = parser.parse_args()

    loads = {}
    for engines in (1, 13):
        with mock_server("--engines", str(engines)) as url:
            loads[engines] = measure(commands(args.folder, url), args.rounds, WARM_UP_S, args.seconds)
    with mock_server("--steady") as url:
        screens = {name: commands(args.folder, url)[name] for name in ("phasetop", "vllmstat", "the floor")}
        starts = measure(screens, 7, 2.5, 0.1)
        subprocess.run(
            [sys.executable, "-c", f"import urllib.request as r; r.urlopen('{url}/ctl?mode=idle')"], check=True
        )
        # Long enough for the charts to have filled with zeros.
        idle = measure({"phasetop": screens["phasetop"]}, 1, 120, args.seconds)["phasetop"]

    one, many = loads[1], loads[13]
    lines = ["| Program | CPU, 1 engine | Memory | Bytes/s | CPU, 13 engines | Memory | Bytes/s |", "|---" * 7 + "|"]
    for name in one:
        cells = (style.format(load[name][key]) for load in (one, many) for key, style in COLUMNS.items())
        lines.append(f"| {name} | {' | '.join(cells)} |")
    ratios = (
        ("CPU, 1 engine", one, "cpu_per_s"),
        ("CPU, 13 engines", many, "cpu_per_s"),
        ("Bytes to the terminal", one, "bytes_per_s"),
        ("Memory", one, "rss_mb"),
        ("Time to the first gauge", starts, "ready_s"),
    )
    lines += ["", "| As a share of vllmstat's | phasetop | The floor |", "|---|--:|--:|"]
    for label, load, key in ratios:
        ours, floor = (load[name][key] / load["vllmstat"][key] for name in ("phasetop", "the floor"))
        lines.append(f"| {label} | {ours:.2f} | {floor:.2f} |")
    lines += [
        "",
        f"The first gauge shows after {starts['phasetop']['ready_s']:.2f} s "
        f"(vllmstat: {starts['vllmstat']['ready_s']:.2f} s). "
        f"On an idle server the dashboard writes {idle['bytes_per_s']:,.0f} bytes/s "
        f"and takes {idle['cpu_per_s']:.2%} of a core. "
        f"Medians of {args.rounds} rounds of {args.seconds:g} s, on Python {platform.python_version()} "
        f"and {os.cpu_count()} cores of {platform.machine()} {platform.system()}.",
    ]
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/performance.md", "cost", lines)


if __name__ == "__main__":
    main()
