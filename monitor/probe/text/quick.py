"""The quick test's section."""

from collections.abc import Iterator

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.sections import Bar, Chart, Fact, Section, speed, speed_range, tokens, wait, wait_range
from phasetop.monitor.formats.stats import Spread
from phasetop.monitor.probe.results.result import ProbeResult
from phasetop.monitor.probe.results.speeds import Decode, Quick

_ROUGH_PREFILL_SHARE = 0.15  # of disagreement with the server, past which the difference is worth a sentence


def quick_section(result: ProbeResult) -> Section | None:
    quick = result.quick
    if quick is None:
        return None
    facts = (*_prefill_facts(result, quick), *_decode_facts(result, quick), _sanity(result))
    return Section(
        "Quick",
        facts,
        charts=tuple(_charts(result, quick)),
        conclusions=tuple(_conclusions(result, quick)),
        warnings=tuple(_warnings(result, quick)),
    )


def _prefill_facts(result: ProbeResult, quick: Quick) -> Iterator[Fact]:
    about = "" if quick.prompt_counted else "~"
    size = f"{about}{tokens(quick.prompt_tokens)} tokens, cold"
    yield Fact("TTFT", wait(quick.ttft_s.median), f"{wait_range(quick.ttft_s)} · {size}")
    if cached := quick.cached_ttft_s:
        counted = "" if quick.cached_tokens is None else f" · {tokens(quick.cached_tokens)} tokens cached"
        yield Fact("TTFT cached", wait(cached.median), wait_range(cached) + counted)
    answer = quick.first_answer_s
    if answer is None:
        yield Fact("first answer", numbers.DASH, "every reply was still reasoning at its end")
    elif answer.median > quick.ttft_s.median * 1.05:
        yield Fact("first answer", wait(answer.median), f"{wait_range(answer)} · after the reasoning")
    prefill = quick.prefill_tokens_per_s
    if prefill is None:
        yield Fact("prefill", numbers.DASH)
        return
    remark = _beside_server(prefill, quick.server_prefill_tokens_per_s)
    yield Fact("prefill", f"{about}{speed(prefill.median)} tok/s", remark)
    share = result.ceilings.prefill_utilisation
    if share is None:
        yield Fact("  of ceiling", numbers.DASH, _no_ceiling(result, "this device's peak compute is unknown"))
    else:
        yield Fact(
            "  of ceiling", f"~{numbers.percent(share)}", f"compute allows {speed(prefill.median / share)} tok/s"
        )


def _decode_facts(result: ProbeResult, quick: Quick) -> Iterator[Fact]:
    decode, ceilings = quick.decode, result.ceilings
    if decode is None:
        yield Fact("decode", numbers.DASH)
        return
    yield _decode_fact("decode prose" if quick.code_decode else "decode", decode)
    if ceilings.decode_utilisation is None:
        yield Fact("  of ceiling", numbers.DASH, _no_ceiling(result, "the server counts no tokens"))
    else:
        band = ceilings.healthy_band
        healthy = f" · healthy {band[0] * 100:.0f}–{numbers.percent(band[1])}" if band else ""
        allowed = f"bandwidth allows {speed(decode.tokens_per_s.median / ceilings.decode_utilisation)} tok/s{healthy}"
        yield Fact("  of ceiling", f"~{numbers.percent(ceilings.decode_utilisation)}", allowed)
    if quick.code_decode:
        yield _decode_fact("decode code", quick.code_decode)
    tails = (("p95", decode.itl_p95_s), ("p99", decode.itl_p99_s))
    remark = " · ".join((*(f"{name} {wait(value)}" for name, value in tails if value), f"n={decode.gaps}"))
    yield Fact("ITL p50", wait(decode.itl_p50_s), remark)
    yield Fact("worst gap", wait(decode.worst_gap_s.high), f"in replies of {tokens(decode.output_tokens)} tokens")


def _decode_fact(label: str, decode: Decode) -> Fact:
    value = f"{speed(decode.tokens_per_s.median)} {'tok/s' if decode.counted else 'chunks/s'}"
    return Fact(label, value, _beside_server(decode.tokens_per_s, decode.server_tokens_per_s))


def _beside_server(own: Spread, servers: Spread | None) -> str:
    return speed_range(own) + (f" · the server says {speed(servers.median)}" if servers else "")


def _no_ceiling(result: ProbeResult, otherwise: str) -> str:
    if result.server.shape is None:
        return "model unknown: give it with --model"
    if result.ceilings.ceiling_bytes_per_s is None:
        on_cpu = [device.kind for device in result.server.hardware.serving] == ["cpu"]
        return "run phasetop ceiling --measure once" if on_cpu else "give --device, --bandwidth or --local"
    return otherwise


def _sanity(result: ProbeResult) -> Fact:
    if result.sanity != "inconclusive":
        return Fact("output", result.sanity, "it knew the capital of France" if result.sanity == "ok" else "not text")
    why = "text, but it missed a simple question" if result.answer == "wrong" else "no finished answer to judge"
    return Fact("output", result.sanity, why)


def _charts(result: ProbeResult, quick: Quick) -> Iterator[Chart]:
    floor = result.floor.ttft_s if result.floor else None
    waits = (("cold", quick.ttft_s), ("cached", quick.cached_ttft_s), ("tiny", floor))
    bars = tuple(Bar(label, each.median, wait(each.median)) for label, each in waits if each)
    yield Chart("Time to first token", "s", bars, "prefill")
    if quick.decode and (share := result.ceilings.decode_utilisation):
        measured = quick.decode.tokens_per_s.median
        speeds = (("measured", measured), ("ceiling", measured / share))
        yield Chart(
            "Decode", "tok/s", tuple(Bar(label, each, f"{speed(each)} tok/s") for label, each in speeds), "decode"
        )


def _conclusions(result: ProbeResult, quick: Quick) -> Iterator[str]:
    if quick.cached_ttft_s and quick.cached_ttft_s.median and not quick.first_token_withheld:
        gain = quick.ttft_s.median / quick.cached_ttft_s.median
        if gain >= 1.3:
            yield f"A cached prompt starts {numbers.number(gain)}× sooner."
        elif (quick.cached_tokens or 0.0) > quick.prompt_tokens / 2:
            yield "The cache served a repeated prompt, but this one is too short for that to save time."
        elif quick.prefill_tokens_per_s:
            yield "A repeated prompt starts no sooner: the prefix cache is off, or it missed."
    for decode in (quick.decode, quick.code_decode):
        if decode and decode.draft_acceptance is not None:
            yield f"On {decode.content}, {numbers.percent(decode.draft_acceptance)} of drafted tokens were accepted."
        elif decode and decode.counted and decode.tokens_per_burst > 1.25:
            yield f"On {decode.content}, tokens arrive {decode.tokens_per_burst:.1f} at a time."


def _warnings(result: ProbeResult, quick: Quick) -> Iterator[str]:
    if quick.prefill_missing and quick.prefill_missing == quick.decode_missing:
        yield f"No speeds: {quick.prefill_missing}."
    else:
        missing = (("prefill", quick.prefill_missing), ("decode", quick.decode_missing))
        yield from (f"No {phase} speed: {why}." for phase, why in missing if why)
    if quick.first_token_withheld:
        yield "The TTFT is the wait for the first text, and includes making the tokens that were held back."
    if quick.decode and not quick.decode.counted:
        yield "The server reports no token counts, so decode is in chunks, which may hold several tokens each."
    if left_out := sum(each.left_out for each in (quick.decode, quick.code_decode) if each):
        yield f"Left out of the decode speed, because the text was garbage or went in circles: {left_out} of the runs."
    own, servers = quick.prefill_tokens_per_s, quick.server_prefill_tokens_per_s
    if own and servers and own.median < (1 - _ROUGH_PREFILL_SHARE) * servers.median:
        yield "The server times its prefill as faster. The rest of the wait is queueing, tokenising or transport."
    if result.ceilings.suspect:
        yield f"Faster than the ceiling: {result.ceilings.suspect}.".replace("?.", "?")
