"""Reads one target's server, and the shape of its model whenever that changes."""

import contextlib
import threading
from collections.abc import Callable

from msgspec import Struct, field

from phasetop.collectors.discovery.command_line import merged_launch
from phasetop.collectors.discovery.local_server import LocalServer
from phasetop.collectors.engines.source import EngineSource
from phasetop.collectors.hardware.sources import HardwareSource
from phasetop.collectors.hardware.table import UnknownDevice, find_device
from phasetop.collectors.models.locate import ModelError, find_shape
from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.model import ModelHints
from phasetop.collectors.readings.process import Launch
from phasetop.collectors.readings.records import replace
from phasetop.collectors.transport.http import Endpoint
from phasetop.monitor.pipeline import Event, ModelReading, TargetSetup


class Target(Struct, frozen=True):
    """A server to watch, and what the user said about it."""

    setup: TargetSetup
    endpoint: Endpoint
    engine: str | None = None
    served_model: str | None = None
    hints: ModelHints = field(default_factory=ModelHints)
    launch: Launch = field(default_factory=Launch)
    local: LocalServer = field(default_factory=LocalServer)
    remote_hardware: HardwareSource | None = None


class ServerFeed:
    def __init__(self, target: Target, emit: Callable[[Event], None], in_background: bool = True) -> None:
        self._target, self._emit, self._in_background = target, emit, in_background
        self._source = EngineSource(target.endpoint, target.engine, target.served_model, target.local, emit)
        self._hints: ModelHints | None = None
        self.pids: tuple[int, ...] = ()

    def poll(self) -> None:
        if not self._target.endpoint.advance():
            return  # an adapter that read one scrape twice would take it for a server that had stood still
        reading = self._source.read()
        self.pids = reading.process.pids if reading.process else ()
        if reading.info is None:
            self._emit(reading)
            return
        info = replace(reading.info, launch=merged_launch(self._target.launch, reading.info.launch))
        self._emit(replace(reading, info=info))
        hints = self._hints_from(info, reading)
        if hints != self._hints and reading.status not in ("down", "stale"):
            self._hints = hints
            # The model's files may be on a network mount that hangs.
            reader = threading.Thread(target=self._read_model, args=(hints, info.device), daemon=True)
            reader.start()
            reader.join(0.2 if self._in_background else None)

    def report_fault(self, fault: str) -> None:
        self._emit(
            EngineReading(self._target.endpoint.clock(), "no_metrics", f"Reading the server failed with {fault}")
        )

    def _hints_from(self, info: ServerInfo, reading: EngineReading) -> ModelHints:
        given, adapter = self._target.hints, self._source.adapter
        return replace(
            given,
            path=info.model_path,
            name=info.model,
            local=self._target.setup.placement.local or reading.process is not None,
            folder=reading.process.folder if reading.process else None,
            quantisation=given.quantisation or info.launch.quantisation,
            key_type=given.key_type or info.launch.key_type,
            value_type=given.value_type or info.launch.value_type,
            weight_bytes=info.weight_bytes,
            parameters=info.parameters,
            ollama_show=adapter.model_description if adapter and info.model else None,
        )

    def _read_model(self, hints: ModelHints, device_name: str | None) -> None:
        device = None
        with contextlib.suppress(UnknownDevice):
            device = find_device(device_name) if device_name else None
        try:
            reading = ModelReading(find_shape(hints), device=device)
        except ModelError as error:
            reading = ModelReading(problem=str(error), device=device)
        if hints == self._hints:
            self._emit(reading)
