"""A probe's result as sections: first the server and what went wrong, then one for each test that has figures."""

import textwrap
from collections.abc import Callable, Iterator, Mapping

from phasetop.collectors.readings.records import replace
from phasetop.collectors.readings.stream import FailureKind
from phasetop.monitor.formats import numbers
from phasetop.monitor.formats.paths import without_folders
from phasetop.monitor.formats.sections import (
    LABEL_WIDTH,
    WIDTH,
    Bar,
    Chart,
    Fact,
    Section,
    Table,
    clipped,
    tokens,
    wait,
)
from phasetop.monitor.probe.results.result import ProbeResult
from phasetop.monitor.probe.text import sweeps as probe_sweeps
from phasetop.monitor.probe.text.quick import quick_section

__all__ = ["Bar", "Chart", "Fact", "Section", "Table", "sections"]

FAILURE_NAMES: Mapping[FailureKind, str] = {
    "stream_error": "error in mid-stream",
    "context_limit": "context limit",
    "truncated": "silent truncation",
    "rate_limited": "rate limit (429)",
    "hang": "hang",
    "unauthorized": "refused key",
    "http_error": "HTTP error",
    "broken_stream": "broken stream",
    "empty_reply": "empty reply",
    "not_loaded": "model not loaded",
}
_BUILDERS: Mapping[str, Callable[[ProbeResult], Section | None]] = {
    "quick": quick_section,
    "prompt": probe_sweeps.prompt_section,
    "depth": probe_sweeps.depth_section,
    "cache": probe_sweeps.cache_section,
    "concurrency": probe_sweeps.concurrency_section,
    "interference": probe_sweeps.interference_section,
}
_CONTENDED = "Contended: others used the server meanwhile, so these figures include their load."
_RELOADED = (
    "The server loaded the model again, and that request is left out. "
    "Another client probably uses options that the server does not show."
)


def sections(result: ProbeResult) -> tuple[Section, ...]:
    """`result.message` is not among them."""
    found = [Section("Server", tuple(_server_facts(result)), warnings=tuple(_problems(result)))]
    for test in result.tests:
        notes = tuple(note for name, note in result.notes if name == test)
        if section := _BUILDERS[test](result):
            contended = (_CONTENDED,) if result.contention.get(test) else ()
            found.append(
                replace(section, conclusions=section.conclusions + notes, warnings=contended + section.warnings)
            )
        elif result.finished and result.test == "all" and not (result.cancelled or result.failed):
            found.append(Section(test.capitalize(), warnings=notes or ("No result within the budget.",)))
    return tuple(found)


def engine_name(result: ProbeResult) -> str | None:
    info = result.server.info
    if info is None:
        return None
    return " ".join(filter(None, (info.title.removeprefix("This "), info.version)))


def _server_facts(result: ProbeResult) -> Iterator[Fact]:
    shape = result.server.shape
    precision = f" ({shape.precision})" if shape and not shape.precision_assumed else ""
    described = (
        ("engine", engine_name(result), " (SIMULATED)" if result.server.simulated else ""),
        ("model", result.model and without_folders(result.model), precision),
        ("hardware", result.hardware or "unknown: give --device or --local", ""),
    )
    for label, text, suffix in described:
        if text:
            yield Fact(label, clipped(text, WIDTH - LABEL_WIDTH - len(suffix)) + suffix)
    yield from _machine_facts(result)
    if result.context_limit:
        yield Fact("context", f"{tokens(result.context_limit)} tokens")
    if result.load_s:
        yield Fact("model load", wait(result.load_s), "left out")
    if result.warm_up_s:
        yield Fact("warm-up", wait(result.warm_up_s), "the first request's wait, left out")
    if result.floor:
        yield Fact("floor", wait(result.floor.ttft_s.median), "the wait of a tiny prompt")
    if result.samples:
        others = {True: "contended", False: "no other users", None: "other users not visible"}[result.contended]
        yield Fact("run", numbers.duration(result.elapsed_s), f"{len(result.samples)} requests · {others}")


def _machine_facts(result: ProbeResult) -> Iterator[Fact]:
    if (host := result.host) and host.host_load and host.memory_total_bytes:
        size = f"{host.host_load.cores} cores · {numbers.gibibytes(host.memory_total_bytes)} GiB RAM"
        yield Fact("machine", f"{size} · {result.system}")
    for number, line in enumerate(
        textwrap.wrap(" ".join(result.flags or ()), WIDTH - LABEL_WIDTH, break_on_hyphens=False)
    ):
        yield Fact("" if number else "flags", line)
    if result.phasetop_version:
        yield Fact("phasetop", result.phasetop_version)


def _problems(result: ProbeResult) -> Iterator[str]:
    if result.disturbances:
        yield f"Disturbed: {'; '.join(result.disturbances)}. These figures may be too low to compare."
    for kind, many in result.failure_counts.items():
        last = next(each for each in reversed(result.failures) if each.kind == kind)
        detail = "" if last.message == result.message else f" {last.message}"
        yield f"{many} {'request' if many == 1 else 'requests'} failed and left out: {FAILURE_NAMES[kind]}.{detail}"
    if result.reloaded:
        yield _RELOADED
