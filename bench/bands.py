"""Fits the healthy bands to the published runs, and counts the runs that a band made without them would call slow.

Each row of published_runs.csv is another person's measurement, with its source. The bytes are counted by phasetop.
A run at under half the speed of another backend on the same device and model was left out, as not healthy.
"""

import csv
import math
from pathlib import Path
from typing import NamedTuple

from phasetop.monitor.roofline.healthy_band import GB, GROUPS, Published, published_for


class Run(NamedTuple):
    group: Published | None
    setup: tuple[str, str]
    share: float


def published_runs() -> list[Run]:
    runs = []
    for row in csv.DictReader(Path(__file__).with_name("published_runs.csv").read_text().splitlines()):
        weight_gb, kv_gb, speed, peak = (
            float(row[name]) for name in ("weight_gb", "kv_gb", "tokens_per_s", "peak_gb_per_s")
        )
        group = published_for(row["hardware_class"], bool(row["experts"]), weight_gb * GB)
        runs.append(Run(group, (row["device"], row["model"]), (weight_gb + kv_gb) * speed / peak))
    return runs


def fitted(group: Published, runs: list[Run]) -> Published:
    own = [run for run in runs if run.group == group]
    percents = [100 * run.share for run in own]
    low, high = math.floor(min(percents)) / 100, math.ceil(max(percents)) / 100
    return group._replace(low=low, high=high, setups=len({run.setup for run in own}))


def called_slow(runs: list[Run]) -> list[Run]:
    """Each run is judged by a band that was fitted without its set-up."""
    return [
        run
        for run in runs
        if run.group and run.share < fitted(run.group, [each for each in runs if each.setup != run.setup]).band[0]
    ]


def main() -> None:
    runs = published_runs()
    for group in (fitted(each, runs) for each in GROUPS):
        kind = f'"{group.hardware_class}", {group.experts}, {group.from_weight_bytes / GB:g} * GB'
        print(f"    Published({kind}, {group.low}, {group.high}, {group.setups}),")
    slow = called_slow(runs)
    print(f"Left out of the fit, {len(slow)} of {sum(bool(run.group) for run in runs)} runs fall below their band:")
    for run in slow:
        print(f"  {' with '.join(run.setup)}: {run.share:.0%}")


if __name__ == "__main__":
    main()
