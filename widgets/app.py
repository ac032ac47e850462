"""The Textual app: keys in, frames out."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from phasetop.themes.palettes import Theme
from phasetop.widgets.draw.canvas import Canvas
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Feed, Update
from phasetop.widgets.frame import frame
from phasetop.widgets.keys import KEYS
from phasetop.widgets.pages.page import FAR, Page
from phasetop.widgets.pages.table import PAGES, page_named
from phasetop.widgets.state import SPANS, WANTS_DEMO, Prompt, State

_NOTICE_S = 6.0
_LONGEST_TYPED = 40
_LONGEST_WRITE = 8192  # a Windows console garbles longer ones
_HEAL_EVERY_S = 30.0  # only what changes is sent, so a line from `wall` would otherwise stay for good
# Clicks and the wheel. Textual would also ask for every motion, which costs more than all the drawing.
_MOUSE_ON, _MOUSE_OFF = "\x1b[?1000h\x1b[?1006h", "\x1b[?1000l\x1b[?1006l"


class _Call(Message):
    """Work from another thread, for the UI thread."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.work = work


class Dashboard(App[str]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden hidden; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(page.bound_to or page.key, f"page({page.name!r})") for page in PAGES if page.key),
        *(Binding(keys, action) for key in KEYS for keys, action in key.actions.items()),
    ]

    def __init__(self, feed: Feed, themes: Sequence[Theme], state: State, uses_mouse: bool = True) -> None:
        # Otherwise Textual turns the terminal's own colours into its guesses at them.
        super().__init__(ansi_color=True)
        self.feed = feed
        self.state = state
        self._palettes = list(themes)
        self.canvas = Canvas(self._painter(), self._send)
        self._markers = 0
        self._uses_mouse = uses_mouse
        self._proxy = feed.session.proxy if feed.session else None
        if self._proxy:
            state.excerpt_of = self._proxy.excerpt

    @property
    def _page(self) -> Page:
        return page_named(self.state.page)

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self.feed.connect(
            lambda update: self.from_any_thread(functools.partial(self._receive, update)),
            lambda text: self.from_any_thread(functools.partial(self._say, text)),
            lambda: self.from_any_thread(self.exit),
        )
        self._say(self.state.notice)
        self.set_interval(_HEAL_EVERY_S, self.action_repaint)
        self._report_mouse(self._uses_mouse)
        self.app_suspend_signal.subscribe(self, lambda _: self._report_mouse(False), immediate=True)
        self.app_resume_signal.subscribe(self, lambda _: self._resume())

    def on_unmount(self) -> None:
        self._report_mouse(False)
        self.feed.stop()
        for run in self.state.probes.values():
            run.cancel()

    def on_resize(self, event: events.Resize) -> None:
        self.canvas.show(frame(self.state, *event.size), event.size.width)

    def from_any_thread(self, work: Callable[[], object] = lambda: None) -> None:
        """The screen is drawn again after `work`."""
        self.post_message(_Call(work))

    def on__call(self, message: _Call) -> None:
        message.work()
        self._draw()

    def on_key(self, event: events.Key) -> None:
        prompt, self.state.notice = self.state.prompt, ""
        if prompt is not None and event.key != "ctrl+c":
            event.prevent_default()
            self._type(prompt, event)
        # The key's action runs first.
        self.call_later(self._draw)

    def on_paste(self, event: events.Paste) -> None:
        if self.state.prompt is not None and self.state.prompt.purpose != "quit":
            self._set_typed(self.state.prompt, self.state.prompt.text + " ".join(event.text.split()))
            self._draw()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and (choose := self.state.clickable.get(event.screen_y - self.state.page_top)):
            choose()
            self._draw()

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)
        self._draw()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)
        self._draw()

    def _painter(self) -> Painter:
        return Painter(self._palettes[0], self.state.glyphs, self.console.color_system)

    def _draw(self) -> None:
        if self.feed.session:
            self.feed.session.want_requests(self.state.page == "requests")
        self.canvas.show(frame(self.state, *self.size), self.size.width)

    def _report_mouse(self, wanted: bool) -> None:
        if self._uses_mouse:
            self._send(_MOUSE_ON if wanted else _MOUSE_OFF)

    def _send(self, codes: str) -> None:
        if self._driver is not None:
            for start in range(0, len(codes), _LONGEST_WRITE):
                self._driver.write(codes[start : start + _LONGEST_WRITE])

    def _resume(self) -> None:
        self._report_mouse(True)
        self.action_repaint()

    def _receive(self, update: Update) -> None:
        if self.state.receive(update):
            self.bell()

    def _say(self, text: str) -> None:
        def clear() -> None:
            if self.state.notice == text:
                self.state.notice = ""
                self._draw()

        self.state.notice = text
        if text:
            self.set_timer(_NOTICE_S, clear)

    def _type(self, prompt: Prompt, event: events.Key) -> None:
        if prompt.purpose == "quit":
            self.state.prompt = None
            if event.key == "y":
                self.exit()
        elif event.key == "enter":
            self.state.prompt = None
            if prompt.purpose == "marker":
                self._markers += 1
                self.feed.mark(prompt.text.strip() or f"mark {self._markers}")
        elif event.key == "escape":
            self._set_typed(prompt, "")
            self.state.prompt = None
        elif event.key == "backspace":
            self._set_typed(prompt, prompt.text[:-1])
        elif event.is_printable and event.character:
            self._set_typed(prompt, prompt.text + event.character)

    def _set_typed(self, prompt: Prompt, text: str) -> None:
        prompt.text = "".join(filter(str.isprintable, text))[:_LONGEST_TYPED]
        if prompt.purpose == "search":
            self.state.search, self.state.term, self.state.scroll = prompt.text, 0, 0

    def action_leave(self) -> None:
        if self._proxy and self._proxy.in_flight() and self.state.prompt != Prompt("quit"):
            self.state.prompt = Prompt("quit")
        else:
            self.exit()

    def action_page(self, name: str) -> None:
        if name == "probe":
            self._probe()
            return
        self.state.open("overview" if self.state.page == name else name)
        self._page.opened(self.state)

    def _probe(self) -> None:
        from phasetop.widgets.probe_run import ProbeRun

        state, session = self.state, self.feed.session
        name = state.server.name if state.snapshots else None
        if session is None or name is None or all(each.name != name for each in session.snapshots):
            self._say("There is no live server to probe.")
            return
        run = state.probes.setdefault(name, ProbeRun(session, name, self.from_any_thread))
        # Coming back to a result does not replace it.
        if state.page == "probe" or run.result is None or run.result.failed:
            run.start()
        state.open("probe")

    def action_go_back(self) -> None:
        state = self.state
        if state.probe and state.probe.running and state.page in ("probe", "overview"):
            state.probe.cancel()
        elif state.shows_detail:
            state.shows_detail = False
        elif state.search:
            state.search = ""
        else:
            state.open("fleet" if state.page == "overview" and len(state.snapshots) > 1 else "overview")

    def action_confirm(self) -> None:
        if self.state.update and not self.state.snapshots:
            self.exit(WANTS_DEMO)
        else:
            self._page.confirm(self.state)

    def action_pause(self) -> None:
        self.feed.toggle_pause()

    def action_next_theme(self) -> None:
        self._palettes.append(self._palettes.pop(0))
        self.canvas.use(self._painter())
        self._say(f"Theme: {self._palettes[0].name}")

    def action_sort(self) -> None:
        self.state.sorts[self.state.page] = self.state.sorts.get(self.state.page, 0) + 1

    def action_search(self) -> None:
        if not self._page.can_search:
            self.action_page("explain")
        self.state.prompt = Prompt("search", self.state.search)

    def action_move(self, steps: int) -> None:
        self._page.move(self.state, steps)

    def action_turn(self, pages: int) -> None:
        self._page.turn(self.state, pages * max(self.size.height - 7, 1))

    def action_step(self, ticks: int) -> None:
        if self.state.page == "probe" and self.state.probe:
            self.state.probe.choose(1 if ticks > 0 else -1)
        else:
            self.feed.step(ticks)

    def action_to_end(self, direction: int) -> None:
        if self.state.page == "overview":
            self.feed.step(direction * math.inf)
        else:
            self.action_move(direction * FAR)

    def action_zoom(self, steps: int) -> None:
        self.state.span = SPANS[min(max(SPANS.index(self.state.span) + steps, 0), len(SPANS) - 1)]

    def action_speed(self, steps: int) -> None:
        self.feed.change_speed(steps)

    def action_next_finding(self) -> None:
        self.feed.next_finding()

    def action_mark(self) -> None:
        if self.feed.session is None:
            self.feed.mark("")
        else:
            self.state.prompt = Prompt("marker")

    def action_write(self) -> None:
        self.feed.save()

    def action_toggle_mouse(self) -> None:
        self._report_mouse(False)
        self._uses_mouse = not self._uses_mouse
        self._report_mouse(True)
        self._say("The wheel and clicks work." if self._uses_mouse else "The mouse selects text. M takes it back.")

    def action_repaint(self) -> None:
        self.canvas.refresh()
