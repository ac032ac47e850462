"""Servers to draw, and the screen as plain text."""

import functools

from msgspec.structs import replace

from bench import captures
from bench.simulated import Simulated
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.request import CacheMiss, PromptChange, Request, RequestReading
from phasetop.collectors.transport.http import TransportError
from phasetop.demo.scenarios import SCENARIOS
from phasetop.monitor.pipeline import TargetAnalysis, TargetSetup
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


def agent():
    """An Ollama behind the proxy: a request that was read, one whose prompt changed, one that failed, one in flight."""
    analysis = TargetAnalysis(TargetSetup("http://127.0.0.1:11434", "127.0.0.1:11434"))

    def request(number, began_s, client="aider", **more):
        timed = {"first_token_s": began_s + 4, "last_token_s": began_s + 6, "ended_s": began_s + 6, "output_tokens": 41}
        usual = timed | {"outcome": "ok", "server_prefill_s": 2.0, "prompt_tokens": 900, "streams": True}
        return Request(number, "proxy", began_s, client, "qwen3:8b", **usual | more)

    changed = {"prompt_change": PromptChange(1, "messages[0]", 2496, "system")}
    ended = {
        106: request(1, 100),
        113: request(2, 107, cache_miss=CacheMiss("text_changed", 1, 800, 0.3), **changed),
        114: Request(3, "proxy", 113.5, "curl", ended_s=113.6, outcome="error", http_status=400, failure="HTTP 400."),
    }
    for time_s in range(100, 146):
        so_far = {
            "last_token_s": time_s,
            "output_tokens": 1 + 20 * (time_s - 138),
            "estimated": frozenset({"output_tokens"}),
        }
        in_flight = (request(4, 134, ended_s=None, outcome=None, server_prefill_s=None, **so_far),) * (time_s >= 138)
        analysis.add(
            EngineReading(time_s, "no_metrics", "It has none.", ServerInfo("ollama", "Ollama", model="qwen3:8b"))
        )
        finished = (ended[time_s],) if time_s in ended else ()
        analysis.add(RequestReading(time_s, "proxy", in_flight, finished, listens_at="http://127.0.0.1:8081"))
        snapshot = analysis.tick(time_s)
    return snapshot


FLEETS = {
    "agent": lambda: (agent(),),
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
