"""The engines that a Prometheus scrapes, and when it last scraped each."""

import json
import math
import re
import threading
from collections.abc import Collection
from itertools import pairwise
from statistics import median

from msgspec import Struct

from phasetop.collectors.discovery.table import BY_METRIC_PREFIX
from phasetop.collectors.prometheus.api import Labels, QueryApi, selector
from phasetop.collectors.prometheus.names import POD_LABELS, answers_to, names_of, pod_of
from phasetop.collectors.transport.http import TransportError

ENGINE_METRIC = f"({'|'.join(BY_METRIC_PREFIX)})[:_]"
MAX_ENGINES = 1000
_SIGNS = "num_requests_running|num_running_reqs|requests_processing|queue_size|generation_tokens_total"
# Over a range, so that an engine that has just died is found, and shown as down.
_ENGINES = (
    f"count by (__name__, job, instance, {', '.join(POD_LABELS)}) "
    f'(last_over_time({{__name__=~"{ENGINE_METRIC}({_SIGNS})"}}[15m]))'
)
_SEARCH_EVERY_S = 30.0
_SEARCH_ON_CHANGE_S = 2.0  # the least time between searches, while targets come and go
_CLOCK_JUMP_S = 2.0

Identity = frozenset[tuple[str, str]]  # all the labels of a target's `up`


class ScrapedEngine(Struct, frozen=True):
    labels: Labels
    name: str
    place: str  # its instance, with its job where several jobs scrape that
    engine: str
    interval_s: float  # between its scrapes


class LastScrape(Struct, frozen=True):
    unix_time_s: float  # by Prometheus's clock
    time_s: float  # the same moment by ours
    succeeded: bool


class PrometheusFleet:
    def __init__(self, api: QueryApi, fresh_for_s: float, wanted: Collection[str] = ()) -> None:
        """One query tells the state of all the engines, and its answer serves for `fresh_for_s`.

        `wanted` has jobs, namespaces, pods and instances. With none, every engine is.
        """
        self.api = api
        self.left_out = 0  # the wanted engines for which there is no place
        self._search_problem: str | None = None
        self._fresh_for_s, self._wanted = fresh_for_s, wanted
        self._known: dict[Identity, ScrapedEngine] = {}
        self._intervals_s: dict[str, float] = {}  # by job
        self._searched_s = self._asked_s = -math.inf
        self._states: dict[Identity, LastScrape] | str = {}  # or why they cannot be had
        self._answering: set[Identity] = set()  # in the jobs of the known engines
        self._has_changed = False  # since the last search
        self._offset_s: float | None = None
        self._lock = threading.Lock()

    @property
    def problem(self) -> str | None:
        """Why there is no engine."""
        if self._search_problem or self._known:
            return self._search_problem
        if self._wanted:
            return f"Prometheus scrapes no engine whose job, instance or pod is {', '.join(sorted(self._wanted))}."
        return f"{self.api.label} has no scrapes of an LLM server. Check its targets."

    def newly_found(self) -> list[ScrapedEngine]:
        now_s = self.api.endpoint.clock()
        if now_s - self._searched_s < (_SEARCH_ON_CHANGE_S if self._has_changed else _SEARCH_EVERY_S):
            return []
        self._has_changed = False
        try:
            found, complete = self._search()
        except TransportError as error:
            self._search_problem, self._searched_s = str(error), -math.inf
            return []
        with self._lock:
            self._known |= {frozenset(engine.labels.items()): engine for engine in found}
            self._asked_s = -math.inf if found else self._asked_s
        self._search_problem, self._searched_s = None, now_s if self._known and complete else -math.inf
        return found

    def forget(self, engine: ScrapedEngine) -> None:
        """Frees its place and its name. If Prometheus scrapes it again, it is found anew."""
        with self._lock:
            self._known.pop(frozenset(engine.labels.items()), None)
            self._has_changed = True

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
        scraped = self._scraped_engines()
        with self._lock:
            known = dict(self._known)
        targets = [labels for labels, _ in scraped]
        fresh = [
            (labels, kind)
            for labels, kind in scraped
            if frozenset(labels.items()) not in known and answers_to(labels, self._wanted)
        ]
        room = MAX_ENGINES - len(known)
        self.left_out = max(len(fresh) - room, 0)
        admitted = fresh[:room]
        one_of_each_job = {_job(labels): labels for labels, _ in reversed(admitted)}
        intervals_s = {job: self._interval_s(labels) for job, labels in one_of_each_job.items()}
        names = names_of([labels for labels, _ in admitted], targets, {engine.name for engine in known.values()})
        found = [
            ScrapedEngine(labels, name, place, kind, interval_s)
            for (labels, kind), (name, place) in zip(admitted, names, strict=True)
            if (interval_s := intervals_s[_job(labels)])
        ]
        return found, len(found) == len(admitted)

    def _scraped_engines(self) -> list[tuple[Labels, str]]:
        """The labels of each target that is scraped now and has had an engine's metrics, and that engine."""
        kinds: dict[tuple[str, str, str], str] = {}
        for series in self.api.query(_ENGINES):
            if match := re.match(ENGINE_METRIC, series.labels.get("__name__", "")):
                job, instance, _ = key = _key(series.labels)
                kinds[key] = kinds[job, instance, ""] = match[1]  # the pod may be the series' own label
        if not kinds:
            return []
        targets = [_unnamed(series.labels) for series in self.api.query(_up({job for job, _, _ in kinds}))]
        return [(labels, kinds[_key(labels)]) for labels in sorted(targets, key=_key) if _key(labels) in kinds]

    def _interval_s(self, labels: Labels) -> float | None:
        job = _job(labels)
        if job not in self._intervals_s:
            for series in self.api.query(f"up{selector(labels)}[11m]"):
                if gaps := [after[0] - before[0] for before, after in pairwise(series.samples[-10:])]:
                    self._intervals_s[job] = min(max(round(median(gaps), 2), 0.05), 3600.0)
        return self._intervals_s.get(job)

    def _ask_states(self) -> dict[Identity, LastScrape]:
        up = _up(set(self._intervals_s))  # also the jobs that are scaled to nothing, to see them return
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
        answering = {key for key, value in signed.items() if value > 0}
        self._has_changed |= not answering <= self._answering  # a newcomer may be an engine
        self._answering = answering
        return {key: LastScrape(abs(value), abs(value) + self._offset_s, value > 0) for key, value in signed.items()}


def _job(labels: Labels) -> str:
    return labels.get("job", "")


def _key(labels: Labels) -> tuple[str, str, str]:
    """With the pod, since a cluster gives the address of one that has gone to any other."""
    return _job(labels), labels.get("instance", ""), pod_of(labels)


def _unnamed(labels: Labels) -> Labels:
    return {name: value for name, value in labels.items() if name != "__name__"}


def _up(jobs: set[str]) -> str:
    # Not re.escape, which also escapes spaces, and RE2 has no such escape.
    literals = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", job) for job in sorted(jobs))
    return f"up{{job=~{json.dumps('|'.join(literals), ensure_ascii=False)}}}"
