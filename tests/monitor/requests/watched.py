"""A server with scripted requests, watched through the ordinary analysis."""

from msgspec.structs import replace

from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.request import TIMED_BY_SOCKETS, CacheMiss, PromptChange, Request, RequestReading
from phasetop.monitor.pipeline import TargetAnalysis, TargetSetup


def without_metrics(time_s):
    return EngineReading(time_s, "no_metrics", "It has none.", ServerInfo("openai", "mlx-lm", model="small"))


def stream(number, began_s, ttft_s=1.0, tokens=101, rate=50, source="sockets", **more):
    first_s = began_s + ttft_s
    last_s = first_s + (tokens - 1) / rate
    estimated = TIMED_BY_SOCKETS if source == "sockets" else frozenset()
    times = {"first_token_s": first_s, "last_token_s": last_s, "ended_s": last_s}
    return Request(number, source, began_s, **times, output_tokens=tokens, estimated=estimated, streams=True, **more)


def so_far(request, time_s):
    """As its source would see it while it is in flight."""
    started_s = request.started_s if (request.started_s or 0) <= time_s else None
    unknown = {"ended_s": None, "outcome": None, "prompt_tokens": None, "cached_tokens": None, "started_s": started_s}
    if request.first_token_s is None or request.first_token_s > time_s:
        return replace(request, **unknown, first_token_s=None, last_token_s=None, output_tokens=None, streams=None)
    gaps = int((time_s - request.first_token_s) * request.decode_tokens_per_s)
    last_s = request.first_token_s + gaps / request.decode_tokens_per_s
    return replace(request, **unknown, last_token_s=last_s, output_tokens=gaps + 1)


class Watched:
    def __init__(self, engine=without_metrics):
        self.engine, self.analysis = engine, TargetAnalysis(TargetSetup("http://127.0.0.1:8080", "server"))

    def see(self, reading):
        self.analysis.add(self.engine(reading.time_s))
        self.analysis.add(reading)
        return self.analysis.tick(reading.time_s)

    def run(self, requests, seconds, **more):
        """A snapshot for each second from 100."""
        snapshots = []
        for time_s in range(100, 101 + seconds):
            in_flight = tuple(so_far(each, time_s) for each in requests if each.began_s <= time_s < each.ended_s)
            ended = tuple(each for each in requests if time_s - 1 < each.ended_s <= time_s)
            source = requests[0].source if requests else "sockets"
            snapshots.append(self.see(RequestReading(float(time_s), source, in_flight, ended, **more)))
        return snapshots

    def through_proxy(self):
        """The snapshot in which a request with every field has ended."""
        counts = {"prompt_tokens": 1200, "cached_tokens": 200, "truncated_from_tokens": 3000, "http_status": 200}
        change, miss = PromptChange(1, "messages[0]", 2496, "system"), CacheMiss("text_changed", 1, 900, 0.8)
        more = {"client": "aider", "model": "small", "outcome": "ok", "worst_gap_s": 0.05, "server_load_s": 0.1}
        request = stream(
            2, 100.5, source="proxy", started_s=100.7, prompt_change=change, cache_miss=miss, **counts, **more
        )
        return self.run([request], 4, listens_at="http://127.0.0.1:8081")[-1]
