"""llama-swap. A GET under `/upstream` swaps a model in and `/unload` unloads, so only its two lists are asked for."""

import contextlib
from typing import Any

from phasetop.collectors.discovery.local_server import Child
from phasetop.collectors.discovery.model_lists import Entries
from phasetop.collectors.engines.adapter import Adapter, Connection, NotReady, all_missing
from phasetop.collectors.engines.catalog import NOTHING_LOADED, busy_models, by_interest, only_embeds, real_name
from phasetop.collectors.engines.managers import ChildReader
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.process import Runner
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.address import AddressError, parse_address
from phasetop.collectors.transport.json_fields import objects, words

_NOT_REACHABLE = (
    "llama-swap has no live figures of its own. Run phasetop on its machine, use --proxy, or run `phasetop probe`."
)


class LlamaSwap(Adapter):
    engine = "llamacpp"
    paths = frozenset({"/running", "/v1/models"})

    def __init__(self, connection: Connection, title: str) -> None:
        super().__init__(connection, title)
        self._children = ChildReader(connection)
        self._watched: str | None = None

    def read(self) -> EngineReading:
        reply = self.served(self.get("/running"))
        if not isinstance(reply.json(), dict):
            raise NotReady("no_metrics", "The reply of /running is not llama-swap's. Check the URL and any proxy.")
        entries = {name: entry for entry in objects(reply.json(), "running") if (name := words(entry, "model"))}
        ready = {name: entry for name, entry in entries.items() if words(entry, "state") == "ready"}
        children = self._children_by_model(entries)
        name = self._watched = self._model_to_watch(ready)
        others = tuple(other for other in ready if other != name)
        self.info = ServerInfo(self.engine, self.title, model=name, other_models=others)
        if name is None:
            raise self._why_none(entries, others)
        child = children.get(name)
        reading = self._children.read(child) if child else None
        if reading is None or reading.info is None:
            self.info = replace(self.info, model_path=child.engine.model_path if child else None)
            quirks, process = all_missing(_NOT_REACHABLE), child.local.process if child else None
            return EngineReading(
                reply.received_s, "no_metrics", _NOT_REACHABLE, self.info, quirks=quirks, process=process
            )
        self.info = replace(reading.info, title=self.title, flavour=None, version=None, model=name, other_models=others)
        return replace(reading, info=self.info)

    def _model_to_watch(self, ready: Entries) -> str | None:
        wanted = self.connection.served_model
        if wanted is None:
            writers = [name for name, entry in ready.items() if not only_embeds(str(entry.get("cmd")).split())]
            return self.choose(by_interest(writers, self._watched, busy_models(self.connection.local)))
        if wanted in ready or not ready:
            return self.choose(list(ready))
        name = real_name(wanted, self.get("/v1/models").json())
        return name if name in ready else None

    def _why_none(self, entries: Entries, loaded: tuple[str, ...]) -> NotReady:
        if any(words(entry, "state") == "starting" for entry in entries.values()):
            return NotReady("loading", "llama-swap is starting a model. Figures appear when it is ready.")
        if loaded and (wanted := self.connection.served_model):
            return NotReady(
                "sleeping",
                f"{wanted} is not loaded, or is an alias. Loaded, for --served-model: {', '.join(loaded[:8])}",
            )
        return NotReady("sleeping", NOTHING_LOADED)

    def _children_by_model(self, entries: Entries) -> dict[str, Child]:
        """The reply only picks among the local children: an address that a server names is never contacted."""
        local = self.connection.local
        if local.process is None:
            return {}
        ports = {name: port for name, entry in entries.items() if (port := _local_port(entry))}
        if not ports and len(entries) == len(local.runners) == 1:  # older versions do not give the port
            ports = {next(iter(entries)): local.runners[0].port}
        by_port = {child.engine.port: child for child in local.children}
        runners = []
        for name, port in ports.items():
            # The child may be any program, or a container that is no descendant at all.
            pid = by_port[port].engine.pid if port in by_port else local.pid_for_port(port) or local.process.pids[0]
            runners.append(Runner(port, pid, name))
        local.runners = tuple(runners)
        return {name: by_port[port] for name, port in ports.items() if port in by_port}


def _local_port(entry: dict[str, Any]) -> int | None:
    with contextlib.suppress(AddressError):
        address = parse_address(words(entry, "proxy") or "")
        return address.port if address.is_loopback else None
    return None
