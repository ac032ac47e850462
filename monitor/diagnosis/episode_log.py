"""When each finding began and ended, and what it said at its worst."""

from collections import deque

from phasetop.monitor.diagnosis.ranking import is_worse
from phasetop.monitor.snapshot.findings import Episode, Finding

KEPT_EPISODES = 200


class EpisodeLog:
    def __init__(self) -> None:
        self._ended: deque[Episode] = deque(maxlen=KEPT_EPISODES)
        self._open: dict[str, tuple[float, Finding]] = {}
        self._all: tuple[Episode, ...] = ()

    def add(self, findings: tuple[Finding, ...], time_s: float) -> tuple[Episode, ...]:
        """Returns the log, oldest first."""
        over = [name for name in self._open if all(each.id != name for each in findings)]
        self._ended.extend(_episode(*self._open.pop(name), time_s) for name in over)
        changed = bool(over)
        for finding in findings:
            began_s, worst = self._open.get(finding.id, (time_s, None))
            if worst is None or is_worse(finding, worst):
                self._open[finding.id], changed = (began_s, finding), True
        if changed:
            lasting = (_episode(*each, None) for each in self._open.values())
            self._all = tuple(sorted((*self._ended, *lasting), key=lambda each: each.began_s))
        return self._all


def _episode(began_s: float, worst: Finding, ended_s: float | None) -> Episode:
    return Episode(worst.id, worst.severity, worst.summary, began_s, ended_s)
