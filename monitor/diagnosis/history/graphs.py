"""Whether the recent decode steps replayed a CUDA graph, on an engine that counts them."""

from collections import deque
from collections.abc import Sequence

from phasetop.monitor.snapshot.server import ReplicaView

_KEPT_TICKS = 5
_LEAST_STEPS = 10


class GraphUse:
    def __init__(self) -> None:
        self._totals: deque[tuple[float, float]] = deque(maxlen=_KEPT_TICKS)  # eager steps, and all

    def add(self, replicas: Sequence[ReplicaView]) -> None:
        counters = [view.latest.counters for view in replicas if view.latest.counters.eager_decode_steps is not None]
        if counters:
            eager = sum(each.eager_decode_steps or 0.0 for each in counters)
            self._totals.append((eager, eager + sum(each.graph_decode_steps or 0.0 for each in counters)))

    @property
    def eager_share(self) -> float | None:
        if not self._totals:
            return None
        eager, steps = (now - then for now, then in zip(self._totals[-1], self._totals[0], strict=True))
        return eager / steps if steps >= _LEAST_STEPS else None
