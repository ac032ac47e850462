"""Probe results on disk."""

import os
import tempfile
from pathlib import Path
from typing import Any, get_args

from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.transport.http import parse_json
from phasetop.collectors.transport.json_fields import MAX_ITEMS, amount, field, whole, words
from phasetop.monitor.formats.stats import spread
from phasetop.monitor.probe.results.comparison import ProbeMeasure, SavedProbe, Unit
from phasetop.monitor.probe.text.as_json import KIND, SCHEMA

_MOST_BYTES = 16 << 20
_TEXT_SETUP = ("engine", "engine_version", "model", "precision", "hardware")
_NUMBER_SETUP = ("context_limit", "slots")
_CAVEATS = {"contended": "contended", "cancelled": "cancelled early", "failed": "a failed probe"}
_SMALLEST = 1e-12


class SavedProbeError(Exception):
    """The file cannot be read or written. The message says what to do."""


class NotAProbeFile(SavedProbeError):
    """The file is readable, and is something else."""


def check_writable(path: Path, overwrite: bool) -> None:
    """So that a bad path costs no tokens. Leaves nothing behind."""
    name = plain_text(path)
    try:
        if path.is_dir():
            raise SavedProbeError(f"{name} is a folder. Give --save the name of a file.")
        if os.path.lexists(path) and not overwrite:
            raise SavedProbeError(f"{name} already exists. Choose another name, or add --overwrite.")
        if path.exists() and not path.is_file():
            raise SavedProbeError(f"{name} is not an ordinary file. To pipe the result, use --json.")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _cannot_write(path, error) from error


def save(path: Path, text: str, overwrite: bool) -> None:
    try:
        if not (overwrite and path.exists()):
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            return
        # The old result stays whole until the new one is.
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            draft = Path(folder, "probe")
            draft.write_text(text, encoding="utf-8")
            draft.replace(path.resolve())
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> SavedProbeError:
    return SavedProbeError(f"{plain_text(path)} cannot be written ({error.strerror}). Choose another place for --save.")


def load(path: str | Path) -> SavedProbe:
    name = plain_text(path)
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError as error:
        raise SavedProbeError(f"{name} cannot be read ({error.strerror}). Check the path.") from error
    saved = parse_json(data)
    if saved is None and f'"kind": "{KIND}"'.encode() in data[:100]:
        raise SavedProbeError(f"{name} is a probe result, but cut short or damaged. Run the probe again.")
    if field(saved, "kind") != KIND:
        raise NotAProbeFile(f"{name} is not a probe result. Make one with: phasetop probe --save FILE")
    if whole(saved, "schema") != SCHEMA:
        raise SavedProbeError(f"{name} is in a format that this phasetop does not know. Upgrade phasetop.")
    listed = saved.get("measures")
    if not isinstance(listed, dict):
        raise SavedProbeError(f"{name} is damaged: it has no measures. Run the probe again.")
    measures = {plain_text(key): _measure(entry, name) for key, entry in list(listed.items())[:MAX_ITEMS]}
    flags = _texts(saved, "flags") if isinstance(saved.get("flags"), list) else None
    return SavedProbe(
        _setup(saved) | _machine(saved),
        measures,
        words(saved, "time"),
        _caveats(saved),
        plain_text(Path(path).name, 80),
        flags,
        _texts(saved, "conclusions"),
        saved,
    )


def _texts(saved: dict[str, Any], key: str) -> tuple[str, ...]:
    listed = saved.get(key)
    return tuple(filter(None, map(words, listed[:MAX_ITEMS]))) if isinstance(listed, list) else ()


def _machine(saved: dict[str, Any]) -> dict[str, str | None]:
    """Only what the file holds: older files, and probes of a remote server, lack these."""
    ram_bytes = amount(saved, "ram_bytes")
    found = {key: words(saved, key) for key in ("system", "phasetop_version")}
    found |= {key: str(count) if (count := whole(saved, key)) else None for key in ("threads", "cores")}
    found["ram"] = f"{ram_bytes / (1 << 30):.0f} GiB" if ram_bytes else None
    return {key: value for key, value in found.items() if value}


def _measure(entry: Any, file_name: str) -> ProbeMeasure:
    label, unit, listed = words(entry, "label"), field(entry, "unit"), field(entry, "runs")
    values = [amount(each) for each in listed] if isinstance(listed, list) else []
    runs = spread(values)
    if label is None or unit not in get_args(Unit) or runs is None or None in values or 0 < runs.median < _SMALLEST:
        raise SavedProbeError(f"{file_name} is damaged: one of its measures cannot be read. Run the probe again.")
    return ProbeMeasure(label, unit, runs, amount(entry, "prompt_tokens"))


def _setup(saved: dict[str, Any]) -> dict[str, str | None]:
    setup = {key: words(saved, key) for key in _TEXT_SETUP}
    setup |= {key: None if (count := whole(saved, key)) is None else f"{count:,}" for key in _NUMBER_SETUP}
    return setup | {"speculation": "seen" if saved.get("speculative") is True else "not seen"}


def _caveats(saved: dict[str, Any]) -> tuple[str, ...]:
    garbled = ("garbled",) if saved.get("sanity") == "garbled" else ()
    disturbed = [f"disturbed ({'; '.join(causes)})"] if (causes := _texts(saved, "disturbed_by")) else []
    return (*(caveat for key, caveat in _CAVEATS.items() if saved.get(key) is True), *garbled, *disturbed)
