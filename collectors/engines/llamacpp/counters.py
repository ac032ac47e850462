"""Builds live counters for llama-server, which has few.

`/slots` is live but misses whatever happens between two polls. `/metrics` is complete but moves only at a request's
first token or its end. So the slots lead, and the metrics settle the difference when they catch up.
"""

import math
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from phasetop.collectors.engines.llamacpp.replies import SlotState, Totals
from phasetop.collectors.engines.llamacpp.slots import Activity, SlotTracker
from phasetop.collectors.readings.engine import Counters, Histogram, Latencies, Replica

_PRINTED_DIGITS = 6
_LONGEST_QUEUE = 10_000
NO_TOTALS = Totals(**dict.fromkeys(Totals.__struct_fields__, None))


def _resolution(value: float | None) -> float:
    """The server prints six significant digits, so a large counter moves in jumps."""
    return 10.0 ** (math.floor(math.log10(value)) + 1 - _PRINTED_DIGITS) if value else 0.0


class _Balance(Struct):
    """What the metrics have reported for ended requests, less what the slots had already shown of them."""

    owed: float = 0.0

    def settle(self, reported: float, shown: float, idle: bool, noise: float = 0.0, expected: float = 0.0) -> float:
        """Up to `expected` is paid at once."""
        # The two replies can straddle a request's end, so only a difference that outlasts a poll is real.
        before, self.owed = self.owed, self.owed + reported - shown
        lasting = self.owed if idle else min(max(before, min(self.owed, 0.0)), max(self.owed, 0.0))
        lasting = max(lasting, min(self.owed, expected)) if self.owed > 0 else lasting
        lasting = math.copysign(max(abs(lasting) - noise, 0.0), lasting)
        self.owed -= lasting
        return max(lasting, 0.0)  # a shortfall is a cancelled request, which older builds leave out


class _Excess(Struct):
    """Time that was counted and should not have been. A counter cannot fall, so it comes off what is counted next."""

    seconds: float = 0.0

    def less(self, seconds: float) -> float:
        taken = min(self.seconds, seconds / 2)
        self.seconds -= taken
        return seconds - taken


class _Mean(Struct):
    sum: float = 0.0
    count: float = 0.0

    def add(self, seconds: float, count: float) -> None:
        self.sum += seconds
        self.count += count

    def frozen(self) -> Histogram:
        return Histogram(self.sum, self.count)


class LiveCounters:
    """For one run of one server."""

    def __init__(self) -> None:
        self._tracker = SlotTracker()
        self._time_s: float | None = None
        self._totals = NO_TOTALS
        self._token_balance, self._gap_balance, self._time_balance = _Balance(), _Balance(), _Balance()
        self._itl_excess, self._busy_excess = _Excess(), _Excess()
        self._ttft, self._itl, self._queue, self._prefill, self._decode = (_Mean() for _ in range(5))
        self._generated = self._steps = self._sequence_steps = self._computed = self._cached = 0.0
        self._prefill_busy_s = self._decode_busy_s = 0.0
        self._arrivals_s: deque[float] = deque(maxlen=_LONGEST_QUEUE)
        self._unclaimed_prompt_s = self._unclaimed_wait_s = 0.0  # of requests whose first token is still to come
        self._prefill_lead_s = 0.0  # prefill time already counted, less that reported, for the prompts in flight
        self._seemed_idle_s = 0.0
        self._decode_step_s: float | None = None
        self._last_step_s = 0.0  # the mean step before the last poll, if the server was busy at it
        self._running = 0.0
        self._had_slots = False
        self.speculates = False

    def restarted(self, totals: Totals) -> bool:
        pairs = ((getattr(totals, each), getattr(self._totals, each)) for each in ("steps", "finished_tokens"))
        return any(now is not None and before is not None and now < before for now, before in pairs)

    def advance(self, time_s: float, totals: Totals, states: Sequence[SlotState] | None) -> Replica:
        first_look = self._time_s is None
        elapsed_s = 0.0 if self._time_s is None else max(time_s - self._time_s, 0.0)
        self.speculates |= any(state.speculative for state in states or ())
        activity = self._tracker.advance(states or (), elapsed_s, self._risen(totals, "prompt_tokens") != 0)
        running = sum(state.busy for state in states) if states else totals.running or 0.0
        if first_look:
            self._arrivals_s.extend([time_s] * min(int(totals.waiting or 0), _LONGEST_QUEUE))
            self._generated, self._steps = (totals.finished_tokens or 0.0) + activity.tokens, totals.steps or 0.0
            self._computed, self._cached = totals.prompt_tokens or 0.0, totals.cached_tokens or 0.0
        else:
            # Slots that come back show tokens that were estimated while they were away.
            if not states or not self._had_slots:
                activity = self._without_slots(totals, running, elapsed_s)
            self._count(time_s, elapsed_s, totals, activity, running)
        self._time_s, self._totals, self._running, self._had_slots = time_s, totals, running, bool(states)
        return self._replica(totals, states, activity)

    def _risen(self, totals: Totals, name: str) -> float | None:
        now: float | None = getattr(totals, name)
        before: float | None = getattr(self._totals, name)
        return None if now is None or before is None else max(now - before, 0.0)

    def _without_slots(self, totals: Totals, running: float, elapsed_s: float) -> Activity:
        """With `--no-slots`, each step is taken to give every running request a token."""
        steps = self._risen(totals, "steps") or 0.0
        batch = max((running + self._running) / 2, 1.0) if running and self._running else running or self._running
        activity = Activity(tokens=round(steps * batch), longest_run=round(steps), decoding=int(running))
        activity.ran_throughout = bool(running and self._running)
        if self._risen(totals, "prompt_tokens"):
            activity.started = int(max(running - self._running, 1))
            activity.first_token_counts = [1] * activity.started
        elif activity.ran_throughout:
            activity.decode_s, activity.gaps = elapsed_s * batch, activity.tokens
        return activity

    def _count(self, time_s: float, elapsed_s: float, totals: Totals, activity: Activity, running: float) -> None:
        idle = not running and not totals.running
        unseen = self._unseen_requests(totals, activity)
        tokens = activity.tokens + self._settle_ended(totals, activity, unseen, idle)
        steps = self._risen(totals, "steps")
        if steps is None or (_resolution(totals.steps) > 1 and not self.speculates):
            steps = float(activity.longest_run)
        self._generated += tokens
        self._steps += steps
        self._sequence_steps += min(steps * max(activity.decoding, 1), tokens) if self.speculates else tokens
        computed, cached = self._risen(totals, "prompt_tokens"), self._risen(totals, "cached_tokens")
        self._computed += activity.computed if computed is None else computed
        self._cached += activity.cached if cached is None else cached

        prefill_s = self._count_busy_time(elapsed_s, totals, activity, steps)
        self._count_waits(time_s - elapsed_s / 2, totals, activity, unseen, elapsed_s / max(steps, 1.0))
        reported_s = self._risen(totals, "prompt_s")
        self._unclaimed_prompt_s += prefill_s if reported_s is None else reported_s
        if first_tokens := len(activity.first_token_counts) + unseen:
            self._prefill.add(self._unclaimed_prompt_s, first_tokens)
            self._queue.add(self._unclaimed_wait_s, first_tokens)
            self._ttft.add(self._unclaimed_prompt_s + self._unclaimed_wait_s, first_tokens)
            self._unclaimed_prompt_s = self._unclaimed_wait_s = 0.0
        self._last_step_s = elapsed_s / max(steps, 1.0) if running else 0.0

    def _unseen_requests(self, totals: Totals, activity: Activity) -> int:
        """Requests that came and went between two polls, judged by the length of those that were seen."""
        lengths = list(filter(None, map(_likely_length, activity.newcomers)))
        if not lengths or self.speculates:
            return 0
        typical = sum(lengths) / len(lengths)
        steps = self._risen(totals, "steps") or 0.0
        seen = sum(
            request.tokens + min(typical if request.remaining is None else request.remaining, steps)
            for request in activity.ended
        )
        finished = (self._risen(totals, "finished_tokens") or 0.0) - _resolution(totals.finished_tokens)
        # The metrics may already hold a request that the slots still show.
        return max(round(min(finished - seen, steps * len(activity.slots) - activity.tokens) / typical), 0)

    def _settle_ended(self, totals: Totals, activity: Activity, unseen: int, idle: bool) -> float:
        """Book the gaps between tokens, and return the tokens that no poll saw."""
        tokens, seconds = self._risen(totals, "finished_tokens"), self._risen(totals, "finished_s")
        ended = len(activity.ended) + unseen
        self._itl.add(self._itl_excess.less(activity.decode_s), activity.gaps)
        if tokens is None or seconds is None:
            self._decode.add(sum(request.decode_s for request in activity.ended), ended)
            return 0.0
        if not activity.slots:
            return self._settle_without_slots(tokens, seconds, activity, idle)
        self._decode.add(seconds, ended)
        noise = _resolution(totals.finished_tokens) if (totals.finished_tokens or 0) >= 1e6 else 0.0
        gaps_shown = sum(request.gaps for request in activity.ended) + ended  # a first token ends no gap
        seconds_shown = sum(request.decode_s for request in activity.ended)
        if tokens >= gaps_shown > 0 and seconds < seconds_shown:  # none was cancelled, so a poll's time was off
            self._busy_excess.seconds += (seconds_shown - seconds) / ended
            self._itl_excess.seconds, seconds = self._itl_excess.seconds + seconds_shown - seconds, seconds_shown
        self._itl.add(
            self._itl_excess.less(
                self._time_balance.settle(seconds, seconds_shown, idle, _resolution(totals.finished_s))
            ),
            self._gap_balance.settle(tokens, gaps_shown, idle, noise),
        )
        # A slot that was taken again at once hid the last tokens of its request. A poll later they would be a spike.
        steps = self._risen(totals, "steps") or 0.0
        hidden = sum(steps if each.remaining is None else min(each.remaining, steps) for each in activity.ended)
        return self._token_balance.settle(tokens, sum(each.tokens for each in activity.ended), idle, noise, hidden)

    def _settle_without_slots(self, tokens: float, seconds: float, activity: Activity, idle: bool) -> float:
        self._decode.add(seconds, max(self._running - activity.decoding, 1.0) if tokens else 0.0)
        self._token_balance.owed += tokens - activity.tokens
        self._gap_balance.owed += tokens - activity.gaps - activity.started
        self._time_balance.owed += seconds - activity.decode_s
        if not idle:  # what was shown of the running requests is still owed to us
            paid = max(self._token_balance.owed, 0.0)
            self._token_balance.owed -= paid
            return paid
        self._itl.add(self._time_balance.settle(0, 0, idle), self._gap_balance.settle(0, 0, idle))
        return self._token_balance.settle(0, 0, idle)

    def _count_busy_time(self, elapsed_s: float, totals: Totals, activity: Activity, steps: float) -> float:
        """Returns the part that was prefill."""
        gaps = (self._risen(totals, "finished_tokens") or 0.0) - len(activity.ended)
        if activity.ended and gaps > 0 and not (self.speculates or activity.ran_throughout):
            self._decode_step_s = (self._risen(totals, "finished_s") or 0.0) / gaps or self._decode_step_s
        decoding_s = max(steps - len(activity.first_token_counts), 0.0) * (self._decode_step_s or 0.0)
        prefill_s = self._prefill_time_s(elapsed_s, totals, activity, decoding_s)
        decode_s = max(elapsed_s - prefill_s, 0.0)
        if activity.ran_throughout or (totals.waiting and self._totals.waiting):
            if steps and not prefill_s:
                self._decode_step_s = elapsed_s / steps
        elif self._decode_step_s is not None or not steps:
            decode_s = min(decode_s, decoding_s)
        else:
            decode_s = min(decode_s, self._risen(totals, "finished_s") or decode_s / 2)
        self._prefill_busy_s += prefill_s
        self._decode_busy_s += self._busy_excess.less(decode_s)
        return prefill_s

    def _prefill_time_s(self, elapsed_s: float, totals: Totals, activity: Activity, decoding_s: float) -> float:
        counts, reported_s = activity.first_token_counts, self._risen(totals, "prompt_s")
        if activity.prefilled_throughout:
            seen_s = elapsed_s
        elif activity.prefilling or (counts and reported_s is None):
            spare_s = max(elapsed_s - decoding_s, 0.0)
            seen_s = spare_s if activity.ran_throughout else spare_s / 2
        else:
            seen_s = 0.0
        # Requests with the same output count were prefilled in one batch, and each reports all of its time.
        distinct = len(set(counts)) / len(counts) if counts and totals.cached_tokens is None else 1.0
        self._prefill_lead_s -= (reported_s or 0.0) * distinct
        # ik_llama's slot looks idle until the last batch of a prompt.
        prefill_s = min(max(seen_s, -self._prefill_lead_s), elapsed_s + self._seemed_idle_s)
        self._seemed_idle_s = 0.0 if activity.started or self._running else self._seemed_idle_s + elapsed_s
        self._prefill_lead_s = max(self._prefill_lead_s + prefill_s, 0.0) if activity.prefilling else 0.0
        return prefill_s

    def _count_waits(self, midpoint_s: float, totals: Totals, activity: Activity, unseen: int, step_s: float) -> None:
        """The server gives only the queue's length, so arrivals and departures are put halfway between polls."""
        started, running = activity.started + unseen, activity.prefilling + activity.decoding
        queued = min(started, len(self._arrivals_s))
        self._unclaimed_wait_s += sum(midpoint_s - self._arrivals_s.popleft() for _ in range(queued))
        # A request that finds a free slot still waits out the running batch: half of it, on average.
        direct = started - queued
        behind_s = direct * self._last_step_s if activity.ran_throughout else max(min(direct, running) - 1, 0) * step_s
        self._unclaimed_wait_s += behind_s / 2
        waiting = min(int(totals.waiting or 0), _LONGEST_QUEUE)
        self._arrivals_s.extend([midpoint_s] * (waiting - len(self._arrivals_s)))
        while len(self._arrivals_s) > waiting:  # cancelled, or served unseen
            self._unclaimed_wait_s += midpoint_s - self._arrivals_s.popleft()

    def _replica(self, totals: Totals, states: Sequence[SlotState] | None, activity: Activity) -> Replica:
        has_metrics = totals.finished_tokens is not None
        detailed = any(state.held is not None for state in states or ())
        has_prompts = totals.prompt_tokens is not None or detailed
        has_steps = totals.steps is not None or not self.speculates
        counters = Counters(
            generated_tokens=self._generated,
            prompt_tokens_computed=self._computed if has_prompts else None,
            prompt_tokens_cached=self._cached if totals.cached_tokens is not None or detailed else None,
            steps=self._steps if has_steps else None,
            sequence_steps=self._sequence_steps if has_steps else None,
            prefill_busy_s=self._prefill_busy_s if has_prompts else None,
            decode_busy_s=self._decode_busy_s if has_prompts else None,
            drafts=totals.drafts,
            draft_tokens=totals.draft_tokens,
            accepted_tokens=totals.accepted_tokens,
        )
        latencies = Latencies(itl=self._itl.frozen())
        if has_metrics:
            means = (self._ttft, self._itl, self._queue, self._prefill, self._decode)
            latencies = Latencies(*(mean.frozen() for mean in means))
        return Replica(
            running=self._running if states or totals.running is not None else None,
            waiting=totals.waiting,
            counters=counters,
            latencies=latencies,
            slots=tuple(activity.slots),
        )


def _likely_length(state: SlotState) -> int | None:
    if not state.busy:
        return state.decoded or None
    if not state.decoded or not state.has_next:
        return None
    return state.decoded + state.remaining if state.remaining else None
