"""Splits an engine's busy time into prefill and decode, where the engine does not say.

The idea: find the time spent in plain decode steps, and call the rest of the busy time prefill.

- The histogram of tokens per step tells how many steps finished a prompt.
- The ITL histogram times every step that had a request decoding. Its fast samples are the plain steps, and its exact
  sum narrows their cost from a bucket to a number.
- TTFT bounds the prefill from above, which keeps idle gaps between polls out of it.

A step that holds both phases reads the weights once for both, so each is given half of a plain step's cost.
"""

from msgspec import Struct

from phasetop.collectors.readings.engine import Histogram, Replica
from phasetop.monitor.serving.deltas import EngineDelta
from phasetop.monitor.snapshot import histograms

_SLOW_STEP = 1.6  # times a plain step: beyond what noise does to one
_STEP_DRIFT = 0.15  # how far a plain step's cost may be from the last one seen, as a standard deviation


class _Samples(Struct, frozen=True):
    """Some of a histogram's observations, and the bounds of their sum."""

    count: float = 0.0
    least_s: float = 0.0
    most_s: float = 0.0
    variance: float = 0.0

    def plus(self, count: float, low_s: float, high_s: float) -> "_Samples":
        spread = (count * (high_s - low_s)) ** 2 / 12  # the samples of a bucket err together
        return _Samples(
            self.count + count, self.least_s + count * low_s, self.most_s + count * high_s, self.variance + spread
        )


class PhaseSplit:
    """For one run of one replica."""

    def __init__(self, first: Replica) -> None:
        self._may_have_unseen_prompt = _may_be_prefilling(first)  # one that was admitted before the first reading
        self._plain_step_s: float | None = None
        self._lead_in_s = 0.0  # the part of a TTFT that comes before prefill, when there is no real queue
        self._backlog = 0.0
        self.prefilling = False
        # These describe one stretch, from a poll with no prefill in flight to the next such poll.
        self._spare_s = 0.0  # busy time that plain steps do not explain
        self._idle_s = 0.0  # before it: a prompt's first step shows in no gauge until it is over
        self._bound_s = 0.0
        self._booked_s = 0.0

    def split(self, work: EngineDelta, after: Replica, before: Replica, elapsed_s: float) -> None:
        """Fill in the phase times of `work`."""
        if work.itl is None or work.steps is None:
            return
        has_unseen_prompt = self._shows_unseen_prompt(work, after, before)
        was_prefilling = self.prefilling or has_unseen_prompt
        self._learn_lead_in(work)
        self._follow_backlog(work, after, before)
        self.prefilling |= has_unseen_prompt
        if was_prefilling or self.prefilling or work.first_tokens:
            self._split_mixed(work, work.itl, work.steps, after, before, elapsed_s, was_prefilling)
            return

        step_s = histograms.mean(work.itl)
        self._plain_step_s = step_s or self._plain_step_s
        work.prefill_busy_s = 0.0
        work.plain_steps = work.steps
        work.decode_busy_s = work.plain_steps_s = work.steps * (step_s or 0.0)
        # What is left over belongs to the step that is still running, which may turn out to be a prefill.
        left_s = elapsed_s - work.decode_busy_s
        if not after.running:
            self._spare_s, self._idle_s = 0.0, max(left_s, 0.0) + (0.0 if work.steps else self._idle_s)
        else:
            self._spare_s = left_s + (min(self._spare_s, 0.0) if work.steps else self._spare_s)
            self._spare_s, self._idle_s = max(self._spare_s, -(step_s or 0.0)), 0.0

    def _shows_unseen_prompt(self, work: EngineDelta, after: Replica, before: Replica) -> bool:
        """Until its first token, a request that runs gets no token from the steps."""
        if self._may_have_unseen_prompt:
            running = min(after.running or 0.0, before.running or 0.0)
            most_served = (work.steps or 0.0) * (running - 0.5)
            self._may_have_unseen_prompt = (
                running > 0 and not work.first_tokens and (work.sequence_steps or 0.0) <= most_served
            )
        return self._may_have_unseen_prompt

    def _learn_lead_in(self, work: EngineDelta) -> None:
        whole_s, prefill_s, decode_s = (histograms.mean(each) for each in (work.whole, work.prefill, work.decode))
        if whole_s is not None and prefill_s is not None and decode_s is not None:
            lead_in_s = max(whole_s - prefill_s - decode_s, 0.0)
            self._lead_in_s = lead_in_s if lead_in_s < 2 * prefill_s else 0.0

    def _follow_backlog(self, work: EngineDelta, after: Replica, before: Replica) -> None:
        """Prompts are counted once at admission and again at their first token. The difference is in flight."""
        running, was_running = after.running or 0.0, before.running or 0.0
        if work.prompt_tokens_admitted is not None:
            finished = (work.prompt_tokens_computed or 0.0) + (work.prompt_tokens_cached or 0.0)
            self._backlog += work.prompt_tokens_admitted - finished
        elif work.decode is not None:
            self._backlog += running - was_running - work.first_tokens + work.decode.count
        # An abort or a preemption leaves an offset, so the backlog is cleared whenever it is seen to be empty.
        everyone_decoded = bool(work.steps and work.itl and work.itl.count >= work.steps * max(running, was_running))
        if not running or everyone_decoded or self._backlog < 0.5:
            self._backlog = 0.0
        # Before anything is known of the backlog, a batch that emits nothing can only be in prefill.
        silent = bool(running and was_running and not work.steps and self._plain_step_s is None)
        self.prefilling = self._backlog > 0 or silent

    def _split_mixed(
        self,
        work: EngineDelta,
        itl: Histogram,
        steps: float,
        after: Replica,
        before: Replica,
        elapsed_s: float,
        was_prefilling: bool,
    ) -> None:
        batch = max(after.running or 0.0, before.running or 0.0, (work.sequence_steps or 0.0) / max(steps, 1.0))
        finishing = _finishing_steps(work, steps, batch)
        throughout = was_prefilling and self.prefilling
        plain, step_s = 0.0, self._plain_step_s or 0.0
        if itl.count > 0 and steps > finishing and (work.first_tokens or not throughout):
            plain, step_s = self._plain_steps(
                work, itl, steps, finishing, was_prefilling or self.prefilling, throughout
            )
        work.plain_steps, work.plain_steps_s = plain, plain * step_s

        left_s = elapsed_s - work.plain_steps_s
        if before.running and after.running:
            self._spare_s += left_s
        else:  # it was idle for an unknown part
            self._spare_s += left_s / 2
            self._idle_s += left_s / 2
        if work.ttft and work.first_tokens:
            mean_s = work.ttft.sum / work.first_tokens
            self._bound_s += max(mean_s - self._lead_in_s, mean_s / 2) * max(finishing, 1.0)
        if self.prefilling or not self._bound_s:
            held_s = self._spare_s
        else:
            held_s = min(self._spare_s + self._idle_s, self._bound_s)
        held_s = max(held_s - self._booked_s, 0.0)
        self._booked_s += held_s

        riders = min(steps - plain, itl.count - plain * min(batch, itl.count / plain) if plain else itl.count)
        shared_s = min(max(riders, 0.0) * step_s, held_s) / 2
        work.holding_prefill_s = held_s
        work.prefill_busy_s, work.decode_busy_s = held_s - shared_s, work.plain_steps_s + shared_s
        if not self.prefilling:
            self._spare_s = self._bound_s = self._booked_s = 0.0
            self._idle_s = 0.0 if after.running else max(left_s - held_s, 0.0)

    def _plain_steps(
        self, work: EngineDelta, itl: Histogram, steps: float, finishing: float, chunked: bool, throughout: bool
    ) -> tuple[float, float]:
        """How many steps held no prefill, and the cost of one."""
        mean_s, known_s = itl.sum / itl.count, self._plain_step_s
        buckets = _buckets(itl)
        if not buckets:
            return steps - finishing, min(known_s or mean_s, mean_s)
        batch = (work.sequence_steps or itl.count) / steps
        # The requests in a step that finishes their prompts give no ITL sample in it.
        slow_count = min(max(finishing * batch - work.first_tokens, 0.0), itl.count)
        # Steps that only advance a long prompt are in no count, but they are slow.
        usual = next(each for each in buckets if histograms.count_up_to(itl, each[2]) >= (itl.count - slow_count) / 4)
        fast_s = (usual[1] + usual[2]) / 2
        if chunked and known_s is not None and usual[1] > _SLOW_STEP * known_s * 1.5:
            return 0.0, known_s
        if throughout and known_s is None and usual[2] >= mean_s:
            return 0.0, 0.0
        if known_s is not None:
            fast_s = min(max(known_s, usual[1]), usual[2])
        slow_count = max(slow_count, sum(count for count, low_s, _ in buckets if low_s >= _SLOW_STEP * fast_s))

        fast, slow = _Samples(), _Samples()
        for count, low_s, high_s in buckets:
            plain = min(count, max(itl.count - slow_count - fast.count, 0.0))
            fast, slow = fast.plus(plain, low_s, high_s), slow.plus(count - plain, low_s, high_s)
        if fast.count <= 0:
            return 0.0, known_s or 0.0
        step_s = min(_fast_sum(fast, slow, itl.sum, known_s) / fast.count, mean_s)
        self._plain_step_s = step_s if known_s is None else (known_s + step_s) / 2
        chunks = max(slow_count - max(finishing * batch - work.first_tokens, 0.0), 0.0) / max(batch - 1, 1.0)
        return max(steps - finishing - chunks, 0.0), step_s


def _may_be_prefilling(replica: Replica) -> bool:
    """Prompts are counted at admission and again at their first token. Where the two agree, none is under way."""
    counters = replica.counters
    finished = (counters.prompt_tokens_computed or 0.0) + (counters.prompt_tokens_cached or 0.0)
    return bool(replica.running) and counters.prompt_tokens_admitted != finished


def _finishing_steps(work: EngineDelta, steps: float, batch: float) -> float:
    """The steps in which some prompt reached its first token: those with more tokens than a batch of decodes has."""
    most = min(work.first_tokens, steps)
    if work.step_tokens is None or not work.step_tokens.edges:
        return most
    per_request = (work.generated_tokens or 0.0) / (work.sequence_steps or 1.0)
    large = work.step_tokens.count - histograms.count_up_to(work.step_tokens, batch * max(per_request, 1.0))
    return min(max(large, 1.0), most)


def _buckets(histogram: Histogram) -> list[tuple[float, float, float]]:
    """Count, low edge and high edge of each bucket that is in use."""
    if not histogram.edges:
        return []
    edges = (0.0, *histogram.edges, max(histogram.edges[-1] * 2, histogram.sum))
    counts = (0.0, *histogram.cumulative, histogram.count)
    rows = zip(counts, counts[1:], edges, edges[1:], strict=False)
    return [(upto - below, low, high) for below, upto, low, high in rows if upto > below]


def _fast_sum(fast: _Samples, slow: _Samples, exact_sum_s: float, known_step_s: float | None) -> float:
    """Three estimates of the plain samples' sum, each weighted by its precision."""
    tiny = 1e-12
    guesses = [
        ((fast.least_s + fast.most_s) / 2, fast.variance),
        (exact_sum_s - (slow.least_s + slow.most_s) / 2, slow.variance),
    ]
    if known_step_s is not None:
        guesses.append((known_step_s * fast.count, (_STEP_DRIFT * known_step_s * fast.count) ** 2))
    best = sum(value / (variance + tiny) for value, variance in guesses) / sum(1 / (v + tiny) for _, v in guesses)
    least, most = max(fast.least_s, exact_sum_s - slow.most_s), min(fast.most_s, exact_sum_s - slow.least_s)
    return max(min(max(best, least), most), 0.0)


def split_by_request_times(work: EngineDelta, running: float) -> None:
    """For an engine that times only whole requests. Their decode times overlap by the size of the batch."""
    if work.prefill is not None and work.decode is not None:
        work.prefill_busy_s, work.decode_busy_s = work.prefill.sum, work.decode.sum / max(running, 1.0)
