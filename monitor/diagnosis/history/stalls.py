"""The time that running streams lose while someone else's prompt is read.

It is taken from the gaps between tokens that the engine timed, so a prompt with no stream beside it loses nothing.
"""

from msgspec import Struct

from phasetop.monitor.diagnosis.history.tick import TickDelta
from phasetop.monitor.snapshot.server import Figures

_LONG_PROMPT_TOKENS = 500
_LEAST_LOST_SHARE = 0.4  # of a tick
_PLAINLY_SLOW_GAP_S = 0.5  # where the usual gap is not known
_BLOCKED_TICKS = 1.5  # a reply this late waited behind one batch


class Stall(Struct):
    ended_s: float
    step_s: float | None  # between two tokens, with no prompt in the way
    most_running: float = 0.0  # with fewer than two, the prompt had no stream beside it
    lost_s: float = 0.0  # by each stream
    gap_s: float = 0.0  # the longest between two tokens, or less
    prompts: float = 0.0  # that reached their first token
    long_prompts: int = 0
    prompt_tokens: float = 0.0
    _unclaimed_tokens: float = 0.0

    @property
    def streams(self) -> float:
        return max(self.most_running - 1, 1.0)

    def count_prompts(self, tick: TickDelta) -> None:
        self.prompts += tick.first_tokens
        self.prompt_tokens += tick.computed
        self._unclaimed_tokens += tick.computed
        if tick.first_tokens:
            self.long_prompts += self._unclaimed_tokens / tick.first_tokens >= _LONG_PROMPT_TOKENS
            self._unclaimed_tokens = 0.0


class StallTracker:
    def __init__(self) -> None:
        self.latest: Stall | None = None
        self._open = False
        self._unbooked: TickDelta | None = None  # the last tick, if it read a prompt and no gap was timed for that
        self._step_s: float | None = None
        self._silent_s = 0.0

    def add(self, tick: TickDelta, before: TickDelta | None, now: Figures, tick_s: float) -> None:
        running = max(tick.running, before.running if before else 0.0)
        streams = max(running - 1, 1.0)
        # An engine may time a gap only when it ends, which can be a tick after the prompt is counted.
        unbooked, self._unbooked = self._unbooked, None
        in_prompt = tick.prefilling or bool(tick.computed)
        lost_s = max(tick.gaps_s - tick.gaps * (self._step_s or 0.0), 0.0) / streams
        may_stall = not tick.probing and (in_prompt or unbooked is not None or self._open)
        if not (may_stall and self._is_held_up(tick, lost_s, streams)):
            self._open, self._silent_s = False, 0.0
            self._unbooked = tick if in_prompt and not tick.probing else None
            self._learn_step(tick, now, in_prompt or unbooked is not None)
            return
        if not self._open or self.latest is None:
            self.latest = Stall(tick.time_s, self._step_s)
            if unbooked is not None and not in_prompt:
                self.latest.count_prompts(unbooked)
        stall, self._open = self.latest, tick.prefilling
        stall.ended_s, stall.most_running = tick.time_s, max(stall.most_running, running)
        stall.lost_s += lost_s
        stall.count_prompts(tick)
        self._silent_s = 0.0 if tick.gaps else self._silent_s + tick.gaps_s / streams
        blocked_s = min(lost_s, tick.elapsed_s) if tick.elapsed_s > _BLOCKED_TICKS * tick_s else 0.0
        longest_s = now.itl.worst_s[0] if now.itl.worst_s else blocked_s
        carried_s = lost_s - tick.elapsed_s  # what does not fit in this tick is one gap from before it
        gaps_s = (_mean_gap_s(tick, streams), self._silent_s, carried_s, min(longest_s, stall.lost_s))
        stall.gap_s = max(stall.gap_s, *gaps_s)

    def _is_held_up(self, tick: TickDelta, lost_s: float, streams: float) -> bool:
        if self._open and tick.prefilling and not tick.gaps:
            return True
        can_tell = bool(self._step_s) or _mean_gap_s(tick, streams) >= _PLAINLY_SLOW_GAP_S
        return can_tell and lost_s >= _LEAST_LOST_SHARE * min(tick.elapsed_s, 1.0)

    def _learn_step(self, tick: TickDelta, now: Figures, reading: bool) -> None:
        if tick.gaps >= 2 and not reading:
            self._step_s = tick.gaps_s / tick.gaps
        elif now.decode_step_s:
            self._step_s = now.decode_step_s
        elif tick.generated >= 5 * max(tick.running, 1.0):  # too high, which errs towards no stall
            self._step_s = tick.elapsed_s * max(tick.running, 1.0) / tick.generated
        if self.latest is not None and self.latest.step_s is None:  # phasetop attached in the middle of it
            self.latest.step_s = self._step_s


def _mean_gap_s(tick: TickDelta, streams: float) -> float:
    return tick.gaps_s / max(tick.gaps, streams)
