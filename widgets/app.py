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
from phasetop.widgets.pages.fleet import SORT_ORDERS, entries
from phasetop.widgets.state import SPANS, WANTS_DEMO, Page, State

_NOTICE_S = 6.0
_LONGEST_MARKER = 40
_STEP_TICKS, _LEAP_TICKS = 5, 60


class _Call(Message):
    """Work from another thread, for the UI thread."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.work = work


class Dashboard(App[str]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden hidden; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit"),
        Binding("escape", "go_back"),
        Binding("enter", "confirm"),
        Binding("p", "probe"),
        Binding("d", "page('diagnosis')"),
        Binding("e", "explain"),
        Binding("r", "page('requests')"),
        Binding("h", "page('hardware')"),
        Binding("f", "page('fleet')"),
        Binding("question_mark,f1", "page('help')"),
        Binding("space", "pause"),
        Binding("t", "next_theme"),
        Binding("s", "sort"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("left", f"step(-{_STEP_TICKS})"),
        Binding("right", f"step({_STEP_TICKS})"),
        Binding("shift+left", f"step(-{_LEAP_TICKS})"),
        Binding("shift+right", f"step({_LEAP_TICKS})"),
        Binding("home", "to_end(-1)"),
        Binding("end", "to_end(1)"),
        Binding("plus,equals_sign", "zoom(-1)"),
        Binding("minus", "zoom(1)"),
        Binding("less_than_sign,comma", "speed(-1)"),
        Binding("greater_than_sign,full_stop", "speed(1)"),
        Binding("n", "next_finding"),
        Binding("m", "mark"),
        Binding("w", "write"),
    ]

    def __init__(self, feed: Feed, themes: Sequence[Theme], state: State) -> None:
        # Otherwise Textual turns the terminal's own colours into its guesses at them.
        super().__init__(ansi_color=True)
        self.feed = feed
        self.state = state
        self._palettes = list(themes)
        self.canvas = Canvas(self._painter())
        self._markers = 0

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self.feed.connect(
            lambda update: self.from_any_thread(functools.partial(self._receive, update)),
            lambda text: self.from_any_thread(functools.partial(self._say, text)),
            lambda: self.from_any_thread(self.exit),
        )
        self._say(self.state.notice)

    def on_unmount(self) -> None:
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
        name, self.state.notice = self.state.marker, ""
        if name is not None and event.key != "ctrl+c":
            event.prevent_default()
            self._type_marker(name, event)
        # The key's action runs first.
        self.call_later(self._draw)

    def _painter(self) -> Painter:
        return Painter(self._palettes[0], self.state.glyphs, self.console.color_system)

    def _draw(self) -> None:
        self.canvas.show(frame(self.state, *self.size), self.size.width)

    def _receive(self, update: Update) -> None:
        known = (
            {(each.target, each.limit) for each in self.state.update.breaches if each.decided}
            if self.state.update
            else set()
        )
        if any(each.decided and (each.target, each.limit) not in known for each in update.breaches):
            self.bell()
        self.state.receive(update)

    def _say(self, text: str) -> None:
        def clear() -> None:
            if self.state.notice == text:
                self.state.notice = ""
                self._draw()

        self.state.notice = text
        if text:
            self.set_timer(_NOTICE_S, clear)

    def _type_marker(self, name: str, event: events.Key) -> None:
        if event.key == "enter":
            self._markers += 1
            self.feed.mark(name.strip() or f"mark {self._markers}")
        if event.key in ("enter", "escape"):
            self.state.marker = None
        elif event.key == "backspace":
            self.state.marker = name[:-1]
        elif event.is_printable and event.character:
            self.state.marker = (name + event.character)[:_LONGEST_MARKER]

    def action_page(self, page: Page) -> None:
        self.state.open("overview" if self.state.page == page else page)

    def action_explain(self) -> None:
        from phasetop.widgets.pages.explain import term_index

        view = self.state.view()
        first = view.snapshot.findings[0].id if view and view.snapshot.findings else None
        self.state.term = term_index(first) or self.state.term
        self.action_page("explain")

    def action_go_back(self) -> None:
        state = self.state
        run = state.probes.get(state.chosen[0])
        if run and run.running and state.page in ("probe", "overview"):
            run.cancel()
        else:
            state.open("fleet" if state.page == "overview" and len(state.snapshots) > 1 else "overview")

    def action_confirm(self) -> None:
        if self.state.update and not self.state.snapshots:
            self.exit(WANTS_DEMO)
        elif self.state.page == "probe":
            self.state.probes[self.state.chosen[0]].start()
        elif self.state.page == "fleet":
            self.state.open("overview")

    def action_probe(self) -> None:
        from phasetop.widgets.pages.probe_run import ProbeRun

        state, index = self.state, self.state.chosen[0]
        if self.feed.session is None or not state.snapshots:
            self._say("There is no live server to probe.")
            return
        run = state.probes.setdefault(index, ProbeRun(self.feed.session, index, self.from_any_thread))
        # Coming back to a result does not replace it.
        if state.page == "probe" or run.result is None or run.result.failed:
            run.start()
        state.open("probe")

    def action_pause(self) -> None:
        self.feed.toggle_pause()

    def action_next_theme(self) -> None:
        self._palettes.append(self._palettes.pop(0))
        self.canvas.use(self._painter())
        self._say(f"Theme: {self._palettes[0].name}")

    def action_sort(self) -> None:
        self.state.order = SORT_ORDERS[(SORT_ORDERS.index(self.state.order) + 1) % len(SORT_ORDERS)]

    def action_move(self, steps: int) -> None:
        state = self.state
        if state.page == "explain":
            state.term, state.scroll = state.term + steps, 0
        elif state.page == "fleet" and state.snapshots:
            choices = [entry.choice for entry in entries(state.snapshots, state.order)]
            at = choices.index(state.chosen) if state.chosen in choices else 0
            state.choose(choices[min(max(at + steps, 0), len(choices) - 1)])
        else:
            state.scroll += steps

    def action_turn(self, pages: int) -> None:
        rows = pages * max(self.size.height - 7, 1)
        if self.state.page == "fleet":
            self.action_move(rows)
        else:
            self.state.scroll += rows

    def action_step(self, ticks: int) -> None:
        if self.state.page == "probe":
            self.state.probes[self.state.chosen[0]].choose(1 if ticks > 0 else -1)
        else:
            self.feed.step(ticks)

    def action_to_end(self, direction: int) -> None:
        self.feed.step(direction * math.inf)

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
            self.state.marker = ""

    def action_write(self) -> None:
        self.feed.save()
