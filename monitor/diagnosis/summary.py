"""All that was found in a stretch of watching, even what was over by its end."""

from dataclasses import replace

from phasetop.monitor.diagnosis.ranking import is_superseded, is_worse, worst_first
from phasetop.monitor.diagnosis.rules.table import RULES
from phasetop.monitor.diagnosis.verdict import IDLE
from phasetop.monitor.snapshot.findings import CheckNotMade, Diagnosis, Finding, VerdictKind
from phasetop.monitor.snapshot.server import Snapshot

_HANG = next(rule.label for rule in RULES if rule.id == "hung")


class DiagnosisSummary:
    def __init__(self, first: Snapshot) -> None:
        self._began_s = first.time_s
        self._latest = self._described = first
        self._worst: dict[str, Finding] = {}
        self._cleared: set[str] = set()
        self._unchecked: dict[str, CheckNotMade] = {}
        self._judged: Diagnosis | None = None  # the last that rested on measured work
        self._worked: Diagnosis | None = None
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
        if diagnosis.ruled_out or diagnosis.unchecked:
            self._worked = diagnosis

    @property
    def watched_s(self) -> float:
        return self._latest.time_s - self._began_s

    @property
    def was_idle(self) -> bool:
        """No work was seen, so nothing can be said of speed."""
        return self._worked is None

    def summary(self) -> Snapshot:
        """The last snapshot, with the diagnosis of the whole visit. Its episodes are timed from the visit's start."""
        latest = self._latest
        # A note from before the fault was recognised would only distract from it.
        faults = worst_first(each for each in self._worst.values() if each.severity != "info")
        findings = worst_first(each for each in self._worst.values() if not is_superseded(each, faults))
        # A rule whose signs another finding accounts for may have held unseen, so it was not ruled out.
        open_labels = [rule.label for rule in RULES if self._worst.keys().isdisjoint({rule.id, *rule.hidden_by})]
        # Earlier progress does not rule out a hang that has just begun.
        cleared = self._cleared - ({_HANG} & dict(latest.diagnosis.unchecked).keys())
        kind: VerdictKind
        verdict, kind = (faults[0].summary, "finding") if faults else self._verdict()
        diagnosis = Diagnosis(
            verdict,
            kind,
            findings,
            self._wait_s,
            tuple(label for label in open_labels if label in cleared),
            tuple(self._unchecked[label] for label in open_labels if label in self._unchecked and label not in cleared),
            tuple(
                replace(
                    each,
                    began_s=each.began_s - self._began_s,
                    ended_s=None if each.ended_s is None else each.ended_s - self._began_s,
                )
                for each in latest.diagnosis.episodes
            ),
        )
        return replace(latest, info=self._described.info, diagnosis=diagnosis)

    def _verdict(self) -> tuple[str, VerdictKind]:
        latest = self._latest
        if latest.is_lost or latest.status == "loading":
            return latest.message or latest.status, "unavailable"
        last = latest.diagnosis
        # It may end in a state that no rule names, such as a queue with no visible cause.
        if last is self._worked and not last.healthy and (latest.waiting or not latest.now.generated_tokens):
            return last.verdict, last.kind
        chosen = self._judged or self._worked or latest.diagnosis
        return (chosen.verdict, chosen.kind) if chosen.verdict else (IDLE, "idle")
