"""The tests that keep several requests open at once."""

import contextlib
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from phasetop.collectors.readings.stream import Arrival
from phasetop.monitor.probe.results.concurrency import ConcurrencyLevel, find_level
from phasetop.monitor.probe.results.sample import Tag
from phasetop.monitor.probe.results.speeds import having
from phasetop.monitor.probe.sender import RequestSender, Stop
from phasetop.monitor.probe.single_stream import LEAST_PROMPT, explain_size, largest
from phasetop.monitor.probe.sizing import Sized
from phasetop.monitor.probe.warm_up import FEW_TOKENS, RUNS

MOST_STREAMS = 32
STREAM_SHAPES = ((256, 128), (128, 64), (64, 48), (64, 32))
REQUESTS_EACH = 2
INJECTED_PROMPT = 8192
STREAM_PROMPT = 96
LONGEST_STREAM = 1024
_LEAST_GAIN = 1.1
_CHUNKS_BEFORE = 32
_CHUNKS_AFTER = 4


def stream_counts(slots: int | None) -> list[int]:
    """With one slot, a second stream shows what queueing costs."""
    most = min(max(slots or MOST_STREAMS, 2), MOST_STREAMS)
    return sorted({min(1 << power, most) for power in range(MOST_STREAMS.bit_length())})


def concurrency(session: RequestSender) -> None:
    info = session.lookout.described.info
    counts = stream_counts(info.launch.slots if info else None)
    size, output = _stream_shape(session, counts[:3])
    before: ConcurrencyLevel | None = None
    for index, streams in enumerate(counts):
        pace = session.pace
        # Until it has been seen to batch, the server is taken to gain nothing by it.
        tokens_per_s = before.total_tokens_per_s.median if before else 1 / max(pace.token_s(size), 1e-6)
        seconds = REQUESTS_EACH * streams * (pace.wait_s(size) + output / tokens_per_s)
        if size < LEAST_PROMPT or streams * (size + output) > _shared_tokens(session):
            session.note(f"{streams} streams would not fit the KV pool.")
            return
        if not session.fits(seconds - REQUESTS_EACH * (streams - 1) * pace.floor_s):
            session.note(f"{streams} streams would not fit the budget; a larger --budget goes further.")
            return
        session.announce(f"{streams} at once", index / len(counts))
        failures, preemptions = len(session.result.failures), session.lookout.look().total.preemptions
        _run_level(session, streams, size, output, seconds)
        runs = [each for each in having(session.result.samples, "concurrency", "stream") if each.tag.group == streams]
        level = find_level(streams, runs)
        if len(session.result.failures) > failures:
            session.note(f"Stopped at {streams} streams, because requests failed.")
            return
        if preemptions is not None and (session.lookout.look().total.preemptions or 0.0) > preemptions:
            session.note(f"Stopped at {streams} streams, because the server began to preempt requests.")
            return
        if level is None:
            session.note("The replies were too short, or came all at once, so their speed cannot be told.")
            return
        if before and level.total_tokens_per_s.median < _LEAST_GAIN * before.total_tokens_per_s.median:
            return
        before = level


def _stream_shape(session: RequestSender, counts: Sequence[int]) -> tuple[int, int]:
    for size, output in STREAM_SHAPES:
        seconds = REQUESTS_EACH * sum(counts) * session.pace.request_s(size, output)
        has_room = size <= session.room(output) and counts[-1] * (size + output) <= _shared_tokens(session)
        if has_room and session.fits(seconds):
            break
    return min(size, session.room(output)), output


def _shared_tokens(session: RequestSender) -> float:
    """What all streams may hold together. Slots may each claim the whole of one pool, and fail when it fills."""
    snapshot = session.lookout.described
    launch = snapshot.info.launch if snapshot.info else None
    if snapshot.kv_pool_tokens or launch is None or not launch.slots or launch.shared_kv_pool is False:
        return session.lookout.spare_pool_tokens()
    return session.room() if launch.shared_kv_pool else session.room() * launch.slots


def _run_level(session: RequestSender, streams: int, size: int, output: int, seconds: float) -> None:
    def work(requests: Sequence[Sized]) -> None:
        for sized in requests:
            if session.ask(Tag("concurrency", "stream", streams), sized, expected_s=seconds / REQUESTS_EACH) is None:
                return

    # Every prompt is cut first, so that tokenising holds no stream up.
    plans = [
        [session.sizer.fit(session.passage(), size, output, exact_length=True) for _ in range(REQUESTS_EACH)]
        for _ in range(streams)
    ]
    _wait_for([_in_background(partial(work, plan)) for plan in plans])


def interference(session: RequestSender) -> None:
    token_s = session.pace.token_s(STREAM_PROMPT)
    # Each round may cost the prompt twice over: with one slot, it first waits for a stream that is as long.
    size = largest(session, INJECTED_PROMPT, FEW_TOKENS, 1 + 2.5 * RUNS)
    alone = None
    for _ in range(RUNS):
        size = int(min(size, session.room(FEW_TOKENS), 0.7 * _shared_tokens(session) - STREAM_PROMPT))
        if alone or size < LEAST_PROMPT or not session.fits(session.pace.request_s(size, FEW_TOKENS)):
            break
        session.announce("the long prompt alone", 0.0)
        alone = session.ask(Tag("interference", "control"), session.sizer.fit(session.passage(), size, FEW_TOKENS))
    if alone is None:
        return
    explain_size(session, size, INJECTED_PROMPT, FEW_TOKENS + LONGEST_STREAM // 4)
    outlasting = _CHUNKS_BEFORE + max(math.ceil(1.2 * alone.ttft_s / max(token_s, 1e-6)), 64)
    room = min(session.room(), _shared_tokens(session) - size - FEW_TOKENS) - STREAM_PROMPT
    output, seconds = int(min(outlasting, LONGEST_STREAM, room)), alone.ttft_s + 2 * _CHUNKS_BEFORE * token_s
    for number in range(RUNS):
        if output < 1.5 * _CHUNKS_BEFORE or not session.fits(seconds):
            break
        session.announce(f"round {number + 1} of {RUNS}", (number + 1) / (RUNS + 1))
        began_s = session.clock()
        _interfere(session, number, size, output, alone.ttft_s + output * token_s)
        seconds = session.clock() - began_s
    if session.result.interference is None and having(session.result.samples, "interference", "stream"):
        session.note("The stream ended too soon, or came all at once, so the long prompt's effect cannot be told.")


def _interfere(session: RequestSender, number: int, size: int, output: int, seconds: float) -> None:
    stream = session.sizer.fit(session.passage(), STREAM_PROMPT, output, exact_length=True)
    long_prompt = session.sizer.fit(session.passage(), size, FEW_TOKENS)
    inject = partial(session.ask, Tag("interference", "cold", number), long_prompt, expected_s=seconds)
    injected: list[Future[object]] = []
    enough = math.inf

    def keep_reading(arrivals: Sequence[Arrival]) -> bool:
        nonlocal enough
        if not injected and arrivals and max(len(arrivals), arrivals[-1].tokens_so_far or 0) >= _CHUNKS_BEFORE:
            injected.append(_in_background(inject))
        elif injected and injected[0].done():
            enough = min(enough, len(arrivals) + _CHUNKS_AFTER)
        return len(arrivals) < enough

    try:
        session.ask(Tag("interference", "stream", number), stream, keep_reading, expected_s=seconds)
    finally:
        _wait_for(injected)


def concurrency_cost(limit: int, slots: int | None) -> tuple[int, int]:
    requests = REQUESTS_EACH * sum(stream_counts(slots))
    size, output = STREAM_SHAPES[0]
    return requests * size, requests * output


def interference_cost(limit: int, slots: int | None) -> tuple[int, int]:
    sent = (RUNS + 1) * min(INJECTED_PROMPT, limit) + RUNS * STREAM_PROMPT
    return sent, (RUNS + 1) * FEW_TOKENS + RUNS * min(LONGEST_STREAM, limit)


def _in_background(work: Callable[[], object]) -> Future[object]:
    # Not an executor: its threads are joined at exit, and quitting must never wait for a server.
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001  raised again in the waiting thread
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="probe stream").start()
    return future


def _wait_for(futures: Sequence[Future[object]]) -> None:
    for future in futures:
        with contextlib.suppress(Stop):  # the others must end too before it is passed on
            future.result()
    for future in futures:
        future.result()
