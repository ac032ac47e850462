"""The charts' history: one point for each tick."""

import functools
from collections import deque
from collections.abc import Mapping
from typing import Any

from phasetop.collectors.readings.records import replace
from phasetop.monitor.serving.polls import Poll
from phasetop.monitor.serving.rates import ratio
from phasetop.monitor.snapshot.server import ChartPoint, DevicePoint, Snapshot

LENGTH = 900


class Timeline:
    def __init__(self) -> None:
        self._points: deque[ChartPoint] = deque(maxlen=LENGTH)
        self._polls: deque[Poll | None] = deque(maxlen=LENGTH)  # of the last points, while they may be revised
        self._waiting = 0  # points at the end whose own poll has yet to come, as when it is held up behind a batch

    def add(self, snapshot: Snapshot, poll: Poll | None, marker: str | None) -> tuple[ChartPoint, ...]:
        """`poll` is the latest, or None where there are no fresh figures."""
        is_late = snapshot.in_long_batch or (poll is not None and bool(self._polls) and poll is self._polls[-1])
        self._waiting = min(self._waiting + 1, LENGTH) if is_late else 0
        devices = tuple(
            DevicePoint(
                device.key,
                device.busy_share,
                device.power_watts,
                device.temperature_c,
                device.clock_hz,
                any(throttle.severity != "info" for throttle in device.throttling or ()),
            )
            for device in snapshot.hardware.devices
            if device.age_s is None
        )
        before = self._points[-1] if self._points else ChartPoint(snapshot.time_s, number=-1)
        point = ChartPoint(
            snapshot.time_s,
            probing=snapshot.probing,
            marker=marker,
            devices=_shared(devices),
            restarted=snapshot.restarted_s is not None and snapshot.restarted_s > before.time_s,
            number=before.number + 1,
        )
        if snapshot.age_s is None:
            point = replace(
                point, running=snapshot.running, waiting=snapshot.waiting, kv_occupancy=snapshot.kv_occupancy
            )
        if poll is not None and snapshot.from_probe:  # its bandwidth is that of the probe, which is over
            point = _with_rates(point, poll)
        elif poll is not None:
            step_bytes = ratio(snapshot.bandwidth.bytes_per_s, snapshot.now.steps_per_s)
            steps_per_s = poll.rate("steps")
            traffic = None if step_bytes is None or steps_per_s is None else step_bytes * steps_per_s
            point = _with_rates(replace(point, bandwidth_bytes_per_s=traffic or snapshot.bandwidth.bytes_per_s), poll)
        self._points.append(point)
        self._polls.append(poll)
        while len(self._polls) > self._waiting + 1 and not _awaits_its_tokens(self._polls[0]):
            self._polls.popleft()
        return tuple(self._points)

    def amend(self, changes: Mapping[float, Mapping[str, Any]]) -> tuple[ChartPoint, ...]:
        """Sets fields of the latest points, which are named by their times."""
        for back in range(1, min(len(changes), len(self._points)) + 1):
            point = self._points[-back]
            fields = changes.get(point.time_s, {})
            if any(getattr(point, name) != value for name, value in fields.items()):
                self._points[-back] = replace(point, **fields)
        return tuple(self._points)

    def revise(self, latest: Poll, from_s: float) -> None:
        """Fill in the points that waited for `latest`, and redo those whose prompt tokens it has just reported."""
        for back in range(1, len(self._polls) + 1):
            if back <= self._waiting and self._points[-back].time_s > latest.start_s:
                stand_in, self._polls[-back] = self._polls[-back], latest
                self._points[-back] = _with_traffic(self._points[-back], stand_in, latest)
            poll = self._polls[-back]
            if poll is None or poll.end_s <= from_s:
                break
            self._points[-back] = _with_rates(self._points[-back], poll)
        self._waiting = 0


@functools.lru_cache(maxsize=16)
def _shared(devices: tuple[DevicePoint, ...]) -> tuple[DevicePoint, ...]:
    """One copy for all the servers on a machine: it is half of a point's size, and more with several GPUs."""
    return devices


def _awaits_its_tokens(poll: Poll | None) -> bool:
    return poll is not None and any(work.unreported_prefill_s for work in poll.works)


def _with_traffic(point: ChartPoint, stand_in: Poll | None, own: Poll) -> ChartPoint:
    step_bytes = ratio(point.bandwidth_bytes_per_s, stand_in.rate("steps") if stand_in else None)
    steps_per_s = own.rate("steps")
    if step_bytes is None or steps_per_s is None:
        return point
    return replace(point, bandwidth_bytes_per_s=step_bytes * steps_per_s)


def _with_rates(point: ChartPoint, poll: Poll) -> ChartPoint:
    works = poll.works
    prefill = poll.rate("prefill_tokens")
    return replace(
        point,
        decode_tokens_per_s=poll.rate("generated_tokens"),
        prefill_tokens_per_s=None if not prefill and _awaits_its_tokens(poll) else prefill,
        ttft_s=ratio(sum(work.ttft.sum for work in works if work.ttft), sum(work.first_tokens for work in works)),
        itl_s=ratio(sum(work.itl.sum for work in works if work.itl), sum(work.token_gaps or 0.0 for work in works)),
    )
