"""Settings from flags, else the environment, else the YAML file, else their defaults."""

import argparse
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from phasetop.cli.options.settings import OPTIONS, Settings, UsageError, parse_setting
from phasetop.collectors.plain_text import plain_text
from phasetop.themes.yaml_file import YamlError, read_yaml

# These hold for the whole run, so a target cannot have its own.
_GLOBAL = "interval duration theme ascii no_gpu_counters prometheus prometheus_key proxy show_text".split()
_PATHS = ("ca_file", "model")
_LISTS = ("targets", "limits")


@dataclass(frozen=True, slots=True)
class NamedTarget:
    url: str
    settings: Settings


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings = field(default_factory=Settings)
    targets: Mapping[str, NamedTarget] = field(default_factory=dict)
    limits: tuple[str, ...] = ()


def config_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "phasetop"


def load_config(args: argparse.Namespace, environment: Mapping[str, str]) -> Config:
    named = getattr(args, "config", None) or environment.get("PHASETOP_CONFIG")
    usual = (config_folder(environment) / name for name in ("config.yaml", "config.yml"))
    path = Path(named).expanduser() if named else next((each for each in usual if each.exists()), None)
    document = _read(path) if path else {}
    where = f"{path}"
    folder = path.parent if path else Path()
    from_file = _settings(document, where, folder, (*OPTIONS, *_LISTS))
    overriding = _from_environment(environment) | _from_flags(args)
    targets = {}
    for name, entry in _target_entries(document.get("targets"), where):
        inside = f"{where}, target {name}"
        own = _settings(entry, inside, folder, ("name", "url", *(each for each in OPTIONS if each not in _GLOBAL)))
        if not isinstance(url := entry.get("url"), str) or not url:
            raise UsageError(f"{inside} has no url. Add one, such as url: http://host:8000.")
        targets[name] = NamedTarget(url, Settings(**from_file | own | overriding))
    limits = document.get("limits") or []
    if not isinstance(limits, list) or not all(isinstance(limit, str) for limit in limits):
        raise UsageError(f"{where}: limits must be a list of lines such as '- ttft_p95 > 2s for 30s'.")
    return Config(Settings(**from_file | overriding), targets, tuple(limits))


def _read(path: Path) -> dict[str, Any]:
    try:
        return _normalised(read_yaml(path), str(path))
    except YamlError as error:
        raise UsageError(str(error)) from error


def _normalised(mapping: Mapping[str, Any], where: str) -> dict[str, Any]:
    keys = {key.strip().lower().replace("-", "_"): value for key, value in mapping.items()}
    if len(keys) < len(mapping):
        raise UsageError(f"{where} has one key twice, in two spellings. Remove one.")
    return keys


def _target_entries(targets: Any, where: str) -> list[tuple[str, dict[str, Any]]]:
    """A mapping by name or a list, whose entries are settings or only a URL."""
    if not isinstance(targets or [], dict | list):
        raise UsageError(f"{where}: targets must map each name to its url and settings.")
    pairs = targets.items() if isinstance(targets, dict) else [(None, entry) for entry in targets or []]
    entries: dict[str, dict[str, Any]] = {}
    for key, given in pairs:
        entry = _normalised(given, where) if isinstance(given, dict) else {"url": given}
        own_name, url = (text if isinstance(text := entry.get(each), str) else "" for each in ("name", "url"))
        name = plain_text(key or own_name or url.rpartition("@")[2] or f"number {len(entries) + 1}", 60)
        if name in entries:
            raise UsageError(f"{where} has two targets named {name}. Rename one.")
        entries[name] = entry
    return list(entries.items())


def _settings(mapping: Mapping[str, Any], where: str, folder: Path, allowed: Iterable[str]) -> dict[str, Any]:
    known, settings = list(allowed), {}
    for key, value in mapping.items():
        if key not in known:
            raise UsageError(f"{where}: {_unknown(key, known)}")
        if key not in OPTIONS or value in ("", "~", "null"):
            continue
        if key == "gpu" and isinstance(value, list):
            value = ",".join(str(item) for item in value if isinstance(item, str))
        if not isinstance(value, str):
            raise UsageError(f"{where}: {key} takes one value, not a list or a mapping.")
        if key in _PATHS and (folder / value).exists():
            value = str(folder / value)
        settings[key] = parse_setting(key, value, f"{where}: {key}")
    return settings


def _unknown(key: str, known: list[str]) -> str:
    shown = plain_text(key.partition(" ")[0], 40)
    if " " in key and shown in known:  # what follows may be a secret
        return f"{shown} needs a colon after it."
    if key in _GLOBAL:
        return f"{shown} holds for all targets. Move it to the top level."
    if key == "url":
        return "url belongs to a target. Write it under targets, such as 'targets: {mine: http://host:8000}'."
    close = difflib.get_close_matches(key[:40], known, n=1)
    return f"unknown key '{shown}'. " + (f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}.")


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    variables = {name: f"PHASETOP_{name.upper()}" for name in OPTIONS}
    return {name: parse_setting(name, environment[key], key) for name, key in variables.items() if environment.get(key)}


def _from_flags(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, f"setting_{name}", None) for name in OPTIONS}
    return {name: parse_setting(name, text, flag_of(name)) for name, text in given.items() if text is not None}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
