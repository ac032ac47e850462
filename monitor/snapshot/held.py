"""Figures that have left the window. Someone who sends one prompt and then looks should still find them."""

from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.server import Figures, LastKnown, Snapshot

_EVIDENCE = {name: figure.evidence for name, figure in FIGURES.items() if figure.evidence}


class HeldFigures:
    def __init__(self) -> None:
        self._evidence: dict[str, object] = {}
        self._last: dict[str, tuple[float, Figures, bool]] = {}  # when, the window then, and whether estimated

    def update(self, snapshot: Snapshot) -> dict[str, LastKnown]:
        """The last value of each figure that `snapshot` lacks."""
        for name, evidence_in in _EVIDENCE.items():
            evidence = evidence_in(snapshot.total)
            is_new = evidence != self._evidence.get(name)
            self._evidence[name] = evidence
            if is_new and name not in snapshot.missing and name not in snapshot.from_probe:
                self._last[name] = (snapshot.time_s, snapshot.now, name in snapshot.estimated)
        return {
            name: LastKnown(figures, snapshot.time_s - time_s, estimated)
            for name, (time_s, figures, estimated) in self._last.items()
            if name in snapshot.missing
        }
