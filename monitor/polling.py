"""One daemon thread for each source, so that a slow one delays no other and quitting waits for none."""

import threading
from collections.abc import Callable

from phasetop.collectors.plain_text import plain_text


class Poller:
    """Calls `poll` when asked to, unless the last call is still under way."""

    def __init__(
        self, poll: Callable[[], None], on_fault: Callable[[str], None], finished: threading.Condition
    ) -> None:
        self._poll, self._on_fault, self._finished = poll, on_fault, finished
        self._asked = threading.Event()
        self._stopped = False
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def busy(self) -> bool:
        return self._asked.is_set()

    def ask(self) -> None:
        self._asked.set()

    def stop(self) -> None:
        self._stopped = True
        self._asked.set()

    def _run(self) -> None:
        while not self._stopped and self._asked.wait() and not self._stopped:
            try:
                self._poll()
            except Exception as error:  # noqa: BLE001  the one broad catch: no source may take the monitor down
                self._on_fault(f"{type(error).__name__}: {plain_text(error, 120)}. Please report this as a bug.")
            with self._finished:
                self._asked.clear()
                self._finished.notify_all()
