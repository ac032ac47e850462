"""Presses keys in the real app, and reads the screen."""

import asyncio
import itertools
import re
from types import SimpleNamespace

import pytest
from textual import events

from phasetop.collectors.readings.request import Excerpt
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.app import Dashboard
from phasetop.widgets.feeds import Feed, Update
from phasetop.widgets.keys import KEYS
from phasetop.widgets.pages.table import PAGES
from phasetop.widgets.state import State
from tests.widgets.screens import agent, as_text, four_servers, simulated


class StillFeed(Feed):
    """Shows one update for ever, and lists what it is asked to do."""

    def __init__(self, snapshots):
        super().__init__(1.0)
        self.latest, self.asked = Update(tuple(snapshots)), []

    def _run(self):
        raise AssertionError("It is never started.")

    def stop(self):
        self.asked.append("stop")

    def toggle_pause(self):
        self.asked.append("pause")

    def step(self, ticks):
        self.asked.append(ticks)


def after(feed, *keys, size=(80, 24)):
    async def press():
        app = Dashboard(feed, BUILT_IN, State())
        async with app.run_test(size=size) as pilot:
            for key in keys:
                await (key(pilot) if callable(key) else pilot.press(key))
            await pilot.pause()
            return "\n".join(as_text(app.canvas.rows, size[0]))

    return asyncio.run(press())


def one_server():
    return StillFeed([simulated("queueing")])


def names_in_order(text):
    return "".join(re.findall(r"^│ [ ▸] (\w) ", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("key", "title"),
    [
        ("d", "Diagnosis"),
        ("e", "Explain"),
        ("r", "Requests"),
        ("h", "Hardware"),
        ("f", "Fleet"),
        ("?", "Keys and signs"),
    ],
)
def test_a_key_opens_its_page_and_the_same_key_or_escape_closes_it(key, title):
    assert f"─ {title} " in after(one_server(), key)
    assert "─ Phase " in after(one_server(), key, key)
    assert "─ Phase " in after(one_server(), key, "escape")


def test_the_diagnosis_page_shows_the_finding_with_its_fix():
    text = after(one_server(), "d")
    assert re.search(r"│ ▲ Queueing: \d+ wait", text)
    assert re.search(r"fix +Start it with --max-num-seqs \d+", text)


def test_the_arrows_and_the_page_keys_scroll():
    def body(*keys):
        return [line[1:-1] for line in after(one_server(), "?", *keys, size=(80, 12)).splitlines()[3:-2]]

    top = body()
    assert body("down")[:-1] == top[1:]
    assert body("j", "j", "k") == body("down")
    assert body("pagedown")[:2] == top[5:]
    assert body("pagedown", "pageup") == body("up") == top


def test_explain_opens_on_the_finding_and_the_arrows_choose_another_term():
    assert "▸ Queueing" in after(one_server(), "e")
    assert "▸ Prefill stalls" in after(one_server(), "e", "down")
    assert "▸ Prefix cache defeated" in after(one_server(), "e", "up")


def test_the_fleet_lists_the_worst_first_and_s_sorts_it_otherwise():
    assert names_in_order(after(StillFeed(four_servers()))) == "dcba"
    assert names_in_order(after(StillFeed(four_servers()), "s")) == "abcd"
    assert names_in_order(after(StillFeed(four_servers()), "s", "s", "s"))[0] == "c"  # the longest queue


def test_the_arrows_choose_a_server_enter_opens_it_and_escape_returns():
    assert "▸ c " in after(StillFeed(four_servers()), "up")
    assert "Queueing" in after(StillFeed(four_servers()), "up", "enter").splitlines()[1]
    assert "─ Fleet " in after(StillFeed(four_servers()), "enter", "escape")


def test_the_keys_for_time_reach_the_feed():
    feed = one_server()
    after(feed, "left", "right", "shift+left", "shift+right", "home", "end", "space")
    assert feed.asked == [-5, 5, -60, 60, -float("inf"), float("inf"), "pause", "stop"]


def test_plus_and_minus_change_the_span_of_the_charts():
    spans = [re.search(r"last (\S+ \w+)", after(one_server(), *keys))[1] for keys in ("+", "", "-")]
    assert spans == ["30 s", "60 s", "3.0 min"]


def test_t_changes_the_theme():
    assert "Theme: light" in after(one_server(), "t")


def test_a_key_that_needs_a_live_server_says_so():
    assert "There is no live server to probe." in after(one_server(), "p")
    assert "A replay cannot be marked." in after(one_server(), "m")


def ids_in_order(text):
    return "".join(re.findall(r"^│ +▸?(\d) \w", text, re.MULTILINE))


def with_proxy(in_flight=0):
    feed = StillFeed([agent()])
    proxy = SimpleNamespace(excerpt=lambda _: Excerpt("It is 10:", "09.", "10."), in_flight=lambda: in_flight)
    feed.session = SimpleNamespace(proxy=proxy, want_requests=feed.asked.append)
    feed.mark = feed.asked.append
    return feed


def test_requests_can_be_sorted_searched_and_opened():
    assert ids_in_order(after(with_proxy(), "r")) == "4321"
    assert ids_in_order(after(with_proxy(), "r", "s", "s", "s")) == "4213"  # the longest first
    assert ids_in_order(after(with_proxy(), "r", "/", *"CURL", "enter")) == "3"
    assert ids_in_order(after(with_proxy(), "r", "/", *"curl", "escape")) == "4321"
    opened = after(with_proxy(), "r", "end", "up", "enter")
    assert "Request 2 matched request 1 up to the system message, character 2,496." in opened
    assert "was …It is 10:09." in opened


def test_the_sockets_are_wanted_while_the_requests_page_is_open():
    feed = with_proxy()
    after(feed, "r", "r")
    assert [wanted for wanted, _ in itertools.groupby(feed.asked)] == [False, True, False, "stop"]


def test_a_click_opens_a_request_and_the_wheel_moves():
    def wheel(pilot):
        pilot.app.canvas.post_message(events.MouseScrollDown(pilot.app.canvas, 5, 5, 0, 0, 0, False, False, False))
        return pilot.pause()

    row = next(y for y, line in enumerate(after(with_proxy(), "r").splitlines()) if " 3 curl" in line)
    assert "─ Request 3 " in after(with_proxy(), "r", lambda pilot: pilot.click(offset=(20, row)))
    assert "▸3 curl" in after(with_proxy(), "r", wheel, wheel)


def test_quitting_with_requests_in_the_proxy_asks_first():
    assert "Quitting cuts off" in after(with_proxy(in_flight=1), "q")
    assert "q quit" in after(with_proxy(in_flight=1), "q", "n")


def test_a_markers_name_can_be_pasted():
    def paste(pilot):
        pilot.app.post_message(events.Paste("16\nclients\x1b"))
        return pilot.pause()

    feed = with_proxy()
    after(feed, "m", paste, "enter")
    assert "16 clients" in feed.asked


def test_home_and_end_scroll_a_page_and_leave_time_alone():
    feed = one_server()
    assert "old, and shown with its age" in after(feed, "?", "end")
    assert "f          fleet" in after(feed, "?", "end", "home")
    assert set(feed.asked) == {"stop"}


def test_slash_searches_the_glossary_from_any_page():
    assert "▸ Held in the queue" in after(one_server(), "/", *"lora")


def test_help_lists_every_key_and_every_key_has_its_action():
    text = after(one_server(), "?", size=(160, 48))
    assert all(f"│ {shown} " in text for shown in (*(key.shown for key in KEYS), *(page.key for page in PAGES[1:])))
    assert all(hasattr(Dashboard, f"action_{each.action.partition('(')[0]}") for each in Dashboard.BINDINGS)
