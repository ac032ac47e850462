"""The levels of concurrency that a load held, with the throughput and latency at each.

A test of n clients has n requests in flight at its peaks, and fewer whenever one is between requests. So a level is
the top that the load keeps returning to, and the climb to it and the drain after it are part of it.
"""

import math
from collections import deque

from msgspec import Struct, field

from phasetop.monitor.report.tally import Tally
from phasetop.monitor.serving.rates import ratio

LEAST_LEVEL_S = 2.5
_HELD = 0.7  # of the level: with fewer in flight, a tick is part of a climb, a dip or a drain
_SAME_LEVEL = 1.1
_STEP_DOWN_S, _SURE_STEP_DOWN_S = 4.5, 30.0  # at a lower load: with new requests arriving, and without
_STEADY = 1.5
_MOST_LEVELS = 12  # a load with no steps has more, and then neighbours are merged
_LONGEST_DIP_TICKS = 600


class LoadLevel(Struct):
    held: int  # requests in flight, running or waiting
    work: Tally = field(default_factory=Tally)  # while the level was held: for rates
    whole: Tally = field(default_factory=Tally)  # with its climbs and drains: for latency and outcomes

    def add(self, other: "LoadLevel") -> None:
        self.held = other.held if other.work.span_s > self.work.span_s else self.held
        self.work.add(other.work)
        self.whole.add(other.whole)

    @property
    def requests_per_s(self) -> float | None:
        """From the rate of tokens, since the requests of a short step all end in its drain."""
        tokens_each = ratio(self.whole.generated_tokens, self.whole.first_tokens)
        return ratio(self.work.decode_tokens_per_s, tokens_each)


class _Tick(Struct, frozen=True):
    work: Tally
    in_flight: int
    arrivals: float


def band_of(concurrency: float) -> tuple[int, int]:
    """1, 2, 3, 4, 5-6, 7-8, 9-12, 13-16 and so on."""
    count = math.ceil(concurrency)
    if count <= 4:
        return count, count
    width = 1 << ((count - 1).bit_length() - 2)
    high = -(-count // width) * width
    return high - width + 1, high


class Levels:
    def __init__(self) -> None:
        self._levels: dict[int, LoadLevel] = {}
        self._stage: LoadLevel | None = None  # the stretch of the load that is under way
        self._dip: deque[_Tick] = deque()  # it is not yet known whose these are

    def add(self, work: Tally, in_flight: tuple[float, float], arrivals: float) -> None:
        """`in_flight` is before and after `work`."""
        before, after = map(round, in_flight)
        if not (before or after or work.first_tokens or work.generated_tokens):
            return
        # Requests that come and go between two polls are in no gauge.
        tick, stage = _Tick(work, after or before or 1, arrivals), self._stage
        if stage is not None and tick.in_flight < _HELD * stage.held:
            self._add_to_dip(stage, tick)
        else:
            stage = self._stage_for(tick.in_flight)
            stage.whole.add(work)
            if min(before, after) >= _HELD * stage.held or stage.held == 1:
                stage.work.add(work)
        if not after:
            self.end_stage()

    def end_stage(self) -> None:
        stage, self._stage = self._stage, None
        if stage is not None:
            self._give_dip_to(stage, len(self._dip))
            self._levels.setdefault(stage.held, LoadLevel(stage.held)).add(stage)

    def listed(self) -> tuple[LoadLevel, ...]:
        """It ends the stage under way. A level that was hardly held is counted with the next above it."""
        self.end_stage()
        in_bands = sum(each.work.span_s >= LEAST_LEVEL_S for each in self._levels.values()) > _MOST_LEVELS
        merged: dict[int, LoadLevel] = {}
        for held, level in sorted(self._levels.items()):
            merged.setdefault(band_of(held)[1] if in_bands else held, LoadLevel(held)).add(level)
        kept = [level for level in merged.values() if level.work.span_s >= LEAST_LEVEL_S]
        for level in merged.values():
            if kept and level.work.span_s < LEAST_LEVEL_S:
                next((each for each in kept if each.held > level.held), kept[-1]).whole.add(level.whole)
        return tuple(kept)

    def _stage_for(self, in_flight: int) -> LoadLevel:
        stage = self._stage
        if stage is not None and in_flight > _SAME_LEVEL * stage.held and stage.work.span_s >= LEAST_LEVEL_S:
            self.end_stage()
        stage = self._stage = self._stage or LoadLevel(in_flight)
        self._give_dip_to(stage, len(self._dip))
        if in_flight * _HELD > stage.held:  # what it had was only the climb
            stage.work = Tally()
        stage.held = max(stage.held, in_flight)
        return stage

    def _add_to_dip(self, stage: LoadLevel, tick: _Tick) -> None:
        self._dip.append(tick)
        steady: list[_Tick] = []
        for each in reversed(self._dip):
            if not tick.in_flight / _STEADY <= each.in_flight <= tick.in_flight * _STEADY:
                break
            steady.append(each)
        span_s, held = sum(each.work.span_s for each in steady), max(each.in_flight for each in steady)
        # In a drain nothing new arrives.
        is_fed = sum(each.arrivals for each in steady[:-1]) >= max(held / 4, 1)
        if span_s < (_STEP_DOWN_S if is_fed else _SURE_STEP_DOWN_S):
            self._give_dip_to(stage, len(self._dip) - _LONGEST_DIP_TICKS)
            return
        self._give_dip_to(stage, len(self._dip) - len(steady))
        self._dip.clear()
        self.end_stage()
        self._stage = lower = LoadLevel(held)
        for each in steady:
            lower.whole.add(each.work)
            lower.work.add(each.work)

    def _give_dip_to(self, stage: LoadLevel, ticks: int) -> None:
        for _ in range(ticks):
            stage.whole.add(self._dip.popleft().work)
