"""The load that `doctor --probe` supplies: the quick probe, repeated until the rules have had time to judge."""

import sys
import threading
from concurrent.futures import Future

from phasetop.collectors.clock import now_s
from phasetop.monitor.live.session import Session
from phasetop.monitor.pipeline import ProbeEvent
from phasetop.monitor.probe.runner import Probe, ProbeResult
from phasetop.monitor.snapshot.server import Snapshot

_LEAST_BUDGET_S = 8.0
_ENOUGH_LOAD_S = 6.0
_MOST_ROUNDS = 8
_SETTLE_S = 2.0  # after the probe, for findings that rest on its result to be confirmed


class OwnLoad:
    def __init__(self, session: Session, duration_s: float, may_load: bool) -> None:
        self.failure: str | None = None
        self.note: str | None = None
        self.measured = False
        self._session, self._may_load = session, may_load
        self._budget_s = max(duration_s - _SETTLE_S - session.interval_s, _LEAST_BUDGET_S)
        self._probe: Probe | None = None
        self._ended: Future[float] | None = None
        self._cancelled = threading.Event()

    def keep_up(self, snapshot: Snapshot) -> bool:
        """Call it at each tick. It starts the load, and says whether the watch must go on for its sake."""
        if self._ended is not None:
            if not self._ended.done():
                return True
            ended_s = self._ended.result()
            return self.measured and snapshot.time_s - ended_s < _SETTLE_S
        if snapshot.status == "loading" or snapshot.waiting:
            state = "requests were already waiting" if snapshot.waiting else "the model was still loading"
            self.note = f"No probe was sent, since {state}."
            return False
        self.note, self._ended, self._probe = None, Future(), self._new_probe(self._budget_s)
        if self._may_load or snapshot.status != "sleeping":  # or else the probe sends nothing, and says why
            cost = f"{self._probe.cost()} A fast server gets it up to {_MOST_ROUNDS} times."
            # The progress bar leaves the cursor at the end of its line.
            print("\r\x1b[K" * sys.stderr.isatty() + cost, file=sys.stderr, flush=True)
        threading.Thread(target=self._work, args=(self._ended, self._probe), daemon=True, name="probe").start()
        return True

    def cancel(self) -> None:
        self._cancelled.set()
        if self._probe is not None:
            self._probe.cancel()

    def _new_probe(self, budget_s: float) -> Probe:
        session = self._session
        target = session.targets[0]
        return Probe(
            target.endpoint,
            lambda: session.snapshots[0],
            budget_s=budget_s,
            may_load=self._may_load,
            model=target.served_model,
        )

    def _work(self, ended: Future[float], probe: Probe) -> None:
        try:
            self._run_rounds(probe)
            ended.set_result(now_s())
        except Exception as error:  # noqa: BLE001  raised again in the watching thread
            ended.set_exception(error)

    def _run_rounds(self, probe: Probe) -> None:
        began_s = now_s()
        first: ProbeResult | None = None
        self._session.post(0, ProbeEvent(began_s, running=True))
        for _ in range(_MOST_ROUNDS):
            result = probe.run()
            first = first or result
            spent_s = now_s() - began_s
            left_s = self._budget_s - spent_s
            if result.failed or spent_s >= _ENOUGH_LOAD_S or left_s < 1.2 * result.elapsed_s:
                break
            probe = self._probe = self._new_probe(left_s)
            if self._cancelled.is_set():
                break
        assert first is not None
        self.measured = first.speeds() is not None
        if first.failed and first.message:
            self.failure = first.message.replace("--budget", "--duration").replace(
                "probe --load", "doctor --probe --load"
            )
        self._session.post(0, ProbeEvent(now_s(), running=False, speeds=first.speeds()))
