"""What each page shows: whole frames against golden text, and figures against values worked out on paper."""

import re

import pytest

from tests.monitor.recording.runs import Scripted
from tests.widgets.screens import FLEETS, screen, simulated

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
    assert re.search(r"400┤ +█{10} │$", top)
