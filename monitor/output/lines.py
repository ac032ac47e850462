"""`watch` as text: one line for each target and tick, with a note whenever something changes."""

from collections.abc import Iterator, Sequence

from phasetop.monitor.snapshot.figures import FIGURES
from phasetop.monitor.snapshot.phrases import describe_server, throttle_summary
from phasetop.monitor.snapshot.server import Snapshot
from phasetop.monitor.snapshot.shown import shown

_HEADER_EVERY = 30
# Prefill comes first, as it does in time.
_FIGURES = sorted(FIGURES.values(), key=lambda figure: figure.name != "prefill_tokens_per_s")
_COLUMNS = {figure.name: figure.heading for figure in _FIGURES if figure.heading}


class Lines:
    def __init__(self) -> None:
        self._since_header = _HEADER_EVERY
        self._said: dict[str, set[str]] = {}

    def of(self, snapshots: Sequence[Snapshot], clock_text: str) -> Iterator[str]:
        width = max(len("target"), *(len(snapshot.name) for snapshot in snapshots)) + 1 if len(snapshots) > 1 else 0
        for snapshot in snapshots:
            yield from (f"# {note}" for note in self._news(snapshot))
        if self._since_header >= _HEADER_EVERY:
            self._since_header = 0
            yield f"time     {'target' if width else '':{width}}" + " ".join(_COLUMNS.values())
        self._since_header += 1
        for snapshot in snapshots:
            yield f"{clock_text} {snapshot.name if width else '':{width}}{_figures(snapshot)}"

    def _news(self, snapshot: Snapshot) -> list[str]:
        notes = {describe_server(snapshot): describe_server(snapshot)} if snapshot.info else {}
        if snapshot.info and snapshot.now.span_s:
            lasting = (name for name in ("kv_occupancy", "bandwidth_utilisation") if name in snapshot.missing)
            notes |= {name: f"{name}: {snapshot.missing[name]}" for name in lasting}
        if snapshot.status == "no_metrics" and _has_figures(snapshot):
            notes["metrics"] = snapshot.message or ""
        if unseen := snapshot.requests.problem or snapshot.requests.partial:
            notes[unseen] = unseen
        if snapshot.restarts:
            notes[f"restart {snapshot.restarts}"] = f"{snapshot.name} restarted or reloaded its model"
        problems = (snapshot.side_effect, *snapshot.hardware.problems, snapshot.bandwidth.suspect)
        notes |= {problem: problem for problem in problems if problem}
        for finding in snapshot.findings:
            notes[finding.id] = f"{finding.severity}: {finding.summary}" + (f" → {finding.fix}" if finding.fix else "")
        said = self._said.get(snapshot.name, set())
        self._said[snapshot.name] = set(notes)
        return [note for key, note in notes.items() if key not in said]


def _has_figures(snapshot: Snapshot) -> bool:
    return bool(snapshot.replicas or snapshot.from_probe or "running" in snapshot.from_requests)


def _figures(snapshot: Snapshot) -> str:
    if snapshot.status != "ok" and not _has_figures(snapshot):
        return f"{snapshot.status}: {snapshot.message}"
    cells = " ".join(f"{shown(snapshot, name).text:>{len(heading)}}" for name, heading in _COLUMNS.items())
    cells += "  in a long batch" * snapshot.in_long_batch
    throttle = throttle_summary(snapshot.hardware)
    return cells + (f"  throttled: {throttle.text}" if throttle.severity in ("warning", "critical") else "")
