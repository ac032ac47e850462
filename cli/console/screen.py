"""What this terminal can show, and leaving it as it was found, however the dashboard ends."""

import gc
import os
import select
import signal
import sys
import threading
from collections.abc import Callable

from msgspec import Struct
from rich.console import Console

from phasetop.cli.console.output import can_show_unicode
from phasetop.cli.options.config import config_folder
from phasetop.cli.options.settings import Settings, UsageError
from phasetop.collectors.readings.records import replace
from phasetop.themes.glyphs import ASCII, CONSOLE, UNICODE, Glyphs
from phasetop.themes.loading import ThemeError, load_themes
from phasetop.themes.palettes import NO_COLOUR, Theme
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Feed
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State

_FIRST_FRAME_WAIT_S = 0.3
_ENTER_SCREEN, _LEAVE_SCREEN = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_SIXTEEN_COLOURS = ("linux", "screen", "ansi", "vt100", "vt220")


class Appearance(Struct, frozen=True):
    themes: list[Theme]
    glyphs: Glyphs
    notice: str
    uses_mouse: bool


def appearance(settings: Settings) -> Appearance:
    term = os.environ.get("TERM", "")
    usual = "terminal" if term in _SIXTEEN_COLOURS and not os.environ.get("COLORTERM") else "dark"
    try:
        themes, problems = load_themes(config_folder(os.environ) / "themes", settings.theme or usual)
    except ThemeError as error:
        raise UsageError(str(error)) from error
    if os.environ.get("NO_COLOR") and settings.theme is None:
        themes = [NO_COLOUR]
    glyphs = ASCII if not can_show_unicode() else CONSOLE if term == "linux" else UNICODE
    return Appearance(themes, glyphs, " ".join(problems), not settings.no_mouse)


def run_app(feed: Feed, looks: Appearance) -> str | None:
    state = State(looks.glyphs, feed.interval_s, notice=looks.notice)
    feed.start()
    try:
        if feed.has_news.wait(_FIRST_FRAME_WAIT_S) and feed.latest:
            state.receive(replace(feed.latest, breaches=()))  # the app rings the bell for those
            _paint_once(state, looks)
        from phasetop.widgets.app import Dashboard
    except BaseException:
        print(_LEAVE_SCREEN, end="", flush=True)
        raise
    app = Dashboard(feed, looks.themes, state, looks.uses_mouse)

    def leave(*_: object) -> None:
        # Not from within a signal handler, which may have interrupted the event loop anywhere.
        threading.Thread(target=app.from_any_thread, args=(app.exit,), daemon=True).start()

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), leave)
    if hasattr(select, "poll"):
        threading.Thread(target=_on_hang_up, args=(leave,), daemon=True).start()
    gc.freeze()
    wish = app.run(mouse=False)  # the app asks for clicks and the wheel by itself
    if feed.fault is not None:
        raise feed.fault
    if app.return_code:
        raise SystemExit(app.return_code)
    return wish


def _paint_once(state: State, looks: Appearance) -> None:
    """Importing Textual takes as long as all the rest of the start, so the first figures do not wait for it."""
    console = Console()
    painter = Painter(looks.themes[0], looks.glyphs, console.color_system)
    rows = (painter.ansi(painter.runs(row, console.width)) for row in frame(state, *console.size))
    print(_ENTER_SCREEN + "".join(f"\x1b[{y}H{row}" for y, row in enumerate(rows, 1)), end="", flush=True)


def _on_hang_up(leave: Callable[[], None]) -> None:
    """A dropped SSH connection does not always send SIGHUP, and Textual would spin on the dead terminal."""
    poll = select.poll()
    poll.register(sys.stdin.fileno(), select.POLLHUP)
    if any(events & select.POLLHUP for _, events in poll.poll()):
        # Textual's writer would die on its next write, and leave the app waiting for it.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
        leave()
