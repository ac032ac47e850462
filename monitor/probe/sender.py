"""One run of the probe: sends requests within the budget, and keeps what came of each."""

import math
import threading
from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from phasetop.collectors.completions.client import NOT_LOADED, KeepReading, StreamClient, hang
from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import Arrival, Failure, StreamReading
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.probe.other_users import OtherUsersCheck
from phasetop.monitor.probe.prompts import SANITY_WORDS, Passage
from phasetop.monitor.probe.results.contention import CLOSED_STREAM_LINGERS_S, OwnRequest
from phasetop.monitor.probe.results.pace import Pace, find_pace
from phasetop.monitor.probe.results.result import Answer, ProbeProgress, ProbeResult
from phasetop.monitor.probe.results.sample import Content, Sample, Tag, make_sample
from phasetop.monitor.probe.results.speeds import shows_reload, speculation_shows
from phasetop.monitor.probe.sizing import Sized, Sizer

LONGEST_LOAD_S = 600.0
_ASSUMED_CONTEXT_TOKENS = 1 << 16  # until the server refuses or cuts a prompt
_SPARE_CONTEXT_TOKENS = 64
_FAILURES_IN_A_ROW = 3
_BACK_OFF_S = 0.3
_LEAST_PATIENCE_S = 15.0
_PATIENCE_FACTOR = 6
_QUEUED_S = 0.5
_ENDS_THE_PROBE = ("unauthorized", "not_loaded", "hang")


class Stop(Exception):
    """The probe is over: cancelled, out of time, or failed."""


class RequestSender:
    """Its requests may come from several threads."""

    def __init__(
        self,
        endpoint: Endpoint,
        client: StreamClient,
        lookout: OtherUsersCheck,
        blank: ProbeResult,
        cancelled: threading.Event,
        on_progress: Callable[[ProbeProgress], None],
    ) -> None:
        self.clock = endpoint.clock
        self.client = client
        self.lookout = lookout
        self.sizer = Sizer(client.count_tokens)
        self.result = replace(blank, started_at=f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}")
        self.test = blank.tests[0]
        self.prompt_tokens: int | None = None  # the quick test's size, where the user fixed it
        self.output_tokens: int | None = None
        self.may_load = False  # true only for the request that is allowed to
        self._cancelled = cancelled
        self._on_progress = on_progress
        self._lock = threading.RLock()
        self._began_s = self._test_began_s = self.clock()
        self.deadline_s = self._test_deadline_s = math.inf
        self._progress_range = (0.0, 0.0)
        self._share_done = 0.0
        self._learnt_limit: int | None = None
        self._failures_in_a_row = 0
        self._passages = 0
        self._queued_in: set[str] = set()

    def start_budget(self, seconds: float) -> None:
        # A little is kept back for closing the streams and reporting.
        self.deadline_s = self._test_deadline_s = self.clock() + seconds - min(0.5, seconds / 20)

    def begin(self, test: str, share_of_time_left: float, progress_range: tuple[float, float]) -> None:
        now_s = self.clock()
        if test != self.test:
            self._judge_contention()
            self.test, self._test_began_s = test, now_s
        self._test_deadline_s = now_s + (self.deadline_s - now_s) * share_of_time_left
        self._progress_range = progress_range

    @property
    def must_stop(self) -> bool:
        return self._cancelled.is_set() or self.result.stopped_by is not None or self.clock() >= self.deadline_s

    @property
    def time_left_s(self) -> float:
        """For the current test."""
        return self._test_deadline_s - self.clock()

    @property
    def pace(self) -> Pace:
        return find_pace(self.result.samples)

    def fits(self, seconds: float) -> bool:
        return seconds * 1.1 <= self.time_left_s

    def room(self, output_tokens: int = 0) -> int:
        """The longest prompt that fits the context, and leaves other users their share of the KV pool."""
        limit = min(self._context_limit() or _ASSUMED_CONTEXT_TOKENS, self.lookout.spare_pool_tokens())
        return max(int(0.97 * limit) - output_tokens - min(_SPARE_CONTEXT_TOKENS, int(limit) // 16), 1)

    def passage(self, content: Content = "prose") -> Passage:
        with self._lock:
            self._passages += 1
            return Passage(self._passages, content)

    def note(self, sentence: str) -> None:
        with self._lock:
            if (self.test, sentence) not in self.result.notes:
                self.result = replace(self.result, notes=(*self.result.notes, (self.test, sentence)))

    def announce(self, step: str, share_of_test: float) -> None:
        low, high = self._progress_range
        self._share_done = max(self._share_done, low + (high - low) * min(share_of_test, 1.0))
        self._on_progress(ProbeProgress(self._share_done, step, self.so_far()))

    def stop(self, failure: Failure) -> None:
        with self._lock:
            self.result = replace(self.result, stopped_by=self.result.stopped_by or failure)

    def so_far(self) -> ProbeResult:
        with self._lock:
            self._judge_contention()
            server = self.lookout.described
            drafts = server.total.drafted_per_step or (server.total.tokens_per_step or 1.0) > 1.05
            self.result = replace(
                self.result,
                server=server,
                model=self.client.model,
                disturbances=self.lookout.disturbances.listed(),
                elapsed_s=self.clock() - self._began_s,
                context_limit=self._context_limit(),
                speculative=self.result.speculative or bool(drafts),
            )
            return self.result

    def may_speculate(self) -> bool:
        return self.so_far().speculative or any(speculation_shows(each) for each in self.result.samples)

    def ask(
        self, tag: Tag, sized: Sized, keep_reading: KeepReading = lambda _: True, expected_s: float | None = None
    ) -> Sample | None:
        """None where the request failed. `expected_s` is its wait, where that is more than its own prefill."""
        if self.lookout.look().status == "sleeping" and not (self.may_load or self.result.load_s):
            self.stop(NOT_LOADED)
        if self.must_stop:
            raise Stop
        expected_s = max(expected_s or 0.0, self.pace.wait_s(sized.expected_tokens), self.result.warm_up_s or 0.0)
        usual_patience_s = max(_LEAST_PATIENCE_S, _PATIENCE_FACTOR * expected_s)
        # Nothing says how long the first request should take, or one that queues behind other users.
        unknown = not self.result.samples or self.result.contention.get(self.test)
        patience_s = min(LONGEST_LOAD_S if unknown else usual_patience_s, self.deadline_s - self.clock())

        def wanted(arrivals: Sequence[Arrival]) -> bool:
            return not self.must_stop and keep_reading(arrivals)

        own = OwnRequest(self.clock(), sized.question.max_tokens)
        place = self.lookout.add_own(own)
        reading = self.client.ask(sized.question, max(patience_s, 0.01), wanted)
        ran_out = reading.ended_by in ("model", "length")
        self.lookout.replace_own(
            place,
            OwnRequest(
                own.sent_s,
                reading.output_tokens or own.output_tokens if ran_out else own.output_tokens,
                reading.ended_s + (0.0 if ran_out else CLOSED_STREAM_LINGERS_S),
            ),
        )
        self.lookout.look()
        if not ran_out and self.must_stop:
            self._name_a_hang(reading, expected_s)
            raise Stop
        return self._keep(tag, sized, reading)

    def _name_a_hang(self, reading: StreamReading, expected_s: float) -> None:
        """A request that the budget cut short is not a failure, unless the server had long fallen silent."""
        silent_s = reading.ended_s - (reading.arrivals[-1].time_s if reading.arrivals else reading.sent_s)
        overdue = silent_s > max(_PATIENCE_FACTOR / 2 * expected_s, min(2.0, self.result.budget_s / 4))
        if overdue and not self._cancelled.is_set() and self.result.stopped_by is None:
            self._count(hang(silent_s))
        elif self.clock() >= self.deadline_s:
            self.note("The budget ran out in mid-request; that request is left out. Give a larger --budget.")

    def _keep(self, tag: Tag, sized: Sized, reading: StreamReading) -> Sample | None:
        reported, failure = reading.prompt_tokens, reading.failure
        if failure is None and reported and sized.was_cut_to(reported):
            if sized.expected_tokens > 1.1 * self._longest_prompt() and tag.role not in ("warm_up", "floor"):
                cut = f"The server silently cut a prompt of about {sized.expected_tokens:,} tokens to {reported:,}."
                failure = Failure("truncated", f"{cut} Raise its context size.", reported)
            elif tag.role == "cached" or (tag.test, tag.role) == ("depth", "stream"):
                reported = None  # one as long has fitted before, so the server counted only what it computed
        if failure:
            if failure.kind in ("context_limit", "truncated"):
                too_long = sized.expected_tokens + sized.question.max_tokens
                self._learnt_limit = min(failure.context_limit or too_long // 2, int(0.9 * too_long))
            self._count(failure)
            return None
        if not reading.arrivals:
            return None
        tokens = reported or sized.expected_tokens
        if reading.output_tokens is None and reading.ended_by != "client" and sized.tokenised:
            reading = replace(reading, output_tokens=self.client.count_tokens(reading.text))
        counted = reported is not None or sized.tokenised is not None
        sample = make_sample(tag, reading, tokens, counted, sized.question.max_tokens)
        return self._book(sample, sized, reading, reported)

    def _book(self, sample: Sample, sized: Sized, reading: StreamReading, reported: int | None) -> Sample | None:
        """None where its wait held a reload of the model."""
        tag = sample.tag
        with self._lock:
            self._failures_in_a_row = 0
            if reported:
                self.sizer.learn(sized, reported, is_tiny=tag.role in ("warm_up", "floor"))
            if tag.role == "warm_up":
                self._warmed_up(sample, reading)
            elif shows_reload(sample, self.result.floor):
                self.result = replace(self.result, reloaded=True)
                return None
            if (reading.timings.queue_s or 0.0) > _QUEUED_S and self.lookout.was_alone(sample.sent_s):
                self._queued_in.add(self.test)
            drafts = bool(reading.timings.drafted_tokens)
            samples = (*self.result.samples, sample)
            self.result = replace(self.result, samples=samples, speculative=self.result.speculative or drafts)
        return sample

    def _warmed_up(self, sample: Sample, reading: StreamReading) -> None:
        answer: Answer = "wrong"
        if any(word in reading.text.lower() for word in SANITY_WORDS):
            answer = "right"
        elif reading.first_answer_s is None:
            answer = "unfinished"
        load_s = reading.timings.load_s or sample.ttft_s if self.may_load else self.result.load_s
        self.result = replace(self.result, answer=answer, load_s=load_s)

    def _count(self, failure: Failure) -> None:
        with self._lock:
            self.result = replace(self.result, failures=(*self.result.failures, failure))
            self._failures_in_a_row += failure.kind not in ("context_limit", "truncated") or self.room() < 32
            # Of several streams, some may be turned away while the others are served.
            hopeless = self._failures_in_a_row >= _FAILURES_IN_A_ROW and not self.lookout.is_waiting()
            if failure.kind in _ENDS_THE_PROBE or hopeless:
                self.stop(failure)
        if failure.kind == "rate_limited" and not self.must_stop:
            self._cancelled.wait(min(_BACK_OFF_S, max(self.time_left_s, 0.0)))

    def _longest_prompt(self) -> int:
        return max((each.prompt_tokens for each in self.result.samples), default=0)

    def _context_limit(self) -> int | None:
        info = self.lookout.described.info
        stated = self.client.context_limit or (info.context_limit if info else None)
        return min((limit for limit in (stated, self._learnt_limit) if limit), default=None)

    def _judge_contention(self) -> None:
        with self._lock:
            verdict = self.test in self._queued_in or self.lookout.others_since(self._test_began_s)
            self.result = replace(self.result, contention={**self.result.contention, self.test: verdict})
