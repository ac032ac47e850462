"""The tests that send one request at a time. Each plans for the time that it has left."""

import random

from phasetop.monitor.probe.prompts import Passage
from phasetop.monitor.probe.results.sample import Content, Role, Sample, Tag
from phasetop.monitor.probe.results.speeds import prefill_speed
from phasetop.monitor.probe.sender import RequestSender
from phasetop.monitor.probe.sizing import Sized
from phasetop.monitor.probe.warm_up import FEW_TOKENS, RUNS

QUICK_SHAPES = ((2048, 128), (2048, 64), (1024, 64), (512, 64), (512, 32), (256, 64), (256, 32), (128, 32), (64, 24))
PROMPT_SIZES = (64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768)
DEPTHS = (256, 2048, 8192, 32_768)
DEPTH_OUTPUT = 64
CACHE_PREFIX = 4096
LEAST_PROMPT = 48
_CODE_PROMPT = 256


def largest(session: RequestSender, wanted: int, output_tokens: int, requests: float) -> int:
    """The longest prompt, of `wanted` and its halves, that fits the context and can be afforded `requests` times."""
    pace, size = session.pace, wanted
    room = session.room(output_tokens)
    while size > 2 * LEAST_PROMPT and not session.fits(requests * pace.request_s(min(size, room), output_tokens)):
        size //= 2
    return min(size, room)


def explain_size(session: RequestSender, size: int, wanted: int, output_tokens: int) -> None:
    if size < 0.9 * wanted:
        limited = size >= 0.75 * session.room(output_tokens)
        session.note(f"Prompts were held to {size:,} tokens by {'the context' if limited else '--budget'}.")


def quick(session: RequestSender) -> None:
    last: tuple[Passage, int] | None = None
    size, output = _quick_shape(session)
    done = 0
    for _ in range(2 * RUNS):
        if size > session.room(output):
            (size, output), done = _quick_shape(session), 0
        cached_s = session.pace.wait_s(size) if done else 0.0
        if done == 1 and not session.fits(session.pace.request_s(size, output) + cached_s):
            # One run has no range to judge a change by, so several shorter ones are worth more.
            smaller = _quick_shape(session)
            if smaller[0] < size and session.fits(RUNS * session.pace.request_s(*smaller)):
                (size, output), done, cached_s = smaller, 0, 0.0
        elif done == 1 and prefill_speed(session.result.samples[-1], session.result.floor) is None:
            # The wait was all fixed cost, which until now could not be told from a slow prefill.
            larger = _quick_shape(session)
            if larger[0] > size:
                (size, output), done, cached_s = larger, 0, 0.0
        if done == RUNS or size < LEAST_PROMPT or not session.fits(session.pace.request_s(size, output) + cached_s):
            break
        session.announce(f"cold prompt {done + 1} of {RUNS}", done / (RUNS + 1))
        passage = session.passage()
        sized = session.sizer.fit(passage, size, output, exact_length=True)
        if session.ask(Tag("quick", "cold", size), sized):
            last, done = (passage, sized.characters), done + 1
    if last:
        explain_size(session, size, session.prompt_tokens or QUICK_SHAPES[0][0], output)
        _repeat_cached(session, *last, size)
    elif session.prompt_tokens and not session.result.failures:
        session.note(f"Prompts of {size:,} tokens do not fit the budget. Give a larger --budget.")
    if session.may_speculate():
        _decode_code(session, min(size, _CODE_PROMPT), output)


def _quick_shape(session: RequestSender) -> tuple[int, int]:
    pace, code_runs = session.pace, RUNS if session.may_speculate() else 0
    fixed = session.prompt_tokens
    outputs = (session.output_tokens,) if session.output_tokens else (128, 64, 32)
    for wanted, output in [(fixed, each) for each in outputs] if fixed else QUICK_SHAPES:
        size = min(wanted, session.room(output))
        # The cached request is paid for in full, in case the server caches nothing.
        seconds = RUNS * pace.request_s(size, output) + pace.wait_s(size)
        if size > wanted / 2 and session.fits(seconds + code_runs * pace.request_s(min(size, _CODE_PROMPT), output)):
            break
    return size, output


def _repeat_cached(session: RequestSender, passage: Passage, characters: int, size: int) -> None:
    expected_s = session.pace.request_s(size, FEW_TOKENS)
    for ending in range(1, RUNS + 1):
        if not session.fits(expected_s if ending == 1 else 2 * expected_s):
            return
        session.announce("cached prompt", (RUNS + (ending - 1) / RUNS) / (RUNS + 1))
        sized = session.sizer.measure(passage.question(characters, FEW_TOKENS, ending))
        if sample := session.ask(Tag("quick", "cached", size), sized):
            expected_s = sample.ended_s - sample.sent_s


def _decode_code(session: RequestSender, size: int, output: int) -> None:
    content: Content = "code"
    for _ in range(RUNS):
        if size < LEAST_PROMPT or not session.fits(session.pace.request_s(size, output)):
            return
        session.announce("writing code", 0.95)
        sized = session.sizer.fit(session.passage(content), size, output, exact_length=True)
        session.ask(Tag("quick", "cold", size, content), sized)


def prompt_sweep(session: RequestSender) -> None:
    def measure(size: int, share: float) -> Sample | None:
        session.announce(f"a prompt of {size:,} tokens", share)
        return session.ask(Tag("prompt", "cold", size), session.sizer.fit(session.passage(), size, FEW_TOKENS))

    reached: list[int] = []
    spent_s = 0.0
    for index, wanted in enumerate(PROMPT_SIZES):
        size = min(wanted, session.room(FEW_TOKENS))
        cost_s = session.pace.request_s(size, FEW_TOKENS)
        # Going further is worth more than a third run of each size, but not more than a second.
        if size < 1.3 * max(reached, default=LEAST_PROMPT / 1.3) or not session.fits(2 * cost_s + spent_s):
            break
        if sample := measure(size, 0.3 * index / len(PROMPT_SIZES)):
            reached.append(size)
            spent_s += sample.ended_s - sample.sent_s
    if not reached:
        return
    explain_size(session, reached[-1], PROMPT_SIZES[-1], FEW_TOKENS)
    for run in range(1, RUNS):
        # In a new order, so that a machine that is warming up does not pass for a curve.
        for index, size in enumerate(random.sample(reached, len(reached))):
            if size <= session.room(FEW_TOKENS) * 1.02 and session.fits(session.pace.request_s(size, FEW_TOKENS)):
                measure(size, (run + index / len(reached)) / RUNS)


def depth_sweep(session: RequestSender) -> None:
    output = DEPTH_OUTPUT if session.fits(24 * session.pace.request_s(0, DEPTH_OUTPUT)) else DEPTH_OUTPUT // 2
    deepest = _deepest(session, output)
    depths = _depths(deepest)
    passage, reached = session.passage(), 0
    for index, wanted in enumerate(depths):
        depth = min(wanted, session.room(output))
        if depth < max(1.3 * reached, LEAST_PROMPT) or not session.fits(session.pace.request_s(depth, output)):
            break
        later_s = sum(session.pace.request_s(each, output) for each in depths[index + 1 :])
        first = session.sizer.fit(passage, depth, output, exact_length=True)
        expected_s = 0.0
        for ending in range(RUNS):
            if ending and not session.fits(expected_s + later_s):
                break
            session.announce(f"decoding {depth:,} tokens deep", (index + ending / RUNS) / len(depths))
            again = passage.question(first.characters, output, ending, exact_length=True)
            sample = session.ask(Tag("depth", "stream", depth), session.sizer.measure(again) if ending else first)
            if sample is None and depth > session.room(output):
                break
            if sample:
                reached, expected_s = depth, sample.ended_s - sample.sent_s
    if reached:
        explain_size(session, reached, DEPTHS[-1], output)


def _deepest(session: RequestSender, output: int) -> int:
    pace, deepest = session.pace, min(DEPTHS[-1], session.room(output))

    def seconds(depths: list[int]) -> float:
        return sum(pace.wait_s(each) + 2 * output * pace.token_s(each) for each in depths)

    while deepest > 256 and not session.fits(seconds(_depths(deepest))):
        deepest = 1 << (deepest - 1).bit_length() - 1
    return deepest


def _depths(deepest: int) -> list[int]:
    if deepest >= DEPTHS[-1] * 0.75:
        return [*DEPTHS[:-1], deepest]
    return sorted({max(each, 64) for each in (min(DEPTHS[0], deepest // 8), deepest // 4, deepest // 2, deepest)})


def cache_trial(session: RequestSender) -> None:
    # Cold and control cost a whole prefill each, and so does the repeat where nothing is cached.
    size, done = largest(session, CACHE_PREFIX, FEW_TOKENS, 2.5 * RUNS), 0
    for _ in range(2 * RUNS):
        if size > session.room(FEW_TOKENS):
            size, done = session.room(FEW_TOKENS), 0
        if done == RUNS or size < LEAST_PROMPT or not session.fits(2 * session.pace.request_s(size, FEW_TOKENS)):
            break
        done += _cache_round(session, size, done)
    if done:
        explain_size(session, size, CACHE_PREFIX, FEW_TOKENS)


def _cache_round(session: RequestSender, size: int, done: int) -> bool:
    passage = session.passage()
    cold = session.sizer.fit(passage, size, FEW_TOKENS)
    requests: tuple[tuple[Role, Sized], ...] = (
        ("cold", cold),
        ("cached", session.sizer.measure(passage.question(cold.characters, FEW_TOKENS, ending=1))),
        ("control", session.sizer.fit(session.passage(), size, FEW_TOKENS)),
    )
    for index, (role, sized) in enumerate(requests):
        if role == "control" and not session.fits(session.pace.request_s(size, FEW_TOKENS)):
            break
        session.announce(f"{role} prompt {done + 1} of {RUNS}", (done + index / len(requests)) / RUNS)
        if session.ask(Tag("cache", role, size), sized) is None:
            return False
    return True


def quick_cost(
    limit: int, slots: int | None, size: int = QUICK_SHAPES[0][0], output: int | None = None
) -> tuple[int, int]:
    output = output or QUICK_SHAPES[0][1]
    return RUNS * (2 * min(size, limit) + _CODE_PROMPT), RUNS * (2 * output + FEW_TOKENS)


def prompt_cost(limit: int, slots: int | None) -> tuple[int, int]:
    sizes = {min(size, limit) for size in PROMPT_SIZES}
    return RUNS * sum(sizes), RUNS * len(sizes) * FEW_TOKENS


def depth_cost(limit: int, slots: int | None) -> tuple[int, int]:
    depths = _depths(min(DEPTHS[-1], limit))
    return RUNS * sum(depths), RUNS * len(depths) * DEPTH_OUTPUT


def cache_cost(limit: int, slots: int | None) -> tuple[int, int]:
    return 3 * RUNS * min(CACHE_PREFIX, limit), 3 * RUNS * FEW_TOKENS
