"""The sections of the tests that vary one thing: length, depth, the cache, the streams, a neighbour."""

from collections.abc import Iterator

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import (
    Bar,
    Chart,
    Fact,
    Section,
    Table,
    short_count,
    speed,
    speed_range,
    tokens,
    wait,
    wait_range,
)
from phasetop.monitor.formats.stats import median
from phasetop.monitor.probe.results.concurrency import Concurrency, Interference
from phasetop.monitor.probe.results.result import ProbeResult
from phasetop.monitor.probe.results.sweeps import POOR_FIT_SHARE, CacheTrial, WaitCurve


def prompt_section(result: ProbeResult) -> Section | None:
    sweep = result.prompt
    if sweep is None:
        return None
    rows = tuple(
        (
            tokens(each.prompt_tokens),
            wait(each.ttft_s.median),
            wait_range(each.ttft_s),
            speed(median(each.prefill_tokens_per_s)),
        )
        for each in sweep.points
    )
    bars = tuple(Bar(tokens(each.prompt_tokens), each.ttft_s.median, wait(each.ttft_s.median)) for each in sweep.points)
    longest = sweep.points[-1].prompt_tokens
    predictions = tuple(
        f"A {short_count(size)}-token prompt waits about {numbers.duration(seconds)}"
        + (", beyond what was measured." if size > 1.1 * longest else ".")
        for size, seconds in sweep.predictions
    )
    warnings: tuple[str, ...] = ()
    if sweep.curve is None and result.finished:
        warnings = ("No fit: it takes three lengths, and a wait that grows with them.",)
    elif sweep.curve and sweep.curve.worst_share > POOR_FIT_SHARE:
        warnings = (f"The fit misses a measurement by {sweep.curve.worst_share:.0%}, so its predictions are rough.",)
    return Section(
        "Wait against prompt length",
        tuple(_curve_facts(sweep.curve)) if sweep.curve else (),
        Table(("prompt tokens", "cold TTFT", "range", "prefill tok/s"), rows),
        (Chart("TTFT by prompt tokens", "s", bars, "prefill"),),
        predictions,
        warnings,
    )


def _curve_facts(curve: WaitCurve) -> Iterator[Fact]:
    yield Fact("fixed", wait(curve.fixed_s), f"fitted to {curve.sizes} lengths, within {curve.worst_share:.1%}")
    yield Fact("linear", f"{speed(curve.tokens_per_s)} tok/s", f"{wait(curve.linear_s * 1000)} for each 1,000 tokens")
    if curve.quadratic_s is None:
        yield Fact("quadratic", numbers.DASH, "not told from 0 at these lengths")
    else:
        remark = f"attention is half the work at {numbers.count(curve.crossover_tokens)} tokens"
        nanoseconds = curve.quadratic_s * 1e9
        yield Fact("quadratic", f"{nanoseconds:.{0 if nanoseconds >= 100 else 2}f} ns × N²", remark)


def depth_section(result: ProbeResult) -> Section | None:
    sweep = result.depth
    if sweep is None:
        return None
    first, last = sweep.points[0], sweep.points[-1]
    rows = tuple(
        (
            tokens(each.context_tokens),
            speed(each.tokens_per_s.median),
            speed_range(each.tokens_per_s),
            numbers.percent(each.tokens_per_s.median / first.tokens_per_s.median),
        )
        for each in sweep.points
    )
    bars = tuple(
        Bar(row[0], each.tokens_per_s.median, f"{row[1]} tok/s") for row, each in zip(rows, sweep.points, strict=True)
    )
    facts: tuple[Fact, ...] = ()
    conclusions: tuple[str, ...] = ()
    if sweep.base_s and sweep.slope_s:
        weights, cache = (
            f"reads {what} at ~{numbers.gigabytes(rate)} GB/s" if rate else ""
            for what, rate in zip(("weights", "KV"), result.depth_bytes_per_s, strict=True)
        )
        facts = (
            Fact("a token", wait(sweep.base_s), " · ".join(filter(None, ("with no context", weights)))),
            Fact("plus", wait(sweep.slope_s * 1000), " · ".join(filter(None, ("per 1k of context", cache)))),
        )
        halved = sweep.halved_at_tokens or 0.0
        lost = numbers.percent(1 - last.tokens_per_s.median / first.tokens_per_s.median)
        conclusions = (f"Decode is {lost} slower at {tokens(last.context_tokens)} tokens than at {rows[0][0]}.",)
        if halved <= 2 * last.context_tokens:
            conclusions += (f"It runs at half its best speed at about {numbers.count(halved)} tokens.",)
    elif len(rows) > 1:
        conclusions = (f"Up to {rows[-1][0]} tokens, no steady slowing stands out from the noise.",)
    return Section(
        "Decode against depth",
        facts,
        Table(("context tokens", "decode tok/s", "range", "of the first"), rows),
        (Chart("Decode by context tokens", "tok/s", bars, "decode"),),
        conclusions,
    )


def cache_section(result: ProbeResult) -> Section | None:
    trial = result.cache
    if trial is None:
        return None
    named = [
        (name, row) for name, row in (("cold", trial.cold), ("cached", trial.cached), ("control", trial.control)) if row
    ]
    rows = tuple(
        (name, wait(row.ttft_s.median), wait_range(row.ttft_s), tokens(row.cached_tokens)) for name, row in named
    )
    bars = tuple(Bar(name, row.ttft_s.median, wait(row.ttft_s.median)) for name, row in named)
    hit = numbers.percent(trial.hit_share)
    if trial.hit_share is None:
        hit_fact = Fact("cache hit", hit, "the waits are too short to tell")
    elif trial.hit_share_counted:
        hit_fact = Fact("cache hit", hit, "as the server counts it")
    else:
        hit_fact = Fact("cache hit", f"~{hit}", "from the waits; the server gives no count")
    warnings: tuple[str, ...] = ()
    if trial.control and not 0.7 < trial.control.ttft_s.median / (trial.cold.ttft_s.median or 1.0) < 1 / 0.7:
        warnings = ("The control should wait as long as the cold prompt. Something else changed meanwhile.",)
    return Section(
        "Cold against cached",
        (Fact("prompt", f"{tokens(trial.prompt_tokens)} tokens", "sent again with a new ending"), hit_fact),
        Table(("prompt", "TTFT", "range", "cached tokens"), rows),
        (Chart("Time to first token", "s", bars, "prefill"),),
        tuple(_cache_conclusions(trial)),
        warnings,
    )


def _cache_conclusions(trial: CacheTrial) -> Iterator[str]:
    if trial.hit_share is not None and trial.hit_share < 0.25:
        yield "The prefix was not reused: the cache is off, its blocks are longer than this, or replicas took turns."
    elif trial.hit_share is not None and trial.speed_up:
        saved = wait(max(trial.cold.ttft_s.median - trial.cached.ttft_s.median, 0.0))
        yield f"The cache saves {saved} on this prompt, which starts {numbers.number(trial.speed_up)}× sooner."


def concurrency_section(result: ProbeResult) -> Section | None:
    sweep = result.concurrency
    if sweep is None:
        return None
    rows = tuple(
        (
            f"{level.streams}" + (f" ({level.together} ran)" if level.together < level.streams else ""),
            speed(level.total_tokens_per_s.median),
            speed(level.user_tokens_per_s.median),
            speed_range(level.user_tokens_per_s),
            speed(level.whole_run_tokens_per_s),
            wait(level.ttft_s.median),
        )
        for level in sweep.levels
    )
    totals = ((str(level.streams), level.total_tokens_per_s.median) for level in sweep.levels)
    users = ((str(level.streams), level.user_tokens_per_s.median) for level in sweep.levels)
    charts = tuple(
        Chart(title, "tok/s", tuple(Bar(label, value, f"{speed(value)} tok/s") for label, value in values), "decode")
        for title, values in (("Total by streams", totals), ("Each user by streams", users))
    )
    return Section(
        "Concurrency",
        table=Table(("streams", "total tok/s", "each user", "range", "with prefill", "TTFT"), rows),
        charts=charts,
        conclusions=tuple(
            _concurrency_conclusions(sweep, result.server.info.launch.slots if result.server.info else None)
        ),
    )


def _concurrency_conclusions(sweep: Concurrency, slots: int | None) -> Iterator[str]:
    if len(sweep.levels) < 2:
        return
    knee = sweep.knee
    speeds = f"{speed(knee.total_tokens_per_s.median)} tok/s in total, {speed(knee.user_tokens_per_s.median)} each"
    if knee.streams == slots and knee.streams > 1:
        yield f"The total rises until all {slots} slots are busy: {speeds}. More users would wait."
    elif knee is sweep.levels[-1]:
        yield f"The total was still rising at {knee.streams} streams: {speeds}."
    elif knee.streams == 1:
        yield "More streams add nothing to the total, so users share the speed of one."
    else:
        yield f"The knee is at {knee.streams} streams: {speeds}. More add little but waiting."
    if limit := sweep.server_limit:
        yield f"The server decoded at most {limit} at once; the others waited for a slot."


def interference_section(result: ProbeResult) -> Section | None:
    trial = result.interference
    if trial is None:
        return None
    size = tokens(median(each.prompt_tokens for each in trial.rounds))
    usual, worst = trial.usual_gap_s, trial.worst_gap_s
    before, during = trial.tokens_per_s_before, trial.tokens_per_s_during
    alone = f" · {wait(trial.alone_ttft_s)} alone" if trial.alone_ttft_s else ""
    facts = (
        Fact("long prompt", f"{size} tokens", "sent while another stream was decoding"),
        Fact("its TTFT", wait(trial.ttft_s.median), wait_range(trial.ttft_s) + alone),
        Fact("usual gap", wait(usual.median), f"{wait_range(usual)} · in the stream, before"),
        Fact("worst gap", wait(worst.median), f"{wait_range(worst)} · meanwhile"),
        Fact("the stream", f"{speed(during.median)} tok/s", f"meanwhile · {speed(before.median)} before"),
    )
    bars = (Bar("usual", usual.median, wait(usual.median)), Bar("worst", worst.median, wait(worst.median)))
    discarded = f"Rounds left out, because the stream ended too soon: {trial.discarded}."
    return Section(
        "A long prompt beside a stream",
        facts,
        charts=(Chart("Gap between tokens", "s", bars, "decode"),),
        conclusions=(_interference_conclusion(trial),),
        warnings=(discarded,) if trial.discarded else (),
    )


def _interference_conclusion(trial: Interference) -> str:
    worst = wait(trial.worst_gap_s.median)
    chunk = numbers.count(median(each.chunk_tokens for each in trial.rounds))
    return {
        "blocks": f"Prefill blocks decode: the stream froze for {worst}. Smaller prefill batches would shorten that.",
        "chunked": f"Prefill runs in chunks of about {chunk} tokens, and the stream pauses up to {worst} for each.",
        "queued": "The stream was untouched, but the long prompt waited for it to end: there was no free slot.",
        "unaffected": "The stream did not stall while the long prompt was read.",
    }[trial.pattern]
