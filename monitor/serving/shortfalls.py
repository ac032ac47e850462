"""Keeps a counter that dips or vanishes, and then returns, from being counted twice."""

from operator import attrgetter

from phasetop.collectors.readings.engine import Counters, Histogram, Latencies, Replica
from phasetop.collectors.readings.records import replace
from phasetop.monitor.serving.deltas import COUNTERS, HISTOGRAMS, OUTCOMES

_counters_of, _histograms_of = attrgetter(*COUNTERS), attrgetter(*HISTOGRAMS)
_LONGEST_RECENT_DIP_S = 10.0
_LONGEST_HISTOGRAM_DIP_S = 300.0


class Shortfalls:
    """For one run of one replica. It gives the values from which each reading's work is to be counted.

    A counter that falls and then grows at its own pace, as when one of its series is dropped, counts on from there.
    One that makes up its fall in a single leap counts only what it has gained.
    """

    def __init__(self) -> None:
        self.overdue: dict[str, float] = {}  # gained during a long dip that has just ended, and so not recent work
        self._counters: dict[str, float] = {}  # where each would stand had it not fallen
        self._fell_s: dict[str, float] = {}
        self._histograms: dict[str, tuple[float, Histogram]] = {}  # when each fell, and from what

    def baseline(self, time_s: float, after: Replica, before: Replica) -> Replica:
        counters = self._counter_baselines(time_s, after.counters, before.counters)
        histograms = self._histogram_baselines(time_s, after.latencies, before.latencies)
        if not (counters or histograms):
            return before
        return replace(
            before, counters=replace(before.counters, **counters), latencies=replace(before.latencies, **histograms)
        )

    def _counter_baselines(self, time_s: float, after: Counters, before: Counters) -> dict[str, float]:
        baselines, marks, self.overdue = {}, self._counters, {}
        for name, now, then in zip(COUNTERS, _counters_of(after), _counters_of(before), strict=True):
            if then is not None and (now is None or now < then):
                marks.setdefault(name, then)
                self._fell_s.setdefault(name, time_s)
            elif now is None:
                continue
            elif name in marks:
                if now >= marks[name]:
                    baselines[name] = marks.pop(name)
                    if time_s - self._fell_s.pop(name) > _LONGEST_RECENT_DIP_S:
                        self.overdue[name], baselines[name] = now - baselines[name], now
                elif then is not None:
                    marks[name] += now - then
            elif then is None and name in OUTCOMES:  # its series is made by the first such request
                baselines[name] = 0.0
        return baselines | _prompts_that_only_moved(after, before)

    def _histogram_baselines(self, time_s: float, after: Latencies, before: Latencies) -> dict[str, Histogram]:
        baselines, marks = {}, self._histograms
        for name, now, then in zip(HISTOGRAMS, _histograms_of(after), _histograms_of(before), strict=True):
            if then is not None and (now is None or now.count < then.count):
                marks.setdefault(name, (time_s, then))
            elif now is not None and name in marks:
                fell_s, baselines[name] = marks[name]
                if now.count >= baselines[name].count or time_s - fell_s > _LONGEST_HISTOGRAM_DIP_S:
                    del marks[name]
        return baselines


def _prompts_that_only_moved(after: Counters, before: Counters) -> dict[str, float]:
    """Some engines' computed tokens are all prompt tokens less the cached ones, so they leap when those dip."""
    fall = (before.prompt_tokens_cached or 0.0) - (after.prompt_tokens_cached or 0.0)
    now, then = after.prompt_tokens_computed, before.prompt_tokens_computed
    if fall <= 0 or now is None or then is None or now - then < fall:
        return {}
    return {"prompt_tokens_computed": then + fall}
