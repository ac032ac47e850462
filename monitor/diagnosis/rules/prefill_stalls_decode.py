"""A long prompt that holds up the other streams."""

import math

from phasetop.monitor.diagnosis import needs
from phasetop.monitor.diagnosis.advice import Advice
from phasetop.monitor.diagnosis.context import RuleContext
from phasetop.monitor.diagnosis.history.stalls import Stall
from phasetop.monitor.diagnosis.rule import CLEAR, DOES_NOT_APPLY, Explanation, Fault, Outcome, Rule
from phasetop.monitor.formats.numbers import (
    counted,
    duration,
    number,
)
from phasetop.monitor.snapshot.findings import Unseen
from phasetop.monitor.snapshot.hardware import Severity

_SHOWN_S = 5.0
_NOTICED_GAP_S, _HARMFUL_GAP_S, _LONG_GAP_S = 0.35, 0.4, 2.5
_NOTICED_TIMES = 8  # the usual gap
_HARMFUL = ((2.0, 15), (4.0, 10))  # seconds lost to one prompt, with the gap so many times the usual
_PLAINLY_STALLED_S = 2.0  # a gap, where the usual one is not known
_CHUNK_S, _LEAST_CHUNK, _LARGEST_CHUNK, _USUAL_PREFILL_SPEED = 0.2, 32.0, 2048.0, 1280.0


def _check(context: RuleContext) -> Outcome:
    if context.launch.slots == 1 and context.replica_count == 1:
        return DOES_NOT_APPLY
    stall = context.history.stalls.latest
    if stall is None or context.snapshot.time_s - stall.ended_s > _SHOWN_S or stall.most_running < 2:
        return CLEAR
    if stall.step_s is None and stall.gap_s < _PLAINLY_STALLED_S:
        return Unseen("tokens come slowly beside a prompt, and their usual pace is not known yet", suspect=True)
    return _judge(context, stall)


def _judge(context: RuleContext, stall: Stall) -> Outcome:
    times = stall.gap_s / stall.step_s if stall.step_s else math.inf
    lost_s = stall.lost_s / max(stall.long_prompts, 1)
    # Many short prompts in a row are ordinary load, and no setting spreads them further.
    is_long_prompt = not stall.prompts or stall.long_prompts or stall.gap_s >= _LONG_GAP_S
    if not is_long_prompt or stall.gap_s < _NOTICED_GAP_S or times < _NOTICED_TIMES or lost_s < 1:
        return CLEAR
    budget, chunk = context.launch.step_tokens, _chunk_tokens(context, stall.gap_s)
    if budget and chunk >= budget:  # it is spread as thinly as it can be
        return CLEAR
    harmful = stall.gap_s >= _HARMFUL_GAP_S and any(lost_s >= least_s and times >= least for least_s, least in _HARMFUL)
    return _fault(context, stall, "warning" if harmful else "info", lost_s, chunk)


def _chunk_tokens(context: RuleContext, gap_s: float) -> int:
    """The power of two that is read in about a fifth of a second."""
    budget = context.launch.step_tokens
    speed = context.snapshot.total.prefill_speed_tokens_per_s or (budget / gap_s if budget else _USUAL_PREFILL_SPEED)
    largest = min(_LARGEST_CHUNK, budget / 2) if budget else _LARGEST_CHUNK
    return 1 << int(math.log2(max(min(speed * _CHUNK_S, largest), _LEAST_CHUNK)))


def _fault(context: RuleContext, stall: Stall, severity: Severity, lost_s: float, chunk: int) -> Fault:
    budget = context.launch.step_tokens
    usual = f", against {duration(stall.step_s)} otherwise" if stall.step_s else ""
    return Fault(
        severity,
        f"Prefill stall: a prompt held {counted(stall.streams, 'stream')} for {duration(lost_s)}",
        (
            f"While it was read, tokens came {duration(stall.gap_s)} or more apart{usual}.",
            f"{number(stall.prompt_tokens)} prompt tokens were computed meanwhile." if stall.prompt_tokens else None,
            f"One step may take up to {number(budget)} tokens." if budget else None,
        ),
        cost=f"{duration(lost_s)} lost by each stream, for each such prompt",
        gain="smaller chunks: shorter pauses, and a later first token for the long prompt",
        weight=lost_s,
        blanks={"chunk": chunk},
    )


RULE = Rule(
    "prefill_stalls_decode",
    "prefill stalls",
    _check,
    needs=(needs.real_users, needs.token_times, needs.running, needs.prompt_sizes),
    confirm_s=0,
    when_idle=True,
    advice={
        "": Advice("use smaller chunks", "Have the server read prompts in chunks of {chunk} tokens."),
    },
    explanation=Explanation(
        title="Prefill stalls decode",
        what="While one long prompt is read, everyone else's stream stutters or stops.",
        how="From the gaps between tokens that the engine times. A warning needs gaps ten times the usual or more, "
        "and 2 s lost to one long prompt.",
        helps="Smaller chunks of prompt in each step. The long prompt then takes a little longer.",
        aliases=("stall", "stutter"),
    ),
)
