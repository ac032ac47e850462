"""All that was found in a stretch of watching, even what was over by its end."""

from phasetop.collectors.readings.records import replace
from phasetop.monitor.diagnosis.ranking import is_superseded, is_worse, worst_first
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.diagnosis.verdict import IDLE
from phasetop.monitor.snapshot.findings import CheckNotMade, Diagnosis, Episode, Finding, VerdictKind
from phasetop.monitor.snapshot.server import Snapshot


class DiagnosisSummary:
    def __init__(self, first: Snapshot) -> None:
        self._began_s = first.time_s
        self._latest = self._described = first
        self._worst: dict[str, Finding] = {}
        self._cleared: set[str] = set()
        self._unchecked: dict[str, CheckNotMade] = {}
        self._judged: Diagnosis | None = None  # the last that rested on measured work
        self._worked: Diagnosis | None = None
        self._doubted: Diagnosis | None = None  # the last that named a symptom which a later quiet does not undo
        self._wait_s: tuple[tuple[str, float], ...] = ()
        self.suspect: str | None = None  # the input to blame for a bandwidth over the ceiling
        self.add(first)

    def add(self, snapshot: Snapshot) -> None:
        diagnosis, self._latest = snapshot.diagnosis, snapshot
        self._described = snapshot if snapshot.info else self._described
        for finding in diagnosis.findings:
            worst = self._worst.get(finding.id)
            # Of two that are as bad, the later rests on a fuller window.
            if worst is None or not is_worse(worst, finding):
                self._worst[finding.id] = finding
        self.suspect = snapshot.bandwidth.suspect or self.suspect
        self._cleared.update(diagnosis.ruled_out)
        self._unchecked.update((check.label, check) for check in diagnosis.not_made)
        self._wait_s = diagnosis.wait_s or self._wait_s
        if diagnosis.healthy or diagnosis.kind == "slow":
            self._judged = diagnosis
        if diagnosis.kind in ("unexplained_queue", "errors"):
            self._doubted = diagnosis
        if diagnosis.ruled_out or diagnosis.unchecked:
            self._worked = diagnosis

    @property
    def watched_s(self) -> float:
        return self._latest.time_s - self._began_s

    @property
    def was_idle(self) -> bool:
        """No work was seen, so nothing can be said of speed."""
        return self._worked is None

    @property
    def is_unsettled(self) -> bool:
        """There is no warning so far, and watching for longer may turn one up."""
        return self._latest.diagnosis.suspect and not self.has_warning

    @property
    def has_warning(self) -> bool:
        return any(each.severity != "info" for each in self._worst.values())

    def summary(self) -> Snapshot:
        """The last snapshot, with the diagnosis of the whole time. Its episodes are timed from the start."""
        latest = self._latest
        # A note from before the fault was recognised would only distract from it.
        faults = worst_first(each for each in self._worst.values() if each.severity != "info")
        findings = worst_first(each for each in self._worst.values() if not is_superseded(each, faults))
        kind: VerdictKind
        verdict, kind = (faults[0].summary, "finding") if faults else self._verdict()
        diagnosis = Diagnosis(verdict, kind, findings, self._wait_s, *self._checks(), self._episodes())
        return replace(latest, info=self._described.info, diagnosis=diagnosis)

    def _checks(self) -> tuple[tuple[str, ...], tuple[CheckNotMade, ...]]:
        """What was ruled out, and what was never checked."""
        # A rule whose signs another finding accounts for may have held unseen, so it is in neither list.
        labels = [rule.label for rule in RULES if self._worst.keys().isdisjoint({rule.id, *rule.hidden_by})]
        # What was clear earlier is not ruled out if there are signs of it at the end.
        cleared = self._cleared - {check.label for check in self._latest.diagnosis.not_made if check.reason.suspect}
        unchecked = (self._unchecked[label] for label in labels if label in self._unchecked and label not in cleared)
        return tuple(label for label in labels if label in cleared), tuple(unchecked)

    def _episodes(self) -> tuple[Episode, ...]:
        return tuple(
            replace(
                each,
                began_s=each.began_s - self._began_s,
                ended_s=None if each.ended_s is None else each.ended_s - self._began_s,
            )
            for each in self._latest.diagnosis.episodes
        )

    def _verdict(self) -> tuple[str, VerdictKind]:
        latest = self._latest
        if latest.is_lost or latest.status == "loading":
            return latest.message or latest.status, "unavailable"
        last = latest.diagnosis
        # It may end in a state that no rule names, such as a queue with no visible cause.
        if last is self._worked and not last.healthy and (latest.waiting or not latest.now.generated_tokens):
            return last.headline, last.kind
        chosen = self._doubted or self._judged or self._worked or latest.diagnosis
        return (chosen.headline, chosen.kind) if chosen.headline else (IDLE, "idle")
