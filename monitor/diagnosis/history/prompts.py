"""The sizes of recent prompts."""

from collections import deque

from phasetop.monitor.diagnosis.history.prompt_patterns import Pattern, Prompt, find_pattern
from phasetop.monitor.diagnosis.history.tick import TickDelta

_KEPT_PROMPTS = 40
_CROWD = 2  # running requests: more than an agent and its side request
_FORGET_AFTER_S = 1800.0  # one turn of an agent on a CPU can take minutes


class PromptLog:
    def __init__(self) -> None:
        self.pattern: Pattern | None = None
        self.prompts: deque[Prompt] = deque(maxlen=_KEPT_PROMPTS)
        self._computed = self._cached = 0.0

    def add(self, tick: TickDelta, counts_requests: bool, counts_cached: bool) -> None:
        # Some engines count a prompt's tokens over several ticks, before its first token.
        self._computed += tick.computed
        self._cached += tick.cached
        count = tick.first_tokens if counts_requests else float(bool(self._computed) and not tick.prefilling)
        if count and self._computed and not tick.probing:
            if self.prompts and tick.time_s - self.prompts[-1].time_s > _FORGET_AFTER_S:
                self.prompts.clear()
            self.prompts.append(Prompt(tick.time_s, self._computed / count, self._cached / count, count))
            self.pattern = find_pattern(list(self.prompts), counts_cached)
            # Turns of one conversation follow each other. Among many users, a few rising prompts are mere chance.
            if self.pattern and self.pattern.kind == "growing" and not self.pattern.certain and tick.running > _CROWD:
                self.pattern = None
        if count or not tick.running:
            self._computed = self._cached = 0.0
