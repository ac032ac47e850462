"""Follows one target's snapshots, and says what is wrong with it."""

from phasetop.monitor.analysis.findings import Diagnosis
from phasetop.monitor.analysis.snapshot import Snapshot


class Examiner:
    def examine(self, snapshot: Snapshot) -> Diagnosis:
        """Called once for each tick."""
        return Diagnosis()
