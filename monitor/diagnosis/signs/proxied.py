"""The requests that the proxy has read."""

import itertools

from phasetop.collectors.readings.request import Request
from phasetop.monitor.diagnosis.context import RuleContext

_LOOKED_AT = 40


def proxied_requests(context: RuleContext, within_s: float) -> list[Request]:
    """Those that the server answered, and that ended lately. The newest is first."""
    snapshot = context.snapshot
    latest = itertools.islice(reversed(snapshot.requests.recent), _LOOKED_AT)
    recent = (each for each in latest if snapshot.time_s - (each.ended_s or 0.0) <= within_s)
    return [each for each in recent if each.source == "proxy" and each.outcome != "error"]
