"""Presses keys in the real app, and reads the screen."""

import asyncio
import re

import pytest

from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.app import Dashboard
from phasetop.widgets.feeds import Feed, Update
from phasetop.widgets.state import State
from tests.widgets.screens import as_text, four_servers, simulated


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
            await pilot.press(*keys)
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
    assert spans == ["24 s", "48 s", "3.2 min"]


def test_t_changes_the_theme():
    assert "Theme: light" in after(one_server(), "t")


def test_a_key_that_needs_a_live_server_says_so():
    assert "There is no live server to probe." in after(one_server(), "p")
    assert "A replay cannot be marked." in after(one_server(), "m")
