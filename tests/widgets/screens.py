"""Servers to draw, and the screen as plain text."""

import functools
from dataclasses import replace

from bench import captures
from bench.simulated import Simulated
from phasetop.collectors.transport.http import TransportError
from phasetop.demo.scenarios import SCENARIOS
from phasetop.themes.glyphs import UNICODE
from phasetop.themes.palettes import BUILT_IN
from phasetop.widgets.draw.painting import Painter
from phasetop.widgets.feeds import Update
from phasetop.widgets.frame import frame
from phasetop.widgets.state import State
from tests.collectors.engines import test_vllm
from tests.servers import Watched, models

HOSTILE = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\x9b31m 模型名称 \u202eab\u05d0\u05d1 👩‍👩‍👧 e\u0301\r\n"


@functools.cache
def simulated(name):
    return Simulated(SCENARIOS[name]).watch(70)[-1]


def vllm(model="model"):
    return Watched({"/v1/models": models("vllm", model), "/metrics": test_vllm.scrape(**test_vllm.latencies())})


def gone_down():
    server = vllm()
    server.tick()
    server.tick(metrics=test_vllm.scrape(generation_tokens_total=123))
    return [server.tick(metrics=TransportError("It refused the connection.")) for _ in range(5)][-1]


def four_servers():
    """Healthy, queueing, down and idle, so that no order of the table is the order given."""
    snapshots = (simulated("healthy"), simulated("queueing"), gone_down(), simulated("idle"))
    return tuple(replace(each, name=name) for each, name in zip(snapshots, ("b", "c", "d", "a"), strict=True))


FLEETS = {
    "queueing": lambda: (simulated("queueing"),),
    "throttled": lambda: (simulated("thermal-throttling"),),
    "llamacpp": lambda: (captures.play("llamacpp/new-mixed")[17],),
    "ollama": lambda: (captures.play("ollama/chat")[5],),
    "replicas": lambda: (captures.play("vllm/data_parallel")[8],),
    "down": lambda: (gone_down(),),
    "hostile": lambda: (vllm(HOSTILE * 3).tick(),),
    "fleet": lambda: (*four_servers(), vllm(HOSTILE).tick()),
    "four": four_servers,
    "none": lambda: (),
}


def as_text(rows, width, glyphs=UNICODE):
    painter = Painter(BUILT_IN[0], glyphs)
    return ["".join(text for text, _ in painter.runs(row, width)) for row in rows]


def screen(snapshots, width, height, page="overview", glyphs=UNICODE):
    state = State(glyphs)
    state.receive(Update(snapshots))
    state.open(page)
    return as_text(frame(state, width, height), width, glyphs)
