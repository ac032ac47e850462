"""One daemon thread for each source, so that a slow one delays no other and quitting waits for none."""

import queue
import threading
from collections.abc import Callable

from phasetop.collectors.plain_text import plain_text


class Poller:
    """Calls `poll` when asked to, unless the last call is still under way."""

    def __init__(self, poll: Callable[[], None], on_fault: Callable[[str], None]) -> None:
        self._poll, self._on_fault = poll, on_fault
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        self._stopped = False
        threading.Thread(target=self._run, daemon=True).start()

    def ask(self) -> bool:
        """Whether that began a call. It and `wait` belong to one thread."""
        if not self._idle.is_set():
            return False
        self._idle.clear()
        self._wake_ups.put(None)
        return True

    def wait(self, timeout_s: float) -> None:
        if not (self._stopped or self._idle.is_set()):
            self._idle.wait(timeout_s)

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        self._wake_ups.put(None)
        self._idle.set()

    def _run(self) -> None:
        while True:
            self._wake_ups.get()
            if self._stopped:
                return
            try:
                self._poll()
            except Exception as error:  # noqa: BLE001  the one broad catch: no source may take the monitor down
                self._on_fault(f"{type(error).__name__}: {plain_text(error, 120)}. Please report this as a bug.")
            self._idle.set()
