"""Scripted connections, and the counters that the kernel would give for them."""

import itertools
import math
from dataclasses import dataclass, field

from phasetop.collectors.readings.request import RequestReading
from phasetop.collectors.sockets.kernel import Ends, Sample
from phasetop.collectors.sockets.tracker import Layout, Tracker

PORT, RUNNER = 8000, 40000
KERNEL_TICK_S = 0.004
HEADERS, ROLE, PING, CHUNK = 160, 200, 22, 190  # sizes in bytes
# What goes out before the first token: on arrival, and when a slot is free.
FRAMINGS = {
    "held": ((), ()),
    "early-headers": ((HEADERS,), ()),
    "early-role": ((HEADERS, ROLE), ()),
    "early-events": ((HEADERS, 420, 430), ()),
    "late-headers": ((), (HEADERS,)),
    "pings": ((), (HEADERS, PING)),
}
_cookies = itertools.count(1)


@dataclass
class Sent:
    began_s: float
    ttft_s: float
    tokens_per_s: float
    ended_s: float


@dataclass
class Link:
    """One connection. Each write is one segment."""

    port: int = PORT
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    closed_s: float = math.inf
    server_closes: bool = False
    cookie: int = field(default_factory=lambda: next(_cookies))

    @property
    def ends(self):
        ports = self.port.to_bytes(2, "big") + (self.cookie % 65536).to_bytes(2, "big")
        return Ends(2, ports + bytes([127, 0, 0, 1, *[0] * 12] * 2))

    def ask(self, time_s, size, reply_size, takes_s=0.001):
        self.inputs.append((time_s, size))
        self.outputs.append((time_s + takes_s, reply_size))
        return self

    def stream(self, time_s, tokens, rate, prefill_s=0.5, wait_s=0.0, framing="held", random=None, ends=True):
        on_arrival, on_start = FRAMINGS[framing]
        self.inputs.append((time_s, 700 + (random.randrange(300) if random else 0)))
        self.outputs += [(time_s + 0.002, size) for size in on_arrival]
        self.outputs += [(time_s + wait_s + 0.002, size) for size in on_start]
        first_s = at_s = time_s + wait_s + prefill_s
        if not (on_arrival or on_start):
            self.outputs.append((first_s, HEADERS))
        for number in range(tokens):
            at_s += bool(number) * (random.uniform(0.9, 1.1) if random else 1) / rate
            self.outputs.append((at_s, CHUNK + (random.randrange(-3, 4) if random else 0)))
        self.outputs += [(at_s + 0.0002, size) for size in (170, 19, 5) if ends]
        return Sent(time_s, first_s - time_s, (tokens - 1) / (at_s - first_s), at_s + 0.0002)

    def close(self, time_s, by_server=False):
        self.closed_s, self.server_closes = time_s, by_server
        return self

    def sample(self, time_s):
        until_s = min(time_s, self.closed_s)
        inputs, outputs = ([each for each in events if each[0] <= until_s] for events in (self.inputs, self.outputs))
        opened_s = self.inputs[0][0]

        def age_s(events):
            ticks = math.floor(time_s / KERNEL_TICK_S) - math.floor(
                (events[-1][0] if events else opened_s) / KERNEL_TICK_S
            )
            return ticks * KERNEL_TICK_S

        sizes_in, sizes_out = (sum(size for _, size in events) for events in (inputs, outputs))
        counts = (len(inputs), sizes_in, len(outputs), sizes_out, 0)
        return Sample(self.cookie, self.ends, *counts, age_s(inputs), age_s(outputs), 32768, gone=until_s < time_s)


def watch(links, until_s, from_s=0.0, layout=None, period_s=0.1, busy=False):
    """A reading for each second."""
    tracker = Tracker(layout or Layout(PORT), from_s, itertools.count(1))
    closed_first = {link.ends for link in links if link.server_closes}.__contains__
    readings, looks = [], round((until_s - from_s) / period_s)
    for look in range(looks + 1):
        time_s = from_s + look * period_s
        open_ones = [link for link in links if link.inputs[0][0] <= time_s and link.closed_s > time_s - period_s]
        tracker.update([link.sample(time_s) for link in open_ones], time_s, closed_first)
        if look % round(1 / period_s) == 0 or look == looks:
            in_flight, ended = tracker.take(time_s, busy, is_last=look == looks)
            readings.append(RequestReading(time_s, "sockets", in_flight, ended, shows_queue=tracker.shows_queue))
    return readings


def finished(readings):
    return sorted((request for reading in readings for request in reading.finished), key=lambda each: each.began_s)
