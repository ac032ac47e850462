import random
import re

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from bench import captures
from phasetop.monitor.formats import numbers
from phasetop.themes.glyphs import ASCII, CONSOLE, UNICODE
from phasetop.themes.palettes import BUILT_IN, NO_COLOUR
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State
from tests.widgets.screens import FLEETS, gone_down, screen, simulated, vllm

SIZES = [(60, 15), (80, 24), (100, 30), (120, 40), (149, 33), (160, 48), (200, 60), (250, 70)]
TINY = [(1, 1), (5, 40), (19, 5), (40, 10), (56, 13), (300, 3)]
PAGES = ["overview", "fleet", "diagnosis", "explain", "requests", "hardware", "help"]


@pytest.mark.parametrize("name", FLEETS)
def test_every_page_fills_every_size_exactly_and_holds_only_text(name):
    snapshots = FLEETS[name]()
    for width, height in SIZES + TINY:
        for page in PAGES:
            lines = screen(snapshots, width, height, page)
            assert [cell_len(line) for line in lines] == [width] * height
            assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_the_verdict_and_the_headline_figures_are_there_at_every_size(width, height):
    snapshot = simulated("queueing")
    text = "\n".join(screen((snapshot,), width, height))
    for words in ("SIMULATED", "Queueing", "TTFT", "ITL", "KV pool", "cache hit", "GB/s", "throttling", "q quit"):
        assert words in text
    assert numbers.duration(snapshot.now.ttft.mean_s) in text
    assert numbers.percent(snapshot.kv_occupancy) in text
    assert "~" + numbers.percent(snapshot.now.prefill_share) in text


def test_markup_from_a_server_is_shown_as_typed():
    assert "[bold red]x" in screen((vllm("[bold red]x").tick(),), 120, 40)[0]


def test_what_a_build_lacks_is_a_dash_with_the_way_to_get_it():
    text = "\n".join(screen((captures.play("llamacpp/single-stream")[5],), 80, 24))
    assert re.search(r"KV pool +─+ +–", text)
    assert "Upgrade" in text


def test_a_server_that_is_down_keeps_its_last_figures_with_their_age():
    text = "\n".join(screen((gone_down(),), 80, 24))
    assert all(words in text for words in ("■ down", "data 5 s ago", "It refused the connection.", "123 tok/s"))


def test_throttling_is_named_in_words():
    assert re.search(r"[▲■] throttling: \w", "\n".join(screen((simulated("thermal-throttling"),), 80, 24)))


@pytest.mark.parametrize("name", ["fleet", "llamacpp", "throttled"])
def test_ascii_and_the_linux_console_get_only_characters_that_they_have(name):
    snapshots = FLEETS[name]()
    for page in PAGES:
        lines = screen(snapshots, 160, 48, page, ASCII)
        assert all(line.isascii() and len(line) == 160 for line in lines)
        if name != "fleet":
            assert "".join(lines[:-1]).count("?") == (page == "help")
            "".join(screen(snapshots, 160, 48, page, CONSOLE)).translate(dict.fromkeys(map(ord, "▲▼●○→←↑↓×"))).encode(
                "cp437"
            )


def test_a_fleet_opens_on_its_table_with_its_totals():
    one = simulated("queueing")
    state = State()
    state.receive(Update((one, replace(one, name="second"))))
    text = "".join(text for row in frame(state, 100, 24) for text, _ in row)
    assert f"{2 * one.running:.0f} running" in text
    assert "second" in text


def test_without_colour_no_colour_is_sent():
    state = State()
    state.receive(Update((simulated("queueing"),)))
    painter = Painter(NO_COLOUR, UNICODE)
    sent = "".join(painter.ansi(painter.runs(row, 120)) for row in frame(state, 120, 40))
    assert set(";".join(re.findall(r"\x1b\[([\d;]*)m", sent)).split(";")) <= {"", "1", "2", "7", "22", "27", "39"}


def test_only_what_changed_in_a_row_is_sent():
    painter = Painter(BUILT_IN[0], UNICODE)
    before, after = (painter.runs([("label ", "muted"), (value, "text")], 8) for value in ("41", "42"))
    assert painter.ansi(after, after) == ""
    assert re.fullmatch(r"\x1b\[8G\x1b\[[\d;]+m2\x1b\[m", painter.ansi(after, before))


def test_sending_only_the_changes_leaves_the_same_row_on_the_screen():
    def shown_after(sent, cells):
        column, colour = 0, None
        for move, codes, character in re.findall(r"\x1b\[(\d+)G|\x1b\[([\d;]*)m|(.)", sent):
            column = int(move) - 1 if move else column
            colour = next(iter(re.findall(r"38;2;\d+;\d+;\d+", codes)), colour)
            if character:
                cells[column], column = (character, colour if character != " " else None), column + 1
        return cells

    painter, chance, before, cells = Painter(BUILT_IN[0], UNICODE), random.Random(1), [], {}
    for _ in range(300):
        row = [
            ("".join(chance.choices("██▄ a", k=chance.randrange(4, 7))), role) for role in ("decode", "muted", "decode")
        ]
        runs = painter.runs(row, 20)
        cells, before = shown_after(painter.ansi(runs, before), cells), runs
        assert cells == shown_after(painter.ansi(runs), {})
