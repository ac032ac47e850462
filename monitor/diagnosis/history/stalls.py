"""The time that running streams lose while someone else's prompt is read.

It is taken from the gaps between tokens that the engine timed, so a prompt with no stream beside it loses nothing.
"""

from dataclasses import dataclass

from phasetop.monitor.diagnosis.history.tick import TickDelta
from phasetop.monitor.snapshot.server import Figures

_LONG_PROMPT_TOKENS = 500
_LEAST_LOST_SHARE = 0.4  # of a beat
_BLOCKED_BEATS = 1.5  # a reply this late waited behind one batch


@dataclass(slots=True)
class Stall:
    ended_s: float
    step_s: float | None  # between two tokens, before it began
    streams: float = 1.0
    lost_s: float = 0.0  # by each stream
    gap_s: float = 0.0  # the longest between two tokens, or less
    prompts: float = 0.0  # that reached their first token
    long_prompts: int = 0
    prompt_tokens: float = 0.0
    _unclaimed_tokens: float = 0.0

    def count_prompts(self, beat: TickDelta) -> None:
        self.prompts += beat.first_tokens
        self.prompt_tokens += beat.computed
        self._unclaimed_tokens += beat.computed
        if beat.first_tokens:
            self.long_prompts += self._unclaimed_tokens / beat.first_tokens >= _LONG_PROMPT_TOKENS
            self._unclaimed_tokens = 0.0


class StallTracker:
    def __init__(self) -> None:
        self.latest: Stall | None = None
        self._open = False
        self._unbooked: TickDelta | None = None  # the last beat, if it read a prompt and no gap was timed for that
        self._step_s: float | None = None
        self._silent_s = 0.0

    def add(self, beat: TickDelta, before: TickDelta | None, now: Figures, tick_s: float) -> None:
        streams = max(beat.running, before.running if before else 0.0, 2.0) - 1
        # An engine may time a gap only when it ends, which can be a beat after the prompt is counted.
        unbooked, self._unbooked = self._unbooked, None
        in_prompt = beat.prefilling or bool(beat.computed)
        lost_s = max(beat.gaps_s - beat.gaps * (self._step_s or 0.0), 0.0) / streams
        mean_gap_s = beat.gaps_s / max(beat.gaps, streams)
        slowed = lost_s >= _LEAST_LOST_SHARE * min(beat.elapsed_s, 1.0) and (self._step_s or mean_gap_s >= 0.5)
        silent = self._open and beat.prefilling and not beat.gaps
        if beat.probing or not (in_prompt or unbooked or self._open) or not (slowed or silent):
            self._open, self._silent_s, self._unbooked = False, 0.0, beat if in_prompt and not beat.probing else None
            self._learn_step(beat, now, in_prompt or unbooked is not None)
            return
        if not self._open or self.latest is None:
            self.latest = Stall(beat.time_s, self._step_s)
            if unbooked is not None and not in_prompt:
                self.latest.count_prompts(unbooked)
        stall, self._open = self.latest, beat.prefilling
        stall.ended_s, stall.streams = beat.time_s, max(stall.streams, streams)
        stall.lost_s += lost_s
        stall.count_prompts(beat)
        self._silent_s = 0.0 if beat.gaps else self._silent_s + beat.gaps_s / streams
        blocked_s = min(lost_s, beat.elapsed_s) if beat.elapsed_s > _BLOCKED_BEATS * tick_s else 0.0
        longest_s = now.itl.worst_s[0] if now.itl.worst_s else blocked_s
        carried_s = lost_s - beat.elapsed_s  # what does not fit in this beat is one gap from before it
        stall.gap_s = max(stall.gap_s, mean_gap_s, self._silent_s, carried_s, min(longest_s, stall.lost_s))

    def _learn_step(self, beat: TickDelta, now: Figures, reading: bool) -> None:
        if beat.gaps >= 2 and not reading:
            self._step_s = beat.gaps_s / beat.gaps
        elif now.decode_step_s:
            self._step_s = now.decode_step_s
        elif beat.generated >= 5 * max(beat.running, 1.0):  # too high, which errs towards no stall
            self._step_s = beat.elapsed_s * max(beat.running, 1.0) / beat.generated
