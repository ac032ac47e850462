"""What each page shows: whole frames against golden text, and figures against values worked out on paper."""

import colorsys
import re
from operator import attrgetter

import pytest
from msgspec.structs import replace
from rich.color import Color

from phasetop.monitor.formats import numbers
from phasetop.monitor.limits.watch import Breach
from phasetop.monitor.snapshot.server import ChartPoint
from phasetop.themes.glyphs import UNICODE
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.draw.time_axis import TimeAxis
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State
from tests.monitor.recording.runs import Scripted
from tests.widgets.screens import FLEETS, as_text, screen, simulated

FRAMES = [
    ("overview", "queueing", 60, 15),
    ("overview", "queueing", 80, 24),
    ("overview", "queueing", 160, 48),
    ("overview", "queueing", 40, 10),
    ("overview", "throttled", 120, 40),
    ("overview", "llamacpp", 80, 24),
    ("overview", "ollama", 80, 24),
    ("overview", "down", 80, 24),
    ("overview", "none", 80, 24),
    ("diagnosis", "queueing", 80, 30),
    ("explain", "queueing", 80, 24),
    ("requests", "llamacpp", 80, 24),
    ("requests", "agent", 100, 20),
    ("overview", "agent", 80, 24),
    ("diagnosis", "queueing", 160, 48),
    ("hardware", "throttled", 100, 30),
    ("fleet", "four", 120, 12),
    ("fleet", "replicas", 80, 12),
    ("help", "queueing", 80, 30),
]


@pytest.mark.parametrize(("page", "servers", "width", "height"), FRAMES)
def test_the_frame_is_as_in_its_golden_file(golden, page, servers, width, height):
    lines = screen(FLEETS[servers](), width, height, page)
    golden.check_text(f"{page}-{servers}-{width}x{height}", "".join(line.rstrip() + "\n" for line in lines))


def test_each_figure_stands_beside_its_own_label():
    server = Scripted()
    server.work(20, ttft_s=0.2)
    snapshot = server.work(1, ttft_s=2.0, waiting=3)  # 2 of the window's 20 first tokens, so p95 but not p50
    text = "\n".join(screen((snapshot,), 80, 24))
    for pattern in (
        r"prefill +600 tok/s",
        r"decode +200 tok/s",
        r"prefill 25% .* 75% decode",
        r"4 running · 3 waiting",
        r"TTFT +380 ms +p95 1–2.5 s",
        r"ITL +20 ms +p95 10–25 ms",
        r"KV pool .* 30%",
        r"cache hit .* 25%",
    ):
        assert re.search(pattern, text), pattern


def test_the_ceiling_is_the_cards_and_what_is_set_against_it_is_marked_as_an_estimate():
    assert re.search(r"~\d+ of 1,008 GB/s .* ~\d+%", "\n".join(screen((simulated("queueing"),), 80, 24)))


def test_a_chart_rises_with_its_figure():
    server = Scripted()
    server.work(30, tokens=100)
    lines = screen((server.work(10, tokens=400),), 80, 24)
    top = next(line for line in lines if re.search(r"decode +400 tok/s", line))
    assert re.search(r"400┤ +█{8} │$", top)


def test_one_users_large_figure_is_their_own_speed():
    text = "\n".join(screen(FLEETS["agent"](), 80, 24))
    assert re.search(r"decode +~20 tok/s.*\n.* ~\d+ overall", text)


def test_a_request_has_its_client_its_stages_and_its_figures_in_one_row():
    text = "\n".join(screen(FLEETS["agent"](), 100, 20, "requests"))
    assert re.search(r" 2 aider +╌+▃+▆+ +4.0 s +20 +41 ▲ reread", text)
    assert re.search(r" 3 curl .* ■ 400", text)


@pytest.mark.parametrize("page", ["overview", "hardware", "diagnosis"])
def test_every_chart_has_the_same_span_and_clock_times(page):
    text = "\n".join(screen((simulated("queueing"),), 160, 48, page))
    assert set(re.findall(r"last (\d+ s)", text)) == {"60 s"}
    assert "╵00:01:30" in text


@pytest.mark.parametrize("width", [7, 48, 60, 131])
def test_a_moment_is_at_the_same_share_of_any_width_and_no_tick_is_left_out(width):
    for last in range(100, 160):
        history = [ChartPoint(number, running=number, number=number) for number in range(last + 1)]
        axis = TimeAxis(history, 60, width)
        values = axis.values(attrgetter("running"))
        assert (len(values), values == sorted(values)) == (width, True)
        assert values[0] == pytest.approx(last - 59, abs=90 / width + 1)
        assert axis.column_of(last - 30) == pytest.approx(width / 2 - 1, abs=1)
        assert values[axis.column_of(last - 30)] == pytest.approx(last - 30, abs=30 / width)


def test_findings_restarts_markers_and_limits_show_on_the_axis():
    server = Scripted()
    server.work(30)
    snapshot = server.work(20, waiting=9)
    history = [*snapshot.history]
    history[3], history[12] = replace(history[3], restarted=True), replace(history[12], marker="step")
    snapshot, state = replace(snapshot, history=tuple(history)), State()
    state.receive(Update((snapshot,), breaches=(Breach("", snapshot.name, True),)))
    text = "\n".join(as_text(frame(state, 160, 48), 160))
    assert re.search(r"◐restart .*▼step .*▲queueing .*■ │", text)


def test_stepping_back_keeps_the_charts_and_draws_one_cursor_with_the_values_of_that_moment():
    server, state = Scripted(), State()
    earlier = server.work(30, tokens=100)
    state.receive(Update((server.work(10, tokens=400),)))
    state.receive(Update((earlier,), paused=True, position="10 s ago"))
    text = "\n".join(as_text(frame(state, 160, 48), 160))
    assert re.search(r"400┤ +100│█+ │", text)
    assert {"600", "200ms", "30%"} <= set(re.findall(r"(\d+(?:ms|%)?)│", text)), text


def test_the_footer_offers_every_page_at_80_columns():
    footer = screen((simulated("queueing"),), 80, 24)[-1]
    assert all(word in footer for word in ("r requests", "d diagnosis", "h hardware", "p probe", "e explain"))


def test_no_reason_for_a_missing_figure_is_given_twice():
    text = " ".join(screen(FLEETS["ollama"](), 200, 55))
    assert text.count("Ollama's API has no live figures") == 1


@pytest.mark.parametrize("page", ["hardware", "diagnosis", "explain"])
def test_a_large_screen_is_not_left_half_empty(page):
    last_rows = screen((simulated("queueing"),), 160, 48, page)[-12:-2]
    assert sum(bool(row[31:-1].strip()) for row in last_rows) >= 3


def test_shares_add_up_to_100():
    assert numbers.percents([1, 1, 1]) == ["34%", "33%", "33%"]


def test_a_gradient_keeps_its_hue_in_256_colours():
    painter = Painter(BUILT_IN[0], UNICODE, "256")
    for role in ("prefill", "decode", "cache", "bandwidth"):
        fronts = [painter.runs([("█", f"{role}/{strength}")], 1)[0][1].front for strength in (100, 85, 70, 55)]
        hues = [colorsys.rgb_to_hsv(*Color.parse(front).get_truecolor()) for front in fronts]
        assert all(abs(hue - hues[0][0]) < 0.06 and saturation > 0.2 for hue, saturation, _ in hues), role
