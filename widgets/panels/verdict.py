"""The one line that says how a server is doing."""

from msgspec import Struct

from phasetop.monitor.snapshot.server import Snapshot
from phasetop.widgets.panels.view import SEVERITIES

_RESTART_NOTICE_S = 15.0
TONES = {"good": ("✓", "ok"), "neutral": ("○", "muted"), "doubt": ("◐", "warn"), "fault": SEVERITIES["warning"]}
_STATES = {"down": ("■", "bad"), "unauthorized": ("■", "bad"), "loading": ("◐", "muted"), "sleeping": ("○", "muted")}


class Verdict(Struct, frozen=True):
    mark: str
    role: str
    text: str
    fix: str | None = None


def verdict_of(snapshot: Snapshot) -> Verdict:
    diagnosis = snapshot.diagnosis
    first = diagnosis.findings[0] if diagnosis.findings else None
    if snapshot.connecting:
        return Verdict("◐", "muted", f"Connecting to {snapshot.name}…")
    if snapshot.status not in ("ok", "no_metrics"):
        return Verdict(*_STATES.get(snapshot.status, SEVERITIES["warning"]), snapshot.message or snapshot.status)
    if first is not None and first.severity != "info":
        return Verdict(*SEVERITIES[first.severity], first.summary, first.short_fix)
    if snapshot.status == "no_metrics" and "running" not in snapshot.from_requests and snapshot.probe is None:
        return Verdict(*SEVERITIES["warning"], snapshot.message or "")
    if snapshot.restarted_s is not None and snapshot.time_s - snapshot.restarted_s < _RESTART_NOTICE_S:
        return Verdict("◐", "warn", "The server restarted or changed its model. The totals carry on.")
    if first is not None and diagnosis.tone != "doubt":
        return Verdict(*SEVERITIES["info"], first.summary, first.short_fix)
    if snapshot.in_long_batch:
        return Verdict("◐", "prefill", "In a long batch, most likely a prefill. Its figures follow when that ends.")
    return Verdict(*TONES[diagnosis.tone], diagnosis.verdict, diagnosis.next_step)
