"""What a page is. It keeps nothing itself: where the user is on it is in the `State`."""

import sys

from phasetop.widgets.draw.boxes import Panel, boxed
from phasetop.widgets.draw.rows import Row
from phasetop.widgets.pages.welcome import welcome_rows
from phasetop.widgets.panels.view import View
from phasetop.widgets.state import State

FAR = sys.maxsize // 2  # steps: to either end


class Page:
    """One box that scrolls, unless a page says otherwise."""

    hints: tuple[tuple[str, str], ...] = (("↑↓", "scroll"), ("esc", "back"))  # for the footer
    can_search = False

    def draw(self, state: State, view: View | None, width: int, height: int) -> list[Row]:
        if width < 20 or height < 3:
            return []
        panel = (
            self.panel(state, view, width - 4, height - 2)
            if view
            else self.without_server(state, width - 4, height - 2)
        )
        return boxed(panel, width, height, state.glyphs)

    def panel(self, state: State, view: View, width: int, height: int) -> Panel:
        return self.without_server(state, width, height)

    def without_server(self, state: State, width: int, height: int) -> Panel:
        return Panel("Welcome", welcome_rows(width) if state.update else [])

    def opened(self, state: State) -> None:
        """Its key was pressed."""

    def move(self, state: State, steps: int) -> None:
        """The arrows and the wheel."""
        state.scroll += steps

    def turn(self, state: State, rows: int) -> None:
        """The page keys."""
        self.move(state, rows)

    def confirm(self, state: State) -> None:
        """Enter."""


def scrolled(state: State, panel: Panel, height: int, key: str = "↓") -> Panel:
    rows = list(panel.rows)
    while rows and not rows[-1]:
        rows.pop()
    state.scroll = min(max(state.scroll, 0), max(len(rows) - height, 0))
    if below := max(len(rows) - height - state.scroll, 0):
        panel.bottom_right = [(f"{key} {below} more", "accent")]
    panel.rows = rows[state.scroll :]
    return panel


def window_around(index: int, count: int, height: int) -> int:
    """The first of `count` rows to show, so that the one at `index` is near the middle."""
    return min(max(index - height // 2, 0), max(count - height, 0))


def within(index: int, count: int) -> int:
    return min(max(index, 0), count - 1)
