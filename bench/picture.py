"""Draws the README's picture: the dashboard after a while on a simulated server. Run `make picture`."""

import argparse
from pathlib import Path

from bench.simulated import Simulated
from bench.svg import svg
from phasetop.demo.scenarios import SCENARIOS
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State


def main() -> None:
    themes = {theme.name: theme for theme in BUILT_IN if theme.name != "terminal"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenario", choices=SCENARIOS, default="queueing")
    parser.add_argument("--size", type=int, nargs=2, default=(110, 36), metavar=("COLUMNS", "ROWS"))
    parser.add_argument("--theme", choices=themes, default="dark")
    parser.add_argument("--page", default="overview")
    args = parser.parse_args()

    state = State(page=args.page)
    state.receive(Update((Simulated(SCENARIOS[args.scenario]).watch(120)[-1],)))
    theme, columns = themes[args.theme], args.size[0]
    lines = [Painter(theme, state.glyphs).runs(row, columns) for row in frame(state, *args.size)]
    args.out.write_text(svg(lines, columns, theme.colour("background")), encoding="utf-8")


if __name__ == "__main__":
    main()
