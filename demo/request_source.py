"""The background users' requests, with what the sockets would show of them: no prompt, and no outcome."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise

from phasetop.collectors.readings.request import TIMED_BY_SOCKETS, Request, RequestReading
from phasetop.demo.request import Request as EngineRequest
from phasetop.demo.simulation import Simulation


class SimulatedRequests:
    def __init__(self, present: Callable[[], AbstractContextManager[Simulation]], ids: Iterator[int]) -> None:
        """`present` gives the simulation, up to date and held still."""
        self._present, self._ids = present, ids
        self._numbers: dict[EngineRequest, int] = {}
        with present() as simulation:
            self._read_s = simulation.now_s

    def read(self, time_s: float) -> RequestReading:
        with self._present() as simulation:
            ended = [each for each in simulation.finished if each.outputs[-1][0] > self._read_s]
            under_way = [*simulation.scheduler.running, *simulation.scheduler.waiting]
            self._read_s, offset_s, model = simulation.now_s, time_s - simulation.now_s, simulation.scenario.model.name
            # A request with no client is the probe's.
            requests = sorted((each for each in ended + under_way if each.client), key=lambda each: each.arrived_s)
            self._numbers = {each: self._numbers.get(each) or next(self._ids) for each in requests}
            records = [_record(each, number, model, offset_s) for each, number in self._numbers.items()]
        in_flight = tuple(each for each in records if each.ended_s is None)
        finished = tuple(each for each in records if each.ended_s is not None)
        return RequestReading(time_s, "sockets", in_flight, finished, shows_queue=True)

    def close(self) -> None:
        """It holds nothing open."""


def _record(request: EngineRequest, number: int, model: str, offset_s: float) -> Request:
    sent_s = [time_s + offset_s for time_s, _ in request.outputs]
    return Request(
        number,
        "sockets",
        request.arrived_s + offset_s,
        client=request.client,
        model=model,
        started_s=None if request.scheduled_s is None else request.scheduled_s + offset_s,
        first_token_s=sent_s[0] if sent_s else None,
        last_token_s=sent_s[-1] if sent_s else None,
        ended_s=sent_s[-1] if request.finished else None,
        output_tokens=len(sent_s) or None,
        worst_gap_s=max((later - earlier for earlier, later in pairwise(sent_s)), default=None),
        estimated=TIMED_BY_SOCKETS,
        streams=True if sent_s else None,
    )
