"""SGLang's `/v1/loads`: fresher than the gauges, with each scheduler's limit and its own time in each phase."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from phasetop.collectors.readings.engine import Counters, Replica, WaitReason
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.http import Reply
from phasetop.collectors.transport.json_fields import amount, objects, whole, words

_MOST_RESERVED_TOKENS = 4096  # the scheduler keeps this much KV, at most, for the output of one request
_NEARLY_FULL = 0.9  # of the slots: the count is a little behind


class Load(Struct, frozen=True):
    """One scheduler's last report. It makes one at each prefill, every 15 decode steps, and each second when idle."""

    made_at: float | None  # by the server's clock
    age_s: float | None
    running: float | None
    queued: float | None
    unreceived: float | None
    queued_tokens: float
    used_tokens: float | None
    pool_tokens: float | None
    fullest_pool: float
    slot_limit: int | None
    lora_slots: int | None
    lora_slots_used: int
    lifetime_accept_length: float | None
    # Totals since the server started.
    received: float | None
    prefill_s: float | None
    prefill_steps: float
    prefill_tokens: float | None
    # These four skip the decode step after each prefill, and any step of 2 s or more.
    decode_steps: float
    decode_turns: float
    decode_s: float
    decode_tokens: float


class LoadReport(Struct, frozen=True):
    time_s: float
    run_id: str | None
    device: str | None
    loads: Mapping[str, Load]  # by replica, and never empty


def read_loads(reply: Reply) -> LoadReport | None:
    body = reply.json()
    asked_at = _unix_time(words(body, "timestamp"))
    loads = {str(whole(entry, "dp_rank") or 0): _load(entry, asked_at) for entry in objects(body, "loads")}
    started = amount(body, "process_start_time")
    run_id = str(started) if started else None
    return LoadReport(reply.received_s, run_id, words(body, "accelerator"), loads) if loads else None


def _unix_time(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat((text or "").replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def _load(entry: Any, asked_at: float | None) -> Load:
    made_at, prefill_us = amount(entry, "timestamp"), amount(entry, "total_prefill_busy_us")
    steps, turns, decode_us, _, _, tokens = (amount(entry, "decode_moments", index) or 0.0 for index in range(6))
    return Load(
        made_at=made_at,
        age_s=max(asked_at - made_at, 0.0) if asked_at and made_at else None,
        running=amount(entry, "num_running_reqs"),
        queued=amount(entry, "num_waiting_reqs"),
        unreceived=amount(entry, "num_unreceived_reqs"),
        queued_tokens=amount(entry, "num_waiting_uncached_tokens") or 0.0,
        used_tokens=amount(entry, "num_used_tokens"),
        pool_tokens=amount(entry, "max_total_num_tokens"),
        fullest_pool=amount(entry, "token_usage") or 0.0,
        slot_limit=whole(entry, "max_running_requests") or None,
        lora_slots=whole(entry, "lora", "slots_total") or None,
        lora_slots_used=whole(entry, "lora", "slots_used") or 0,
        lifetime_accept_length=amount(entry, "speculative", "accept_length"),
        received=amount(entry, "total_received_reqs"),
        prefill_s=None if prefill_us is None else prefill_us / 1e6,
        prefill_steps=amount(entry, "total_prefill_steps") or 0.0,
        prefill_tokens=amount(entry, "total_prefill_uncached_tokens"),
        decode_steps=steps,
        decode_turns=turns,
        decode_s=decode_us / 1e6,
        decode_tokens=tokens,
    )


_AT_START = _load({"total_received_reqs": 0}, None)


class SchedulerLedger:
    """Follows one scheduler from report to report, and puts back the decode steps that the reports skip."""

    def __init__(self) -> None:
        self._start_run()

    def _start_run(self) -> None:
        self._last = _AT_START
        self._step = (0.0, 0.0, 0.0)  # the seconds, requests and tokens of a recent decode step
        self._skipped_steps = self._skipped_s = self._skipped_turns = self._skipped_tokens = 0.0
        self._first_tokens = self._decode_s = self._decode_steps = 0.0
        self._wait_reason: WaitReason | None = None

    def added_to(self, replica: Replica, load: Load) -> Replica:
        if load.decode_steps < self._last.decode_steps:
            self._start_run()
        counters, decode_steps = replica.counters, self._count_decode(load, _decode_passes(replica.counters))
        self._follow_queue(load, has_decoded=decode_steps > 0)
        self._last = load
        used, pool = load.used_tokens, load.pool_tokens
        fullest = min(max(load.fullest_pool, used / pool), 1.0) if used is not None and pool else replica.kv_occupancy
        return replace(
            replica,
            running=load.running,
            waiting=None if load.queued is None else load.queued + (load.unreceived or 0.0),
            unreceived=load.unreceived,
            report_age_s=load.age_s,
            slot_limit=load.slot_limit or replica.slot_limit,
            wait_reason=self._wait_reason,
            kv_occupancy=fullest,
            kv_pool_tokens=pool or replica.kv_pool_tokens,
            context_tokens=replica.context_tokens or used,
            tokens_per_step=replica.tokens_per_step or load.lifetime_accept_length,
            counters=counters if load.prefill_s is None else self._with_phases(counters, load),
        )

    def _count_decode(self, load: Load, passes: float | None) -> float:
        """Returns the decode steps since the last report. `passes` is the true total, where the metrics have it."""
        last = self._last
        steps = load.decode_steps - last.decode_steps
        if steps > 0:
            seconds, turns = load.decode_s - last.decode_s, load.decode_turns - last.decode_turns
            self._step = (seconds / steps, turns / steps, (load.decode_tokens - last.decode_tokens) / steps)
        admitted = _admitted(load, last)
        if passes is None:  # a prompt's last chunk is followed by a skipped step, and its earlier ones are not
            skipped = min(max(load.prefill_steps - last.prefill_steps, 0.0), admitted)
        else:  # this falls when a report brings steps that the metrics had counted before it
            skipped = passes - load.decode_steps - self._skipped_steps
        step_s, step_turns, step_tokens = self._step
        self._first_tokens += admitted
        self._skipped_steps += skipped
        self._skipped_s = max(self._skipped_s + skipped * step_s, 0.0)
        self._skipped_turns += skipped * step_turns
        self._skipped_tokens += skipped * step_tokens
        self._decode_s = max(self._decode_s, load.decode_s + self._skipped_s)
        before, self._decode_steps = self._decode_steps, load.decode_steps + self._skipped_steps
        return self._decode_steps - before

    def _with_phases(self, counters: Counters, load: Load) -> Counters:
        if counters.prefill_busy_s is None:  # else the device's own timer is on
            counters = replace(counters, prefill_busy_s=load.prefill_s, decode_busy_s=self._decode_s)
        counters = replace(counters, decode_steps=self._decode_steps)
        if counters.steps is None:
            counters = replace(counters, steps=self._decode_steps + load.prefill_steps)
        if counters.generated_tokens is not None:
            return counters
        return replace(
            counters,
            generated_tokens=load.decode_tokens + self._skipped_tokens + self._first_tokens,
            sequence_steps=load.decode_turns + self._skipped_turns + self._first_tokens,
            prompt_tokens_computed=load.prefill_tokens,
        )

    def _follow_queue(self, load: Load, has_decoded: bool) -> None:
        """The scheduler prefills whenever it may. So if it decodes past a queue with slots free, it refused it."""
        last, limit = self._last, load.slot_limit
        running = max(load.running or 0.0, last.running or 0.0)
        if not (load.queued and last.queued and limit) or running >= _NEARLY_FULL * limit:
            self._wait_reason = None
        elif has_decoded:
            self._wait_reason = _why_refused(load, running)


def _decode_passes(counters: Counters) -> float | None:
    graph, eager = counters.graph_decode_steps, counters.eager_decode_steps
    return None if graph is None or eager is None else graph + eager


def _admitted(load: Load, last: Load) -> float:
    """The requests that left the queue in between. Without a count of them, each prefill step is taken for one."""
    if load.received is None or last.received is None:
        return max(load.prefill_steps - last.prefill_steps, 0.0)
    return max(load.received - last.received - (load.queued or 0.0) + (last.queued or 0.0), 0.0)


def _why_refused(load: Load, running: float) -> WaitReason:
    if load.lora_slots and load.lora_slots_used >= load.lora_slots:
        return "lora"
    next_prompt = load.queued_tokens / (load.queued or 1.0)
    most_promised = (load.used_tokens or 0.0) + next_prompt + (running + 1) * _MOST_RESERVED_TOKENS
    return "kv_reserved" if load.pool_tokens and most_promised >= load.pool_tokens else "deferred"
