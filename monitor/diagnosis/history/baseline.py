"""How long a decode step used to take on this server, at each size of batch and context."""

import math
from collections import deque

from msgspec import Struct

from phasetop.monitor.snapshot.server import Figures

_LEAST_STEPS = 8
_LEAST_BASELINE_S = 5.0
_MEMORY_S = 1800.0
_ABNORMAL = 1.3  # times the usual step: such a window is kept out of the baseline
_SHORT_CONTEXT_TOKENS = 2048

_Shape = tuple[int, int, int]


class Usual(Struct):
    step_s: float
    seen_s: float = 0.0
    abnormal_s: float = 0.0


def plain_step_s(now: Figures) -> float | None:
    """A step that holds no prefill. Short requests leave no poll free of prompts, but a lone one's gaps hold none."""
    if now.decode_step_s or not now.itl.mean_s:
        return now.decode_step_s
    alone = now.batch is not None and now.batch < 1.1
    undisturbed = alone or (now.prefill_share is not None and now.prefill_share < 0.1)
    return now.itl.mean_s * max(now.tokens_per_step or 1.0, 1.0) if undisturbed else None


class Baseline:
    def __init__(self) -> None:
        self.usual: Usual | None = None  # for the present batch and context
        self._by_shape: dict[_Shape, Usual] = {}
        self._pending: deque[tuple[float, float, _Shape, float]] = deque(maxlen=600)

    def add(self, time_s: float, elapsed_s: float, now: Figures) -> None:
        self.usual = None
        if (step_s := plain_step_s(now)) and now.batch and (now.steps or 0) >= _LEAST_STEPS:
            shape = _shape(now)
            self._pending.append((time_s, elapsed_s, shape, step_s))
            usual = self._by_shape.get(shape)
            self.usual = usual if usual and usual.seen_s >= _LEAST_BASELINE_S else None
        # A window is learnt only once it no longer overlaps the present one, with which it is compared.
        while self._pending and self._pending[0][0] <= time_s - now.span_s:
            self._learn(*self._pending.popleft()[1:])

    def _learn(self, elapsed_s: float, shape: _Shape, step_s: float) -> None:
        usual = self._by_shape.setdefault(shape, Usual(step_s))
        if usual.seen_s >= _LEAST_BASELINE_S and step_s > _ABNORMAL * usual.step_s:
            usual.abnormal_s += elapsed_s
            if usual.abnormal_s > _MEMORY_S:  # it is the new normal
                self._by_shape[shape] = Usual(step_s)
            return
        usual.seen_s, usual.abnormal_s = usual.seen_s + elapsed_s, 0.0
        usual.step_s += (step_s - usual.step_s) * min(elapsed_s / min(usual.seen_s, _MEMORY_S), 1.0)


def _shape(now: Figures) -> _Shape:
    """Within one shape, neither the batch, its context nor its drafts can grow by more than about a quarter."""
    context = max((now.context_tokens or 0.0) / _SHORT_CONTEXT_TOKENS, 1.0)
    sizes = (
        max(now.batch or 1.0, 1.0),
        context,
        1.0 + (now.drafted_per_step or max((now.tokens_per_step or 1) - 1, 0)),
    )
    batch, length, drafts = (min(round(3 * math.log2(size)), 60) for size in sizes)
    return batch, length, drafts
