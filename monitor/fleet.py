"""The analyses of all the targets, which may come and go. A live session and a replay both go through it."""

from phasetop.collectors.readings.records import replace
from phasetop.monitor.pipeline import Event, TargetAnalysis, TargetLeft, TargetSetup
from phasetop.monitor.serving.fleet import comparisons
from phasetop.monitor.snapshot.server import Snapshot


class FleetAnalysis:
    def __init__(self) -> None:
        self.analyses: dict[int, TargetAnalysis] = {}  # by the target's index, which is never used again

    def add_target(self, index: int, setup: TargetSetup) -> None:
        self.analyses[index] = TargetAnalysis(setup)

    def add(self, index: int | None, event: Event) -> None:
        """An event with no index is for every target. One for a target that has left is dropped."""
        if index is None:
            for analysis in self.analyses.values():
                analysis.add(event)
        elif isinstance(event, TargetLeft):
            self.analyses.pop(index, None)
        elif index in self.analyses:
            self.analyses[index].add(event)

    def tick(self, time_s: float) -> tuple[Snapshot, ...]:
        """The snapshots of the present targets, in the order of their arrival."""
        snapshots = [analysis.tick(time_s) for analysis in self.analyses.values()]
        compared = comparisons(snapshots)
        return tuple(
            replace(each, has_peers=True, odd=compared[each.name]) if each.name in compared else each
            for each in snapshots
        )
