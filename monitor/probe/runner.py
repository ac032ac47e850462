"""The probe: calibrated prompts, sent within a budget to a server that others may be using."""

import contextlib
import platform
import threading
from collections.abc import Callable, Mapping
from importlib.metadata import version

from msgspec import Struct

from phasetop.collectors.completions.client import NOT_LOADED, StreamClient
from phasetop.collectors.completions.dialects import dialect_of
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.formats import numbers
from phasetop.monitor.probe import many_streams, single_stream, warm_up
from phasetop.monitor.probe.other_users import OtherUsersCheck
from phasetop.monitor.probe.results.result import ProbeProgress, ProbeResult
from phasetop.monitor.probe.sender import RequestSender, Stop
from phasetop.monitor.snapshot.server import Snapshot

__all__ = ["DEFAULT_BUDGETS_S", "TESTS", "Probe", "ProbeProgress", "ProbeResult"]

_WATCH_S = 0.05
_WARM_UP_SHARE = 0.15  # of the progress bar, in a single test


class _Test(Struct, frozen=True):
    description: str
    run: Callable[[RequestSender], None]
    budget_s: float
    most_tokens: Callable[[int, int | None], tuple[int, int]]  # in and out, from the context limit and the slots


_TESTS = {
    "quick": _Test("TTFT cold and cached, prefill and decode speed", single_stream.quick, 30, single_stream.quick_cost),
    "prompt": _Test("the wait against the prompt's length", single_stream.prompt_sweep, 90, single_stream.prompt_cost),
    "depth": _Test("decode speed as the context fills", single_stream.depth_sweep, 90, single_stream.depth_cost),
    "cache": _Test("what the prefix cache saves", single_stream.cache_trial, 45, single_stream.cache_cost),
    "concurrency": _Test(
        "total against per-user speed, and the knee", many_streams.concurrency, 90, many_streams.concurrency_cost
    ),
    "interference": _Test(
        "what a long prompt does to another stream", many_streams.interference, 60, many_streams.interference_cost
    ),
}
TESTS: Mapping[str, str] = {name: test.description for name, test in _TESTS.items()} | {"all": "every test in turn"}
DEFAULT_BUDGETS_S: Mapping[str, float] = {name: test.budget_s for name, test in _TESTS.items()} | {"all": 360}


def _system() -> str:
    return f"{platform.system().replace('Darwin', 'macOS')} {platform.machine()}"


class Probe:
    """Runs once. `on_progress` is called on the thread that calls `run`."""

    def __init__(
        self,
        endpoint: Endpoint,
        look: Callable[[], Snapshot],
        test: str = "quick",
        budget_s: float | None = None,
        *,
        may_load: bool = False,
        model: str | None = None,
        prompt_tokens: int | None = None,
        output_tokens: int | None = None,
        on_progress: Callable[[ProbeProgress], None] = lambda _: None,
    ) -> None:
        """`model` is the one to load, where the server has none. The counts of tokens fix the quick test's size."""
        if test not in TESTS:
            raise ValueError(f"no such test: {test}")
        # Its own connections, so that closing them leaves the monitor's alone.
        self._endpoint = endpoint.another()
        self._look = look
        self._blank = ProbeResult(test, replace(look(), history=()), budget_s or DEFAULT_BUDGETS_S[test])
        self._blank = replace(self._blank, phasetop_version=version("phasetop"), system=_system())
        self._may_load = may_load
        self._model = model
        self._prompt_tokens, self._output_tokens = prompt_tokens, output_tokens
        self._on_progress = on_progress
        self._cancelled = threading.Event()

    def cost(self) -> str:
        info = self._look().info
        limit, slots = (info.context_limit, info.launch.slots) if info else (None, None)
        costs = [_TESTS[name].most_tokens(limit or 1 << 20, slots) for name in self._blank.tests]
        if self._prompt_tokens and "quick" in self._blank.tests:
            costs[0] = single_stream.quick_cost(limit or 1 << 20, slots, self._prompt_tokens, self._output_tokens)
        sent = warm_up.PROMPT_TOKENS + sum(tokens for tokens, _ in costs)
        asked = warm_up.OUTPUT_TOKENS + sum(tokens for _, tokens in costs)
        cost = (
            f"Sends up to about {numbers.count(sent)} prompt tokens and asks for up to {numbers.count(asked)}, "
            f"within {self._blank.budget_s:g} s."
        )
        return " ".join(filter(None, (cost, dialect_of(info).caution)))

    def cancel(self) -> None:
        self._cancelled.set()
        self._endpoint.abort()

    def run(self) -> ProbeResult:
        lookout = OtherUsersCheck(self._look)
        client = StreamClient(self._endpoint, lookout.described.info, self._model, self._may_load)
        session = RequestSender(self._endpoint, client, lookout, self._blank, self._cancelled, self._on_progress)
        session.prompt_tokens, session.output_tokens = self._prompt_tokens, self._output_tokens
        session.start_budget(self._blank.budget_s)
        over = threading.Event()
        threading.Thread(target=self._watch, args=(session, over), daemon=True, name="probe watch").start()
        try:
            with contextlib.suppress(Stop):
                self._run_tests(session)
        finally:
            over.set()
            self._endpoint.abort()
        return replace(session.so_far(), cancelled=self._cancelled.is_set(), finished=True)

    def _run_tests(self, session: RequestSender) -> None:
        asleep = session.lookout.look().status == "sleeping"
        if refusal := NOT_LOADED if asleep and not self._may_load else session.client.prepare():
            session.stop(refusal)
            return
        weights = [_TESTS[name].budget_s for name in self._blank.tests]
        done = _WARM_UP_SHARE / len(weights)
        session.begin(session.test, 1.0, (0.0, done))
        warm_up.warm_up(session, must_load=self._may_load and (asleep or not session.client.is_loaded()))
        for index, name in enumerate(self._blank.tests):
            # What one test leaves of its time passes to the rest.
            share = weights[index] / sum(weights[index:])
            until = done + (1 - done) * share
            session.begin(name, share, (done, until))
            _TESTS[name].run(session)
            done = until
        session.announce("done", 1.0)

    def _watch(self, session: RequestSender, over: threading.Event) -> None:
        """Notices other users in mid-request, and ends a read that would outlast the budget."""
        while not over.wait(_WATCH_S):
            if session.must_stop:
                self._endpoint.abort()  # again and again, for a socket that was still connecting
            session.lookout.look()
