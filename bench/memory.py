"""The dashboard's memory over a simulated day: all of it but Textual, on the demo's virtual clock."""

import argparse
from collections import deque
from collections.abc import Iterator

import psutil

from bench.docs import replace_section
from bench.simulated import Simulated
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.recording.recent import RecentHistory
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import KEPT_TICKS, Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State

SCENARIO = "prefill-stall"  # its finding comes and goes, so the event log fills too
HOUR_TICKS, DRAW_EVERY = 3600, 5
SETTLED_HOUR = 2  # by then the charts and the hour of recent history are full


def hourly_bytes(hours: int) -> Iterator[int]:
    server = Simulated(SCENARIOS[SCENARIO], listeners=[RecentHistory()])
    state, past = State(), deque(maxlen=KEPT_TICKS)
    painter = Painter(BUILT_IN[0], state.glyphs)
    for tick in range(1, hours * HOUR_TICKS + 1):
        past.append(Update((server.tick(),)))
        state.receive(past[-1])
        if tick % DRAW_EVERY == 0:
            for row in frame(state, 120, 40):
                painter.ansi(painter.runs(row, 120))
        if tick % HOUR_TICKS == 0:
            yield psutil.Process().memory_info().rss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24, choices=range(3, 241), metavar="3..240")
    parser.add_argument("--write", action="store_true", help="put the table in docs/evidence/performance.md")
    args = parser.parse_args()
    sizes = dict(enumerate(hourly_bytes(args.hours), 1))
    shown = sorted({1, SETTLED_HOUR, *range(6, args.hours, 6), args.hours})
    lines = [
        f"| After hour | {' | '.join(map(str, shown))} |",
        "|---" + "|--:" * len(shown) + "|",
        f"| Resident MiB | {' | '.join(f'{sizes[hour] / 2**20:.1f}' for hour in shown)} |",
        "",
        f"At hour {args.hours} it is {sizes[args.hours] / sizes[SETTLED_HOUR]:.3f} times that of hour {SETTLED_HOUR}.",
    ]
    print("\n".join(lines))
    if args.write:
        replace_section("evidence/performance.md", "memory", lines)


if __name__ == "__main__":
    main()
