"""How full llama-server's KV pool is.

With a shared pool every slot reports the whole of it, so adding the slots up would be wrong by their number. No field
says which kind a server has: its command line does, and failing that, its behaviour.
"""

from collections.abc import Sequence

from phasetop.collectors.engines.llamacpp.replies import SlotState, Totals
from phasetop.collectors.readings.engine import Replica
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace

_DEFAULT_SLOTS = 4  # which share a pool


class KvPool:
    def __init__(self) -> None:
        self._shared = True
        self._seen_split = False
        self._capped_pool: int | None = None
        self.is_certain = False

    def learn(self, states: Sequence[SlotState], launch: Launch) -> None:
        limit = max((state.context_limit or 0 for state in states), default=0)
        overfull = sum(state.held or 0 for state in states) > limit
        # A shared pool empties its idle slots whenever another request starts.
        newest = max((state.task or 0 for state in states if state.busy), default=0)
        kept = any(state.held and not state.busy and (state.task or 0) < newest for state in states)
        self._seen_split |= overfull or kept
        self.is_certain = launch.shared_kv_pool is not None or len(states) <= 1
        # Under --kv-unified-per-slot a slot reports its cap, and without -c the pool is made to fit all the caps.
        self._capped_pool = launch.context_per_slot and (launch.pool_tokens or limit * len(states))
        if launch.shared_kv_pool is not None:
            self._shared = launch.shared_kv_pool
        else:
            self._shared = len(states) == _DEFAULT_SLOTS and not self._seen_split

    def fill(self, replica: Replica, totals: Totals, states: Sequence[SlotState] | None) -> Replica:
        limits = [state.context_limit or 0 for state in states or ()]
        pool = self._capped_pool or (max(limits, default=0) if self._shared else sum(limits)) or None
        if states and pool and any(state.held is not None for state in states):
            held = sum(state.held or 0 for state in states if state.busy)
            return replace(replica, kv_occupancy=min(held / pool, 1.0), kv_pool_tokens=pool, context_tokens=held)
        if totals.kv_usage is not None:
            return replace(replica, kv_occupancy=min(totals.kv_usage, 1.0), context_tokens=totals.kv_tokens)
        return replica
