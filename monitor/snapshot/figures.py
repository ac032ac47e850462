"""The table of headline figures. The JSON, `watch`, the limits, the exporter and the screen all follow from it."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.snapshot.server import Figures, Snapshot

Unit = Literal["time", "share", "bytes_per_s", "number"]
Style = Callable[[float | None], str]


class Figure(Struct, frozen=True):
    name: str  # in the JSON, and everywhere in the code
    label: str  # in words
    unit: Unit
    style: Style
    read: Callable[[Snapshot], float | None]
    heading: str | None = None  # of its column in `watch`, as wide as the column
    # These three are only for a figure that covers a span of time.
    over: Callable[[Figures], float | None] | None = None  # its value over any span
    quiet: str | None = None  # why a server that exposes it has none now; {span} says since when
    # What grows in the total when it gets a new sample. With this, its last value stays on the screen with its age.
    evidence: Callable[[Figures], object] | None = None


def _gauge(name: str, label: str, unit: Unit, style: Style, heading: str, path: str | None = None) -> Figure:
    """A figure of one moment. `path` leads to it from the snapshot."""
    return Figure(name, label, unit, style, attrgetter(path or name), heading)


def _windowed(
    name: str,
    label: str,
    unit: Unit,
    style: Style,
    heading: str | None,
    quiet: str,
    path: str | None = None,
    evidence: tuple[str, ...] = (),
) -> Figure:
    """A figure of the window. `path` and `evidence` are fields of `Figures`."""
    field = path or name
    grows = attrgetter(*evidence) if evidence else None
    return Figure(name, label, unit, style, attrgetter(f"now.{field}"), heading, attrgetter(field), quiet, grows)


_UNREADABLE = "Its counter is unreadable."
_ROWS = (
    _windowed("decode_tokens_per_s", "decode", "number", numbers.number, "decode/s", quiet=_UNREADABLE),
    _windowed(
        "prefill_tokens_per_s",
        "prefill",
        "number",
        numbers.number,
        "prefill/s",
        quiet="A prompt is being read. The engine reports its size at the first token.",
    ),
    _windowed(
        "prefill_share",
        "prefill share",
        "share",
        numbers.percent,
        "pre%",
        quiet="No work {span}",
        evidence=("generated_tokens", "prompt_tokens_computed", "prefill_share"),
    ),
    _windowed(
        "ttft_mean_s",
        "TTFT",
        "time",
        numbers.duration,
        "    TTFT",
        quiet="No first token {span}",
        path="ttft.mean_s",
        evidence=("requests", "ttft.mean_s"),
    ),
    _windowed(
        "itl_mean_s",
        "ITL",
        "time",
        numbers.duration,
        "     ITL",
        quiet="No token {span}",
        path="itl.mean_s",
        evidence=("itl.samples", "itl.mean_s"),
    ),
    _gauge("running", "running", "number", numbers.count, "run"),
    _gauge("waiting", "waiting", "number", numbers.count, "wait"),
    _gauge("kv_occupancy", "KV pool", "share", numbers.percent, "  KV"),
    _windowed(
        "cache_hit_rate",
        "cache hit",
        "share",
        numbers.percent,
        " hit",
        quiet="No prompt {span}",
        evidence=("prompt_tokens_computed", "prompt_tokens_cached"),
    ),
    _windowed("steps_per_s", "steps", "number", numbers.number, None, quiet=_UNREADABLE),
    _gauge("bandwidth_bytes_per_s", "bandwidth", "bytes_per_s", numbers.gigabytes, "  GB/s", "bandwidth.bytes_per_s"),
    _gauge("bandwidth_utilisation", "of the ceiling", "share", numbers.percent, " BW%", "bandwidth.utilisation"),
)

FIGURES: Mapping[str, Figure] = {figure.name: figure for figure in _ROWS}


def headline(snapshot: Snapshot) -> dict[str, float | None]:
    """Every figure of the table, by name."""
    return {figure.name: figure.read(snapshot) for figure in _ROWS}
