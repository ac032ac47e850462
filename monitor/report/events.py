"""What happened when: findings, outages, restarts and markers."""

from typing import Literal

from msgspec import Struct

from phasetop.monitor.diagnosis.ranking import SEVERITY_RANK, is_worse
from phasetop.monitor.snapshot.findings import Finding
from phasetop.monitor.snapshot.hardware import Severity
from phasetop.monitor.snapshot.server import Snapshot

Kind = Literal["finding", "outage", "restart", "marker", "odd"]

MAX_EVENTS = 100  # of each kind
_OUTAGES: dict[str, Severity] = {
    "down": "critical",
    "stale": "critical",
    "unauthorized": "critical",
    "loading": "info",
    "sleeping": "info",
}


class RunEvent(Struct):
    """Its times count from the start of the run."""

    kind: Kind
    id: str
    severity: Severity
    summary: str
    began_s: float
    ended_s: float | None  # None if it lasted to the end


class HeldFinding(Struct):
    finding: Finding  # at its worst, so that its advice is sized for the peak
    held_s: float = 0.0


class RunEvents:
    def __init__(self) -> None:
        self.listed: list[RunEvent] = []
        self.left_out = 0
        self._findings: dict[str, HeldFinding] = {}
        self._open: dict[tuple[Kind, str], RunEvent] = {}
        self._restarts = 0

    def findings(self) -> list[HeldFinding]:
        """Each that was ever made: the most severe first, and among those the longest."""
        return sorted(self._findings.values(), key=lambda held: (SEVERITY_RANK[held.finding.severity], -held.held_s))

    def add(self, snapshot: Snapshot, elapsed_s: float, step_s: float) -> None:
        states: dict[tuple[Kind, str], tuple[Severity, str]] = {}
        if snapshot.status in _OUTAGES and not snapshot.connecting:
            states["outage", snapshot.status] = _OUTAGES[snapshot.status], snapshot.message or snapshot.status
        elif snapshot.is_lost and not snapshot.connecting:
            states["outage", snapshot.status] = "critical", snapshot.message or snapshot.status
        elif snapshot.odd:
            states["odd", "odd"] = "info", f"It stands out from its peers: {snapshot.odd}."
        for finding in snapshot.findings:
            states["finding", finding.id] = finding.severity, finding.summary
            held = self._findings.setdefault(finding.id, HeldFinding(finding))
            held.held_s += step_s
            if is_worse(finding, held.finding):
                held.finding = finding
        for key in self._open.keys() - states.keys():
            self._open.pop(key).ended_s = elapsed_s
        for key, (severity, summary) in states.items():
            if key not in self._open:
                self._open[key] = self._list(RunEvent(*key, severity, summary, elapsed_s, None))
            elif SEVERITY_RANK[severity] < SEVERITY_RANK[self._open[key].severity]:
                self._open[key].severity, self._open[key].summary = severity, summary
        if snapshot.restarts > self._restarts:
            self._restarts = snapshot.restarts
            summary = "The server restarted, or reloaded its model."
            self._list(RunEvent("restart", "restart", "warning", summary, elapsed_s, elapsed_s))
        if snapshot.history and (marker := snapshot.history[-1].marker):
            self._list(RunEvent("marker", "marker", "info", marker, elapsed_s, elapsed_s))

    def _list(self, event: RunEvent) -> RunEvent:
        if sum(each.kind == event.kind for each in self.listed) < MAX_EVENTS:
            self.listed.append(event)
        else:
            self.left_out += 1
        return event
