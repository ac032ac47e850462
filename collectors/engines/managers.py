"""What Ollama and llama-swap share: each starts a server per model, which can be read directly on the same machine."""

from dataclasses import replace

from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.discovery.processes import EngineProcess
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady
from phasetop.collectors.engines.llamacpp.adapter import LlamaCpp
from phasetop.collectors.engines.vllm import Vllm
from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.transport.http import TransportError

NOTHING_LOADED = "No model is loaded, and phasetop loads none. The next request does."
_READABLE: dict[str, type[Adapter]] = {"llamacpp": LlamaCpp, "vllm": Vllm}


class ChildReader:
    """Follows whichever child serves the watched model. Its port changes with each load."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._child: EngineProcess | None = None
        self._adapter: Adapter | None = None
        self.local = LocalServer()

    def read(self, child: EngineProcess) -> EngineReading | None:
        """None where the child is of a kind that exposes nothing, or does not answer."""
        if self._child is None or child.pid != self._child.pid:
            self._child, self._adapter = child, None
            self.local = self._connection.local.child(child)
            if (kind := _READABLE.get(child.engine)) and child.address:
                endpoint = self._connection.endpoint.another(child.address)
                direct = replace(self._connection, endpoint=endpoint, served_model=None, local=self.local)
                self._adapter = kind(direct, child.engine)
        if self._adapter is None:
            return None
        try:
            reading = self._adapter.read()
        except (NotReady, TransportError):
            return None
        return replace(reading, run_id=f"{child.pid} {reading.run_id}", process=self.local.process)
