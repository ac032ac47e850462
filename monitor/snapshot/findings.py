"""What the diagnosis says of a target."""

from dataclasses import dataclass

from phasetop.monitor.snapshot.hardware import Severity


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    severity: Severity
    summary: str  # one line, with the key numbers
    evidence: tuple[str, ...] = ()
    fix: str | None = None  # for this engine, in a form to copy
    short_fix: str | None = None  # a few words, for the top line
    cost: str | None = None
    gain: str | None = None
    weight: float = 0.0  # how bad it is, against the same finding at other times; a report keeps the worst


@dataclass(frozen=True, slots=True)
class Episode:
    """One stretch in which a finding held."""

    id: str
    severity: Severity
    summary: str
    began_s: float
    ended_s: float | None = None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    verdict: str = ""  # the top line when there is no finding: "Nothing is wrong: ...", "Idle: ..."
    healthy: bool = False  # the verdict rests on measured work
    findings: tuple[Finding, ...] = ()  # the root cause first
    wait_s: tuple[tuple[str, float], ...] = ()  # where a request's wait goes: load, queue, prefill, thinking, decode
    ruled_out: tuple[str, ...] = ()  # a few words each
    unchecked: tuple[tuple[str, str], ...] = ()  # a few words, and why it could not be checked
    episodes: tuple[Episode, ...] = ()  # oldest first
