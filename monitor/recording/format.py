"""What a recording holds, and its limits."""

from msgspec import Struct

from phasetop.collectors.readings.engine import EngineReading
from phasetop.collectors.readings.hardware import HardwareReading
from phasetop.collectors.readings.request import RequestReading
from phasetop.monitor.pipeline import Event, Marker, ModelReading, ProbeEvent, SourceStarted, TargetLeft, TargetSetup

NAME = "phasetop-recording"
VERSION = 1
GZIP = 31  # zlib's `wbits` for a gzip member

MAX_LINE_BYTES = 8 << 20
MAX_SEGMENT_BYTES = 24 << 20  # unpacked
MAX_TARGETS = 4096  # at one time
MAX_TEXT_CHARS = 2000
LARGEST_NUMBER = 1e40
LATEST_UNIX_TIME_S = 3e10  # the year 2920; every platform's calendar reaches it

Entry = tuple[int | None, Event | TargetSetup]  # with the index of its target, or None for all of them
# The names in the file. They, and the fields' names, are the format: a class may be renamed, these may not.
TYPES: dict[str, type] = {
    "TargetSetup": TargetSetup,
    "EngineReading": EngineReading,
    "RequestReading": RequestReading,
    "HardwareReading": HardwareReading,
    "ModelReading": ModelReading,
    "SourceStarted": SourceStarted,
    "ProbeEvent": ProbeEvent,
    "Marker": Marker,
    "TargetLeft": TargetLeft,
}
STANDING = (TargetSetup, ModelReading, SourceStarted, ProbeEvent)  # said once, and holding from then on
TYPE_NAMES = {kind: name for name, kind in TYPES.items()}


class RecordingError(Exception):
    """A recording cannot be written or read. Its str is a sentence for the user."""


class Tick(Struct, frozen=True):
    """What came in since the last snapshots, and the time of the next."""

    time_s: float
    unix_time_s: float
    entries: tuple[Entry, ...] = ()


def stream_of(index: int | None, value: object) -> tuple[int | None, str, object]:
    """An entry is stored as its difference from the last one of the same stream."""
    return index, TYPE_NAMES[type(value)], getattr(value, "source", None)
