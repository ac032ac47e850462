"""Lets several threads share a simulation's clock, so that none runs ahead while another is still thinking."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from phasetop.demo.simulation import Simulation

# Real seconds for which a thread that is busy elsewhere holds the clock: with a stream open, and without.
_READER_PATIENCE_S, _PATIENCE_S = 2.0, 0.1
_POLL_S = 0.002  # nothing announces that a thread has ended


@dataclass(slots=True)
class _Member:
    seen_s: float  # real time
    streams: int = 0
    ready: Callable[[], bool] | None = None  # set while it waits for the clock
    deadline_s: float = 0.0


class Lockstep:
    """Every method needs `lock` to be held."""

    def __init__(self, simulation: Simulation) -> None:
        self.lock = threading.Condition()
        self._simulation = simulation
        self._owner = threading.current_thread()
        self._bystanders = set(threading.enumerate()) - {self._owner}
        self._members = {self._owner: _Member(time.monotonic())}

    def count_streams(self, thread: threading.Thread, change: int) -> None:
        self._member(thread).streams += change

    def wait(self, ready: Callable[[], bool], deadline_s: float) -> bool:
        """Let virtual time pass until `ready`, or at most until the deadline."""
        simulation = self._simulation
        member = self._member(threading.current_thread())
        member.ready, member.deadline_s = ready, deadline_s
        try:
            while not ready() and simulation.now_s < deadline_s:
                if self._clock_is_held():
                    self.lock.wait(_POLL_S)
                    continue
                deadlines = [other.deadline_s for other in self._members.values() if other.ready]
                simulation.advance_to(min(simulation.next_event_s, *deadlines))
                self.lock.notify_all()
            return ready()
        finally:
            member.ready, member.seen_s = None, time.monotonic()

    def _member(self, thread: threading.Thread) -> _Member:
        now_s = time.monotonic()
        if thread not in self._members:
            self._members[thread] = _Member(now_s)
            if owner := self._members.get(self._owner):  # it may be about to start more
                owner.seen_s = now_s
        member = self._members[thread]
        member.seen_s = now_s
        return member

    def _clock_is_held(self) -> bool:
        now_s = time.monotonic()
        if any(self._holds_clock(thread, member, now_s) for thread, member in self._members.items()):
            return True
        alive = set(threading.enumerate())
        self._members = {thread: member for thread, member in self._members.items() if thread in alive}
        newcomers = alive - self._bystanders - self._members.keys()
        for thread in newcomers:
            self._member(thread)
        return bool(newcomers)

    def _holds_clock(self, thread: threading.Thread, member: _Member, now_s: float) -> bool:
        if member.ready is not None:
            return member.ready() or member.deadline_s <= self._simulation.now_s
        patient = now_s - member.seen_s < (_READER_PATIENCE_S if member.streams else _PATIENCE_S)
        return patient and (thread.is_alive() or thread.ident is None)
