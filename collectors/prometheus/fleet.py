"""The engines that a Prometheus scrapes, and when it last scraped each."""

import json
import math
import re
import threading
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.prometheus.api import Labels, QueryApi, selector
from phasetop.collectors.transport.http import TransportError

# How each engine starts its metric names. These are also its name in the table of adapters.
_PREFIXES = ("vllm", "aphrodite", "sglang", "llamacpp", "tgi", "trtllm", "lmdeploy")
ENGINE_METRIC = f"({'|'.join(_PREFIXES)})[:_]"
MAX_ENGINES = 1000
_SIGNS = "num_requests_running|num_running_reqs|requests_processing|queue_size|generation_tokens_total"
# Over a range, so that an engine that has just died is found, and shown as down.
_ENGINES = f'count by (__name__, job, instance) (last_over_time({{__name__=~"{ENGINE_METRIC}({_SIGNS})"}}[15m]))'
_SEARCH_EVERY_S = 30.0
_CLOCK_JUMP_S = 2.0

Identity = frozenset[tuple[str, str]]  # all the labels of a target's `up`


@dataclass(frozen=True, slots=True)
class ScrapedEngine:
    labels: Labels
    name: str
    engine: str
    interval_s: float  # between its scrapes


@dataclass(frozen=True, slots=True)
class LastScrape:
    unix_time_s: float  # by Prometheus's clock
    time_s: float  # the same moment by ours
    succeeded: bool


class PrometheusFleet:
    def __init__(self, api: QueryApi, fresh_for_s: float) -> None:
        """One query tells the state of all the engines, and its answer serves for `fresh_for_s`."""
        self.api = api
        self.problem: str | None = None  # why the last search found nothing
        self._fresh_for_s = fresh_for_s
        self._known: dict[Identity, ScrapedEngine] = {}
        self._intervals_s: dict[str, float] = {}  # by job
        self._searched_s = self._asked_s = -math.inf
        self._states: dict[Identity, LastScrape] | str = {}  # or why they cannot be had
        self._offset_s: float | None = None
        self._lock = threading.Lock()

    def newly_found(self) -> list[ScrapedEngine]:
        now_s = self.api.endpoint.clock()
        if now_s - self._searched_s < _SEARCH_EVERY_S:
            return []
        try:
            found, complete = self._search()
        except TransportError as error:
            self.problem = str(error)
            return []
        with self._lock:
            self._known |= {frozenset(engine.labels.items()): engine for engine in found}
            self._asked_s = -math.inf if found else self._asked_s
        self._searched_s = now_s if self._known and complete else -math.inf
        self.problem = None if self._known else f"{self.api.label} has no scrapes of an LLM server. Check its targets."
        return found

    def last_scrape(self, engine: ScrapedEngine) -> LastScrape | None:
        """None if it is no longer scraped. Raises TransportError."""
        with self._lock:
            if self.api.endpoint.clock() - self._asked_s >= self._fresh_for_s:
                try:
                    self._states = self._ask_states()
                except TransportError as error:
                    self._states = str(error)
                self._asked_s = self.api.endpoint.clock()
            if isinstance(self._states, str):
                raise TransportError(self._states)
            return self._states.get(frozenset(engine.labels.items()))

    def _search(self) -> tuple[list[ScrapedEngine], bool]:
        """The new engines, and whether that is all: one is put off until its job has been scraped twice."""
        kinds = {
            _place(series.labels): match[1]
            for series in self.api.query(_ENGINES)
            if (match := re.match(ENGINE_METRIC, series.labels.get("__name__", "")))
        }
        targets = (
            [_unnamed(series.labels) for series in self.api.query(_up({job for job, _ in kinds}))] if kinds else []
        )
        targets = sorted((labels for labels in targets if _place(labels) in kinds), key=_place)
        fresh = [labels for labels in targets if frozenset(labels.items()) not in self._known]
        fresh = fresh[: MAX_ENGINES - len(self._known)]
        instances, taken = (
            Counter(_place(labels)[1] for labels in targets),
            {each.name for each in self._known.values()},
        )
        found = []
        for labels in fresh:
            job, instance = _place(labels)
            if interval_s := self._interval_s(labels):
                name = _unique(plain_text(instance if instances[instance] == 1 else f"{instance}/{job}", 80), taken)
                found.append(ScrapedEngine(labels, name, kinds[job, instance], interval_s))
        return found, len(found) == len(fresh)

    def _interval_s(self, labels: Labels) -> float | None:
        job, _ = _place(labels)
        if job not in self._intervals_s:
            for series in self.api.query(f"up{selector(labels)}[11m]"):
                if gaps := [after[0] - before[0] for before, after in pairwise(series.samples[-10:])]:
                    self._intervals_s[job] = min(max(round(median(gaps), 2), 0.05), 3600.0)
        return self._intervals_s.get(job)

    def _ask_states(self) -> dict[Identity, LastScrape]:
        up = _up({_place(engine.labels)[0] for engine in self._known.values()})
        sent_s = self.api.endpoint.clock()
        # The time of each last scrape, negative if it failed: both from one query, so that they belong together.
        rows = self.api.query(f"timestamp({up}) * (2 * {up} - 1)")
        if not rows:
            return {}
        # A fixed offset keeps the spacing of the samples exact. It moves only when one of the two clocks has jumped.
        offset_s, slack_s = sent_s - rows[0].samples[0][0], _CLOCK_JUMP_S + self.api.endpoint.clock() - sent_s
        if self._offset_s is None or abs(offset_s - self._offset_s) > slack_s:
            self._offset_s = offset_s
        signed = {frozenset(_unnamed(row.labels).items()): row.samples[0][1] for row in rows}
        return {key: LastScrape(abs(value), abs(value) + self._offset_s, value > 0) for key, value in signed.items()}


def _place(labels: Labels) -> tuple[str, str]:
    return labels.get("job", ""), labels.get("instance", "")


def _unnamed(labels: Labels) -> Labels:
    return {name: value for name, value in labels.items() if name != "__name__"}


def _up(jobs: set[str]) -> str:
    # Not re.escape, which also escapes spaces, and RE2 has no such escape.
    literals = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", job) for job in sorted(jobs))
    return f"up{{job=~{json.dumps('|'.join(literals), ensure_ascii=False)}}}"


def _unique(name: str, taken: set[str]) -> str:
    unique, count = name, 1
    while unique in taken:
        count += 1
        unique = f"{name}#{count}"
    taken.add(unique)
    return unique
