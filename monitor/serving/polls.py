"""The polls within the window, and among them the present spell of work."""

from collections import deque

from msgspec import Struct

from phasetop.collectors.readings.records import replace
from phasetop.monitor.serving.deltas import EngineDelta
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import Figures


class Poll(Struct, frozen=True):
    """The time between two readings, over all replicas."""

    start_s: float
    end_s: float
    works: tuple[EngineDelta, ...]
    from_idle: bool

    @property
    def is_empty(self) -> bool:
        return all(work.is_empty for work in self.works)

    def rate(self, amount: str) -> float | None:
        amounts = [value for work in self.works if (value := getattr(work, amount)) is not None]
        return ratio(sum(amounts), self.end_s - self.start_s) if amounts else None


class _Start(Struct, frozen=True):
    """The start of a poll, and all that was done before it."""

    time_s: float
    from_idle: bool
    tokens: float
    steps: float
    read_bytes: float


class PollWindow:
    """Its polls follow each other without a gap."""

    def __init__(self) -> None:
        self.latest: Poll | None = None
        self._starts: deque[_Start] = deque()
        self._tokens = self._steps = self._read_bytes = 0.0
        self._polls_since_quiet: int | None = None

    @property
    def span_s(self) -> float:
        return self.latest.end_s - self._starts[0].time_s if self.latest else 0.0

    @property
    def tokens_per_s(self) -> float:
        return (ratio(self._tokens - self._starts[0].tokens, self.span_s) or 0.0) if self.latest else 0.0

    def append(self, poll: Poll) -> None:
        self.latest = poll
        self._starts.append(_Start(poll.start_s, poll.from_idle, self._tokens, self._steps, self._read_bytes))
        for work in poll.works:
            self._tokens += work.generated_tokens or 0.0
            self._steps += work.steps or 0.0
            self._read_bytes += work.read_bytes or 0.0
        if poll.from_idle and poll.is_empty:
            self._polls_since_quiet = 0
        elif self._polls_since_quiet is not None:
            self._polls_since_quiet += 1

    def forget_before(self, time_s: float) -> None:
        if self.latest and self.latest.end_s <= time_s:
            self.latest, self._polls_since_quiet = None, None
            self._starts.clear()
        while len(self._starts) > 1 and self._starts[1].time_s <= time_s:
            self._starts.popleft()

    def with_rates_of_spell(self, window: Figures) -> Figures:
        """The rates of the present spell of work, which the idle time before it does not dilute."""
        count = self._polls_in_spell()
        if self.latest is None or count == len(self._starts):
            return window
        start = self._starts[-count]
        span_s = self.latest.end_s - start.time_s
        return replace(
            window,
            decode_tokens_per_s=None if window.generated_tokens is None else ratio(self._tokens - start.tokens, span_s),
            steps_per_s=None if window.steps is None else ratio(self._steps - start.steps, span_s),
            engine_bytes_per_s=ratio(self._read_bytes - start.read_bytes, span_s) or None,
        )

    def _polls_in_spell(self) -> int:
        count = len(self._starts)
        if self._polls_since_quiet is not None and self._polls_since_quiet < count:
            # The poll after a quiet one was idle for an unknown part, so it counts only while there is no other.
            count = max(self._polls_since_quiet - 1, 1)
        if count > 1 and self._starts[-count].from_idle and not self._starts[1 - count].from_idle:
            count -= 1
        return count
