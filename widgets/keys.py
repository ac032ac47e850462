"""The keys that are not a page's own. The bindings, the footer, the help page and the manual follow from this table."""

from typing import Literal

from msgspec import Struct

_STEP_TICKS, _LEAP_TICKS = 5, 60


class Key(Struct, frozen=True):
    shown: str
    actions: dict[str, str]  # by Textual's names of the keys: a method of the app, less `action_`
    help: str
    hint: str | None = None  # its word in the footer of the overview
    where: Literal["live", "replay", "both"] = "both"


KEYS = (
    Key("space", {"space": "pause"}, "pause the screen; polling, recording and the proxy go on", "pause"),
    Key(
        "← →",
        {"left": f"step(-{_STEP_TICKS})", "right": f"step({_STEP_TICKS})"},
        "step back and forward in time; on the probe's page, choose a test",
        "time",
    ),
    Key(
        "shift ← →",
        {"shift+left": f"step(-{_LEAP_TICKS})", "shift+right": f"step({_LEAP_TICKS})"},
        f"step by {_LEAP_TICKS} ticks",
    ),
    Key("n", {"n": "next_finding"}, "in a replay, go to the next finding or outage", "next", "replay"),
    Key(
        "< >",
        {"less_than_sign,comma": "speed(-1)", "greater_than_sign,full_stop": "speed(1)"},
        "a slower or faster replay",
        "speed",
        "replay",
    ),
    Key("+ -", {"plus,equals_sign": "zoom(-1)", "minus": "zoom(1)"}, "a shorter or longer span for the charts", "span"),
    Key("m", {"m": "mark"}, "put a named marker on the time axis", "mark", "live"),
    Key("w", {"w": "write"}, "write the recent history to a file, to replay or report", "write", "live"),
    Key("t", {"t": "next_theme"}, "the next theme", "theme"),
    Key(
        "↑ ↓ k j", {"up,k": "move(-1)", "down,j": "move(1)"}, "scroll, or choose a row; the wheel and a click do so too"
    ),
    Key("pgup pgdn", {"pageup": "turn(-1)", "pagedown": "turn(1)"}, "scroll by a screen"),
    Key(
        "home end",
        {"home": "to_end(-1)", "end": "to_end(1)"},
        "the top or the bottom of a page; on the overview, the earliest moment or now",
    ),
    Key("enter", {"enter": "confirm"}, "open the chosen server or request, or run the chosen test"),
    Key("esc", {"escape": "go_back"}, "go back; in a probe, cancel it"),
    Key("s", {"s": "sort"}, "sort the fleet or the requests another way"),
    Key("/", {"slash": "search"}, "search the glossary or the requests"),
    Key("M", {"M": "toggle_mouse"}, "leave the mouse to the terminal, to select text; shift and drag does so too"),
    Key("ctrl-l", {"ctrl+l": "repaint"}, "draw the screen afresh"),
    Key("ctrl-z", {"ctrl+z": "suspend_process"}, "suspend; `fg` brings it back"),
    Key("q ctrl-c", {"q,ctrl+c": "leave"}, "quit"),
)
