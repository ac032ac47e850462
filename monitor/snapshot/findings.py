"""What the diagnosis says of a target."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from phasetop.monitor.formats.numbers import counted
from phasetop.monitor.snapshot.hardware import Severity

VerdictKind = Literal[
    "finding",
    "unavailable",
    "probe_failed",
    "no_figures",
    "idle",
    "unexplained_queue",
    "no_tokens",
    "errors",
    "too_early",
    "checking",
    "slow",
    "notes_only",
    "no_fault_found",
    "healthy",
]
# How to show a verdict. Only `good` earns a tick; `doubt` is a symptom with no known cause.
Tone = Literal["good", "neutral", "doubt", "fault"]


class VerdictRow(Struct, frozen=True):
    title: str  # how its line begins, or what stands in it
    tone: Tone
    meaning: str
    healthy: bool = False  # work was measured, and no check that could be made gave a warning


VERDICTS: Mapping[VerdictKind, VerdictRow] = {
    "finding": VerdictRow("A finding", "fault", "A measured symptom and its cause, at warning or critical."),
    "unavailable": VerdictRow(
        "The server's state", "neutral", "The server is down, silent, loading or asleep, or it refuses phasetop."
    ),
    "probe_failed": VerdictRow("The probe failed", "doubt", "The probe got no reply that it could time."),
    "no_figures": VerdictRow("No live figures", "neutral", "Neither metrics nor requests show what the server does."),
    "idle": VerdictRow("Idle", "neutral", "No request runs or waits, so there is no speed to judge."),
    "unexplained_queue": VerdictRow("N waiting", "doubt", "A queue lasts, and no check has said why yet."),
    "no_tokens": VerdictRow("No token for N s", "doubt", "Requests run, and nothing moves: a long prompt, or a hang."),
    "errors": VerdictRow("Some requests fail", "doubt", "Requests failed, but too few for a warning."),
    "too_early": VerdictRow("Working", "neutral", "There is work, but too few tokens yet to judge its speed."),
    "checking": VerdictRow("Checking", "neutral", "A warning is waiting to be confirmed."),
    "slow": VerdictRow("Slow, with no visible cause", "doubt", "The speed is too low, and no check says why."),
    "notes_only": VerdictRow("No clear fault", "neutral", "There are notes, and no warning.", healthy=True),
    "no_fault_found": VerdictRow(
        "No fault found",
        "neutral",
        "The checks that could be made passed, but the speed or the queue could not be judged.",
        healthy=True,
    ),
    "healthy": VerdictRow(
        "Nothing is wrong", "good", "No check fired, and the speed is in the healthy band.", healthy=True
    ),
}


class Finding(Struct, frozen=True):
    id: str
    severity: Severity
    summary: str  # one line, with the key numbers
    evidence: tuple[str, ...] = ()
    fix: str | None = None  # for this engine, in a form to copy
    short_fix: str | None = None  # a few words, for the top line
    cost: str | None = None
    gain: str | None = None
    weight: float = 0.0  # how bad it is, against the same finding at other times; a report keeps the worst
    cause: str | None = None  # which of its rule's causes it is, where the rule tells several apart
    unsure: bool = False  # watching for longer may make it a warning


class Unseen(Struct, frozen=True):
    """Why a check could not be made, and how to get it."""

    why: str
    how: str | None = None  # begins with a verb, in lower case
    suspect: bool = False  # there are signs of the fault, and watching for longer may settle it

    @property
    def text(self) -> str:
        return f"{self.why}; {self.how}" if self.how else self.why


class CheckNotMade(Struct, frozen=True):
    id: str  # of its rule
    label: str
    reason: Unseen


class Episode(Struct, frozen=True):
    """One stretch in which a finding held."""

    id: str
    severity: Severity
    summary: str
    began_s: float
    ended_s: float | None = None


class Diagnosis(Struct, frozen=True):
    headline: str = ""  # for people; code goes by `kind`
    kind: VerdictKind = "unavailable"
    findings: tuple[Finding, ...] = ()  # the root cause first
    wait_s: tuple[tuple[str, float], ...] = ()  # where a request's wait goes: load, queue, prefill, thinking, decode
    ruled_out: tuple[str, ...] = ()  # a few words each
    not_made: tuple[CheckNotMade, ...] = ()
    episodes: tuple[Episode, ...] = ()  # oldest first
    suspect: bool = False  # watching for longer may turn up a warning

    @property
    def verdict(self) -> str:
        """The top line. An all-clear says how much it could not see."""
        if self.healthy and self.not_made:
            return f"{self.headline}; {counted(len(self.not_made), 'check')} not made"
        return self.headline

    @property
    def unchecked(self) -> tuple[tuple[str, str], ...]:
        """Each check that was not made: its label, and why, with how to get it."""
        return tuple((check.label, check.reason.text) for check in self.not_made)

    @property
    def blind_spots(self) -> tuple[tuple[Unseen, tuple[str, ...]], ...]:
        """The labels of the checks that were not made, by their reason. The reason that costs the most is first."""
        labels: dict[Unseen, tuple[str, ...]] = {}
        for check in self.not_made:
            labels[check.reason] = (*labels.get(check.reason, ()), check.label)
        return tuple(sorted(labels.items(), key=lambda spot: -len(spot[1])))

    @property
    def next_step(self) -> str | None:
        """What would let the most checks be made, to show beside a verdict that found no fault."""
        return next((reason.how for reason, _ in self.blind_spots if reason.how), None) if self.healthy else None

    @property
    def tone(self) -> Tone:
        return VERDICTS[self.kind].tone

    @property
    def healthy(self) -> bool:
        return VERDICTS[self.kind].healthy
