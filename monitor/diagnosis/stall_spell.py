"""The time that running streams lose while someone else's prompt is read.

It is taken from the gaps between tokens that the engine timed, so a prompt with no stream beside it loses nothing.
"""

from dataclasses import dataclass

from phasetop.monitor.analysis.snapshot import Figures
from phasetop.monitor.diagnosis.beat import Beat

_LEAST_LOST_SHARE = 0.4  # of a beat
_BLOCKED_BEATS = 1.5  # a reply this late waited behind one batch


@dataclass(slots=True)
class Stall:
    ended_s: float
    step_s: float | None  # between two tokens, before it began
    streams: float = 1.0
    lost_s: float = 0.0  # by each stream
    gap_s: float = 0.0  # the longest between two tokens, or less
    prompts: float = 0.0
    prompt_tokens: float = 0.0


class StallSpell:
    def __init__(self) -> None:
        self.latest: Stall | None = None
        self._open = False
        self._step_s: float | None = None
        self._silent_s = 0.0

    def add(self, beat: Beat, before: Beat | None, now: Figures, tick_s: float) -> None:
        streams = max(beat.running, before.running if before else 0.0, 2.0) - 1
        # An engine may time a gap only when it ends, which can be a beat after the prompt is counted.
        reading = beat.prefilling or beat.computed or (before is not None and (before.prefilling or before.computed))
        lost_s = max(beat.gaps_s - beat.gaps * (self._step_s or 0.0), 0.0) / streams
        mean_gap_s = beat.gaps_s / max(beat.gaps, streams)
        slowed = lost_s >= _LEAST_LOST_SHARE * min(beat.elapsed_s, 1.0) and (self._step_s or mean_gap_s >= 0.5)
        if not reading or beat.probing or not (slowed or (self._open and beat.prefilling and not beat.gaps)):
            self._open, self._silent_s = False, 0.0
            self._learn_step(beat, now, bool(reading))
            return
        if not self._open or self.latest is None:
            self._open, self.latest = True, Stall(beat.time_s, self._step_s)
            if before is not None and not beat.prefilling and not beat.computed:
                self.latest.prompts, self.latest.prompt_tokens = before.first_tokens, before.computed
        stall = self.latest
        stall.ended_s, stall.streams = beat.time_s, max(stall.streams, streams)
        stall.lost_s += lost_s
        stall.prompts += beat.first_tokens
        stall.prompt_tokens += beat.computed
        self._silent_s = 0.0 if beat.gaps else self._silent_s + beat.gaps_s / streams
        blocked_s = min(lost_s, beat.elapsed_s) if beat.elapsed_s > _BLOCKED_BEATS * tick_s else 0.0
        longest_s = now.itl.worst_s[0] if now.itl.worst_s else blocked_s
        stall.gap_s = max(stall.gap_s, mean_gap_s, self._silent_s, min(longest_s, stall.lost_s))

    def _learn_step(self, beat: Beat, now: Figures, reading: bool) -> None:
        if beat.gaps >= 2 and not reading:
            self._step_s = beat.gaps_s / beat.gaps
        elif now.decode_step_s:
            self._step_s = now.decode_step_s
        elif beat.generated >= 5 * max(beat.running, 1.0):  # too high, which errs towards no stall
            self._step_s = beat.elapsed_s * max(beat.running, 1.0) / beat.generated
