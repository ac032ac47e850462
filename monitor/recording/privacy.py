"""Recordings get passed around, so they name no folder. Prompts and keys are in no reading to begin with."""

import functools
import zlib

from phasetop.collectors.readings.engine import EngineReading, ServerInfo
from phasetop.collectors.readings.records import replace
from phasetop.monitor.formats.paths import without_folders
from phasetop.monitor.pipeline import Event, ModelReading


def shareable(event: Event) -> Event:
    """The analysis gives the same figures for this as for `event`."""
    if isinstance(event, EngineReading):
        return replace(
            event,
            info=event.info and _shareable_info(event.info),
            run_id=event.run_id and f"{zlib.crc32(event.run_id.encode(errors='replace')):08x}",
            process=event.process and replace(event.process, folder=None),
        )
    if isinstance(event, ModelReading):
        shape = event.shape
        if shape is not None:
            shape = replace(shape, name=without_folders(shape.name), notes=tuple(map(without_folders, shape.notes)))
        return replace(event, shape=shape, problem=event.problem and without_folders(event.problem))
    return event


@functools.lru_cache(maxsize=256)
def _shareable_info(info: ServerInfo) -> ServerInfo:
    return replace(
        info,
        model=info.model and without_folders(info.model),
        other_models=tuple(map(without_folders, info.other_models)),
        model_path=None,
    )
