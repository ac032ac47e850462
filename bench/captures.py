"""Plays a capture of a real server through the collectors and the analysis, on a clock of its own."""

import functools
import json
import lzma
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.models.locate import find_shape
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.transport.address import parse_address
from phasetop.collectors.transport.http import Endpoint, Reply, ReplyTimeout, TransportError
from phasetop.monitor.pipeline import ModelReading, TargetAnalysis, TargetSetup
from phasetop.monitor.snapshot.server import Snapshot

FOLDER = Path(__file__).parent.parent / "tests" / "captures"
PHASES_S = (0.05, 0.3, 0.55, 0.8)  # where in each second the polls fall


@dataclass(frozen=True)
class Capture:
    replies: dict[str, list[dict]]
    truth: dict

    @property
    def end_s(self) -> float:
        return max(row["t"] for rows in self.replies.values() for row in rows)


def names(engine: str) -> list[str]:
    return sorted(f"{engine}/{path.name.split('.')[0]}" for path in (FOLDER / engine).glob("*.jsonl.xz"))


@functools.lru_cache(maxsize=2)
def load(name: str) -> Capture:
    replies = defaultdict(list)
    with lzma.open(FOLDER / f"{name}.jsonl.xz", "rt") as lines:
        for row in map(json.loads, lines):
            replies[row["path"]].append(row)
    with lzma.open(FOLDER / f"{name}.truth.json.xz", "rt") as truth:
        return Capture(dict(replies), json.load(truth))


class CaptureEndpoint(Endpoint):
    """Answers with the reply that was asked for last. One that the server held back is held back as long."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(parse_address("8000"))
        self.capture = capture
        self.now_s = 0.0
        self.clock = lambda: self.now_s
        self.asked: list[str] = []

    def get(self, path, timeout_s=5.0):
        return self.get_patiently([path], lambda: True)[0]

    def post(self, path, body, timeout_s=5.0):
        return self.get(path)

    def get_patiently(self, paths, still_alive):
        self.asked += paths
        sent_s, rows = self.now_s, [self._row(path.partition("?")[0]) for path in paths]
        answered_s = max(row["t"] for row in rows)
        while self.now_s + 1 < answered_s:
            self.now_s += 1
            if not still_alive():
                raise ReplyTimeout("The server gave no reply.")
        self.now_s = max(self.now_s, answered_s)
        if any(row["status"] == 0 for row in rows):
            raise TransportError("The server refused the connection.")
        return [Reply(row["status"], row["body"], sent_s, self.now_s) for row in rows]

    def _row(self, path: str) -> dict:
        rows = self.capture.replies.get(path, [{"t": 0.0, "status": 404, "body": "{}"}])
        asked = [row for row in rows if row.get("t_sent", row["t"]) <= self.now_s]
        return asked[-1] if asked else rows[0] | {"t": 0.0}


def play(name: str, interval_s: float = 1.0, offset_s: float = 0.05, window_s: float = 10.0) -> list[Snapshot]:
    """One snapshot for each poll, and for each second spent waiting behind a batch."""
    endpoint = CaptureEndpoint(load(name))
    analysis = TargetAnalysis(TargetSetup(endpoint.address.url, name, window_s, interval_s))
    analysis.add(ModelReading(find_shape(ModelHints(given=str(FOLDER / "config.json"), key_type="auto"))))
    snapshots = []

    def take(reading):
        analysis.add(reading)
        snapshots.append(analysis.tick(reading.time_s))

    source = EngineSource(endpoint, on_waiting=take)
    # Within the first second, the offset is only the polls' phase. A later one attaches in the middle of the load.
    endpoint.now_s = offset_s if offset_s >= 1 else min(offset_s, PHASES_S[0])
    while endpoint.now_s < endpoint.capture.end_s + interval_s:
        take(source.read())
        endpoint.now_s = offset_s + interval_s * (math.floor((endpoint.now_s - offset_s) / interval_s + 1e-6) + 1)
    return snapshots
