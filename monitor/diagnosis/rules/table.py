"""Every rule, root causes first."""

from collections.abc import Callable
from dataclasses import dataclass

from phasetop.monitor.diagnosis.context import Outcome, RuleContext
from phasetop.monitor.diagnosis.rules import cache, gpu, host, placement, speed, traffic
from phasetop.monitor.diagnosis.rules import over_time as course


@dataclass(frozen=True, slots=True)
class Rule:
    check: Callable[[RuleContext], Outcome]
    label: str  # as "ruled out" lists it
    confirm_s: float = 1.5  # how long it must hold before it is shown; 0 for a rule that looks back by itself
    when_idle: bool = False
    needs_users: bool = False  # a probe's load cannot rule it out
    good_news: bool = False  # not shown beside any warning
    hidden_by: frozenset[str] = frozenset()  # findings that account for the same signs
    follows_from: frozenset[str] = frozenset()  # findings that make this one a consequence

    @property
    def id(self) -> str:
        return self.check.__name__


_MISPLACED = frozenset({"gpu_unused", "cpu_offload", "vram_spill", "paging"})
_HELD_BACK = _MISPLACED | {"throttled", "clocks_stuck", "thread_count"}
_SLOW_STEPS = _HELD_BACK | {"gpu_shared", "cpu_contention", "slow_gpu_link", "eager_mode", "speculation_not_paying"}

RULES = (
    Rule(course.hung, "a hang", 0),
    Rule(placement.gpu_unused, "an unused GPU", when_idle=True),
    Rule(gpu.gpu_shared, "a shared GPU"),
    Rule(placement.cpu_offload, "CPU offload", when_idle=True, hidden_by=frozenset({"gpu_unused"})),
    Rule(placement.vram_spill, "VRAM spill", hidden_by=frozenset({"cpu_offload"})),
    Rule(host.paging, "paging"),
    Rule(gpu.throttled, "throttling"),
    Rule(gpu.clocks_stuck, "stuck clocks"),
    Rule(host.thread_count, "thread count", 0.75),
    Rule(host.cpu_contention, "CPU contention", hidden_by=frozenset({"thread_count"})),
    Rule(course.reloading, "reloads", 0, when_idle=True),
    Rule(gpu.slow_gpu_link, "a slow GPU link", hidden_by=_HELD_BACK),
    Rule(speed.eager_mode, "eager mode", hidden_by=_MISPLACED),
    Rule(speed.speculation_not_paying, "wasted speculation", 3, hidden_by=_HELD_BACK),
    Rule(speed.slow_kernels, "slow kernels", 3, hidden_by=_SLOW_STEPS),
    Rule(traffic.uneven_replicas, "uneven replicas", 0.75, needs_users=True),
    Rule(traffic.kv_exhausted, "a full KV pool", 0, needs_users=True, hidden_by=frozenset({"hung"})),
    Rule(cache.cache_defeated, "a defeated cache", 0, when_idle=True, needs_users=True),
    Rule(
        traffic.queueing,
        "too few slots",
        0,
        needs_users=True,
        hidden_by=frozenset({"hung", "kv_exhausted", "uneven_replicas"}),
        follows_from=_HELD_BACK,
    ),
    Rule(
        traffic.prefill_stalls_decode,
        "prefill stalls",
        0,
        when_idle=True,
        needs_users=True,
        hidden_by=frozenset({"kv_exhausted"}),
    ),
    Rule(
        traffic.prefill_bound,
        "long prompts",
        needs_users=True,
        hidden_by=frozenset({"cache_defeated", "prefill_stalls_decode", "queueing", "kv_exhausted"}),
        follows_from=_HELD_BACK,
    ),
    Rule(course.hidden_thinking, "hidden thinking", 0, when_idle=True),
    Rule(speed.long_context, "long context"),
    Rule(
        course.slower_than_before,
        "a loss of speed",
        3,
        hidden_by=_SLOW_STEPS | {"hung", "kv_exhausted", "prefill_stalls_decode"},
    ),
    Rule(
        speed.at_ceiling, "the bandwidth ceiling", good_news=True, hidden_by=_SLOW_STEPS | {"queueing", "prefill_bound"}
    ),
)
