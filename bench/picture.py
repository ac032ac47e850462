"""Draws the README's picture: the dashboard on real Ollama, with three clients and one slot. Run `make picture`."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.engines import PHASETOP, start_ollama
from bench.simulated import Simulated
from bench.svg import svg
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.recording.rerun import moments
from phasetop.monitor.recording.series import Series
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State

SECONDS = 60
CLIENTS = {"chat.py": (120, 20), "summarise.py": (60, 250), "agent.py": (90, 120)}  # tokens out, and words in
_CLIENT = """
import sys
from bench.sockets.client import Ask, run_clients
run_clients(sys.argv[1], "smol", [[Ask({}, {}, pause_s=1.0)] * 50])
"""


def on_ollama(folder: Path):
    """The end of a minute's recording."""
    environment = os.environ | {"XDG_STATE_HOME": str(folder), "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([PHASETOP, "ceiling", "--measure"], env=environment, check=False)
    with start_ollama(folder) as server:
        clients = []
        for name, sizes in CLIENTS.items():
            (folder / name).write_text(_CLIENT.format(*sizes))
            clients.append(subprocess.Popen([sys.executable, folder / name, server.url], env=environment))
        watch = [PHASETOP, "watch", server.url, "--duration", str(SECONDS), "--record", folder / "run.ptr"]
        subprocess.run(watch, env=environment, check=True, stdout=subprocess.DEVNULL)
        for client in clients:
            client.kill()
    return list(moments(Series(folder / "run.ptr")))[-2]  # the very last closes the requests in flight


def main() -> None:
    themes = {theme.name: theme for theme in BUILT_IN if theme.name != "terminal"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenario", choices=SCENARIOS, help="a simulated server instead")
    parser.add_argument("--size", type=int, nargs=2, default=(110, 38), metavar=("COLUMNS", "ROWS"))
    parser.add_argument("--theme", choices=themes, default="dark")
    parser.add_argument("--page", default="overview")
    args = parser.parse_args()

    state = State(page=args.page)
    if args.scenario:
        state.receive(Update((Simulated(SCENARIOS[args.scenario]).watch(120)[-1],)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            last = on_ollama(Path(folder))
        state.receive(Update(last.snapshots, unix_offset_s=last.unix_time_s - last.time_s))
    theme, columns = themes[args.theme], args.size[0]
    lines = [Painter(theme, state.glyphs).runs(row, columns) for row in frame(state, *args.size)]
    args.out.write_text(svg(lines, columns, theme.colour("background")), encoding="utf-8")


if __name__ == "__main__":
    main()
