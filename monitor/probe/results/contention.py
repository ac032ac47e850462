"""Whether anyone else used the server during a probe, judged from what the monitor saw meanwhile."""

import math
from collections.abc import Sequence

from msgspec import Struct

from phasetop.monitor.snapshot.server import Snapshot

# A snapshot's gauges may be this much older than the snapshot.
_GAUGE_LAG_S = 3.0
# A server notices a closed stream only after its current batch.
CLOSED_STREAM_LINGERS_S = 3.0
_SPARE_TOKENS = 48
_SPARE_SHARE = 0.1


class OwnRequest(Struct, frozen=True):
    sent_s: float
    output_tokens: int  # at most
    ended_s: float = math.inf


class LoadSample(Struct, frozen=True):
    """The little that is kept of each snapshot."""

    time_s: float
    age_s: float
    requests: float | None  # running and waiting
    generated_tokens: float | None


def sighting(snapshot: Snapshot) -> LoadSample:
    known = snapshot.running is not None and "running" not in snapshot.estimated
    return LoadSample(
        snapshot.time_s,
        snapshot.age_s or 0.0,
        (snapshot.running or 0.0) + (snapshot.waiting or 0.0) if known else None,
        snapshot.total.generated_tokens,
    )


def others_present(sightings: Sequence[LoadSample], own: Sequence[OwnRequest], since_s: float) -> bool | None:
    """Since `since_s`. None where the server shows nothing to tell by."""
    # A probe shorter than one poll has only the snapshot from before it.
    seen = [each for each in sightings if each.time_s > since_s] or sightings[-1:]
    if any(_other_requests(each, own) for each in seen) or _other_tokens(seen, own):
        return True
    return False if any(each.requests is not None for each in seen) else None


def _other_requests(seen: LoadSample, own: Sequence[OwnRequest]) -> bool:
    if not seen.requests:
        return False
    from_s = seen.time_s - seen.age_s - _GAUGE_LAG_S
    near = [each for each in own if each.sent_s <= seen.time_s and each.ended_s >= from_s]
    moments = (max(each.sent_s, from_s) for each in near)
    most = max((sum(each.sent_s <= at_s < each.ended_s for each in near) for at_s in moments), default=0)
    return seen.requests > max(most, bool(near)) + 0.5


def _other_tokens(seen: Sequence[LoadSample], own: Sequence[OwnRequest]) -> bool:
    """Catches requests that came and went between two polls."""
    counted = [each for each in seen if each.generated_tokens is not None]
    if len(counted) < 2:
        return False
    first, last = counted[0], counted[-1]
    from_s = first.time_s - first.age_s - _GAUGE_LAG_S
    ours = sum(each.output_tokens for each in own if each.ended_s >= from_s and each.sent_s <= last.time_s)
    return (last.generated_tokens or 0.0) - (first.generated_tokens or 0.0) > ours * (1 + _SPARE_SHARE) + _SPARE_TOKENS
