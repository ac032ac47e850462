"""The neutral pieces that a probe's result is described in, for plain text, Markdown and the screen alike."""

from typing import Literal, NamedTuple

from msgspec import Struct

from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.stats import Spread

WIDTH = 76
LABEL_WIDTH = 13
VALUE_WIDTH = 15
REMARK_WIDTH = WIDTH - LABEL_WIDTH - VALUE_WIDTH


class Fact(NamedTuple):
    """Label and value fit their widths; a value with no remark may take the rest of the line."""

    label: str
    value: str
    remark: str = ""


class Bar(NamedTuple):
    label: str
    value: float
    text: str


class Table(Struct, frozen=True):
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


class Chart(Struct, frozen=True):
    title: str
    unit: str
    bars: tuple[Bar, ...]
    phase: Literal["prefill", "decode"]


class Section(Struct, frozen=True):
    """Conclusions and warnings are sentences, for the one who draws them to wrap."""

    title: str
    facts: tuple[Fact, ...] = ()
    table: Table | None = None
    charts: tuple[Chart, ...] = ()
    conclusions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def speed(tokens_per_s: float | None) -> str:
    """One digit more than the dashboard shows, since probes are compared with each other."""
    if tokens_per_s is not None and 9.95 <= tokens_per_s < 99.95:
        return f"{tokens_per_s:.1f}"
    return numbers.number(tokens_per_s)


def wait(seconds: float | None) -> str:
    if seconds is not None and 0 < seconds < 0.000995:
        return f"{seconds * 1000:.2f} ms"
    if seconds is not None and 0.00995 <= seconds < 0.09995:
        return f"{seconds * 1000:.1f} ms"
    if seconds is not None and 0.9995 <= seconds < 9.995:
        return f"{seconds:.2f} s"
    return numbers.duration(seconds)


def speed_range(values: Spread | None) -> str:
    if values is None or len(values.values) < 2:
        return "one run" if values else numbers.DASH
    return f"{speed(values.low)}–{speed(values.high)}"


def wait_range(values: Spread) -> str:
    if len(values.values) < 2:
        return "one run"
    low, high = wait(values.low), wait(values.high)
    return f"{low.removesuffix(' ' + high.partition(' ')[2])}–{high}"


def tokens(count: float | None) -> str:
    return numbers.DASH if count is None else f"{count:,.0f}"


def short_count(count: float) -> str:
    return numbers.count(count).replace(".0k", "k")


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
