"""Every rule, root causes first, and how each stands to the others."""

from collections.abc import Iterable

from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.rule import Rule
from phasetop.monitor.diagnosis.rules import (
    abandoned_requests,
    at_ceiling,
    cache_defeated,
    clocks_stuck,
    cpu_contention,
    cpu_offload,
    eager_mode,
    failed_requests,
    gpu_shared,
    gpu_unused,
    held_in_queue,
    hidden_thinking,
    hung,
    kv_exhausted,
    long_context,
    paging,
    prefill_bound,
    prefill_stalls_decode,
    prompt_truncated,
    queueing,
    reloading,
    slow_gpu_link,
    slow_kernels,
    slower_than_before,
    speculation_not_paying,
    thread_count,
    throttled,
    uneven_replicas,
    vram_spill,
)

_MISPLACED = {"gpu_unused", "cpu_offload", "vram_spill", "paging"}
_HELD_BACK = _MISPLACED | {"throttled", "clocks_stuck", "thread_count"}
_SLOW_STEPS = _HELD_BACK | {"gpu_shared", "cpu_contention", "slow_gpu_link", "eager_mode", "speculation_not_paying"}
_IN_THE_WAY = {"cache_defeated", "prefill_stalls_decode", "queueing", "kv_exhausted"}


def _row(rule: Rule, hidden_by: Iterable[str] = (), follows_from: Iterable[str] = ()) -> Rule:
    return replace(rule, hidden_by=frozenset(hidden_by), follows_from=frozenset(follows_from))


RULES = (
    _row(hung.RULE),
    _row(gpu_unused.RULE),
    _row(gpu_shared.RULE),
    _row(cpu_offload.RULE, hidden_by={"gpu_unused"}),
    _row(vram_spill.RULE, hidden_by={"cpu_offload"}),
    _row(paging.RULE),
    _row(throttled.RULE),
    _row(clocks_stuck.RULE),
    _row(thread_count.RULE),
    _row(cpu_contention.RULE, hidden_by={"thread_count"}),
    _row(reloading.RULE),
    _row(slow_gpu_link.RULE, hidden_by=_HELD_BACK),
    _row(eager_mode.RULE, hidden_by=_MISPLACED),
    _row(speculation_not_paying.RULE, hidden_by=_HELD_BACK),
    _row(slow_kernels.RULE, hidden_by=_SLOW_STEPS),
    _row(uneven_replicas.RULE),
    _row(kv_exhausted.RULE, hidden_by={"hung"}),
    _row(prompt_truncated.RULE),
    _row(cache_defeated.RULE, follows_from={"prompt_truncated"}),
    _row(queueing.RULE, hidden_by={"hung", "kv_exhausted", "uneven_replicas"}, follows_from=_HELD_BACK),
    _row(prefill_stalls_decode.RULE, hidden_by={"kv_exhausted"}),
    _row(prefill_bound.RULE, hidden_by=_IN_THE_WAY, follows_from=_HELD_BACK),
    _row(held_in_queue.RULE, hidden_by=_IN_THE_WAY | {"hung", "uneven_replicas", "prefill_bound", "reloading"}),
    _row(failed_requests.RULE),
    _row(abandoned_requests.RULE),
    _row(hidden_thinking.RULE),
    _row(long_context.RULE),
    _row(slower_than_before.RULE, hidden_by=_SLOW_STEPS | {"hung", "kv_exhausted", "prefill_stalls_decode"}),
    _row(at_ceiling.RULE, hidden_by=_SLOW_STEPS | {"queueing", "prefill_bound"}),
)
