"""What Ollama and llama-swap share: each starts a server per model, which can be read directly on the same machine."""

from phasetop.collectors.discovery.local_server import Child
from phasetop.collectors.discovery.table import GENERIC
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady
from phasetop.collectors.engines.detect import adapter_of
from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.http import TransportError


class ChildReader:
    """Follows whichever child serves the watched model. Its port changes with each load."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid: int | None = None
        self._adapter: Adapter | None = None

    def read(self, child: Child) -> EngineReading | None:
        """None where the child is of a kind that exposes nothing, is out of reach, or does not answer."""
        engine = child.engine
        if engine.pid != self._pid:
            self._pid, self._adapter = engine.pid, None
        if self._adapter is None and engine.address and engine.kind.engine != GENERIC.engine:
            endpoint = self._connection.endpoint.another(engine.address)
            direct = replace(self._connection, endpoint=endpoint, served_model=None, local=child.local)
            self._adapter = adapter_of(engine.kind)(direct, engine.kind.title)
        if self._adapter is None:
            return None
        try:
            reading = self._adapter.read()
        except (NotReady, TransportError):
            return None
        return replace(reading, run_id=f"{engine.pid} {reading.run_id}", process=child.local.process)
