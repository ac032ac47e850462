"""llama-swap. A GET under `/upstream` swaps a model in and `/unload` unloads, so only `/running` is asked for."""

from dataclasses import replace

from phasetop.collectors.discovery.processes import EngineProcess
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady, all_missing
from phasetop.collectors.engines.managers import NOTHING_LOADED, ChildReader
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.transport.address import AddressError, parse_address
from phasetop.collectors.transport.json_fields import objects, words

_NOT_REACHABLE = "llama-swap has no live figures of its own. Run phasetop on its machine, or press p to probe."


class LlamaSwap(Adapter):
    engine = "llamacpp"
    paths = frozenset({"/running"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._children = ChildReader(connection)

    def read(self) -> EngineReading:
        reply = self.served(self.get("/running"))
        entries = {name: entry for entry in objects(reply.json(), "running") if (name := words(entry, "model"))}
        ready = [name for name, entry in entries.items() if words(entry, "state") == "ready"]
        name = self.choose(ready)
        others = tuple(other for other in ready if other != name)
        self.info = ServerInfo(self.engine, self.title, model=name, other_models=others)
        if name is None:
            if any(words(entry, "state") == "starting" for entry in entries.values()):
                raise NotReady("loading", "llama-swap is starting a model. Figures appear when it is ready.")
            raise NotReady("sleeping", NOTHING_LOADED)
        child = self._child(words(entries[name], "proxy"), alone=len(ready) == 1)
        reading = self._children.read(child) if child else None
        if reading is None or reading.info is None:
            quirks = all_missing(_NOT_REACHABLE)
            return EngineReading(reply.received_s, "no_metrics", _NOT_REACHABLE, self.info, quirks=quirks)
        self.info = replace(reading.info, title=self.title, version=None, model=name, other_models=others)
        return replace(reading, info=self.info)

    def _child(self, proxy: str | None, alone: bool) -> EngineProcess | None:
        # The reply only picks among the local children: an address that a server names is never contacted.
        children = self.connection.local.children(change=proxy)
        try:
            port = parse_address(proxy or "").port
        except AddressError:
            return children[0] if alone and len(children) == 1 else None
        return next((child for child in children if child.address and child.address.port == port), None)
