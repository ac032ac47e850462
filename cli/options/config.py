"""Settings from flags, else the environment, else the YAML file, else their defaults."""

import argparse
import difflib
import itertools
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from phasetop.cli.options.settings import OPTIONS, Settings, UsageError, parse_setting
from phasetop.collectors.plain_text import plain_text
from phasetop.collectors.secrets import keep_secret
from phasetop.themes.yaml_file import YamlError, read_yaml

# These hold for the whole run, so a target cannot have its own.
_GLOBAL = (
    "interval duration theme no_mouse ascii no_gpu_counters prometheus prometheus_key proxy show_text on_limit"
).split()
_PATHS = ("ca_file", "cert", "cert_key", "model")
_LISTS = ("targets", "limits")
_OTHER_SPELLINGS = {"headers": "header"}
# YAML joins such a line to the value above it, which would then be shown.
_FOLDED_KEY = re.compile(r" ((?:api|prometheus)[_-]key)\b", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)


class NamedTarget(Struct, frozen=True):
    url: str
    settings: Settings


class Config(Struct, frozen=True):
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
    file = _File(path.parent if path else Path(), environment)
    overriding = _from_environment(environment) | _from_flags(args)
    from_file = file.settings(document, where, (*OPTIONS, *_LISTS), overriding)
    targets = {}
    for name, entry in _target_entries(document.get("targets"), where):
        inside = f"{where}, target {name}"
        own = file.settings(
            entry, inside, ("name", "url", *(each for each in OPTIONS if each not in _GLOBAL)), overriding
        )
        if not isinstance(url := entry.get("url"), str) or not url:
            raise UsageError(f"{inside} has no url. Add one, such as url: http://host:8000.")
        targets[name] = NamedTarget(file.expanded(url, f"{inside}: url"), Settings(**from_file | own | overriding))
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
    spelt = ((key.strip().lower().replace("-", "_"), value) for key, value in mapping.items())
    keys = {_OTHER_SPELLINGS.get(key, key): value for key, value in spelt}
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
        if key and (option := OPTIONS.get(key.lower().replace("-", "_"))) and option.secret:
            raise UsageError(f"{where}: {key} stands where a target's name belongs. Indent it under its target.")
        name = plain_text(_name_of(key or own_name or url.rpartition("@")[2]) or f"number {len(entries) + 1}", 60)
        if name in entries:
            raise UsageError(f"{where} has two targets named {name}. Rename one.")
        entries[name] = entry
    return list(entries.items())


def _name_of(text: str) -> str:
    """A name or an address as it was written, less its login and its query."""
    return re.sub(r".*:.*@", "", text).partition("?")[0]


class _File(Struct, frozen=True):
    """What the values in a config file refer to."""

    folder: Path
    environment: Mapping[str, str]

    def settings(
        self, mapping: Mapping[str, Any], where: str, allowed: Iterable[str], overridden: Container[str]
    ) -> dict[str, Any]:
        known, settings = list(allowed), {}
        for key, value in mapping.items():
            if key not in known:
                raise UsageError(f"{where}: {_unknown(key, known)}")
            if isinstance(value, str) and (folded := _FOLDED_KEY.search(value)):
                raise UsageError(f"{where}: {folded[1]} needs a colon and a space after it, and no more indentation.")
            if key not in OPTIONS or value in ("", "~", "null"):
                continue
            text = _as_text(key, value, where)
            if key in overridden and _VARIABLE.search(text):
                continue  # its variable need not be set
            text = self.expanded(text, f"{where}: {key}")
            if key in _PATHS and os.path.lexists(self.folder / text):
                text = str(self.folder / text)
            settings[key] = parse_setting(key, text, f"{where}: {key}")
        return settings

    def expanded(self, text: str, where: str) -> str:
        """`${NAME}` is that environment variable, and `$${NAME}` is the text `${NAME}`."""

        def value_of(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            if not self.environment.get(found[2]):
                raise UsageError(f"{where} takes the variable {found[2]}, which is not set. Export it.")
            return self.environment[found[2]]

        return _VARIABLE.sub(value_of, text)


def _as_text(key: str, value: Any, where: str) -> str:
    """A value as its flag would have it."""
    if key == "gpu" and isinstance(value, list):
        return ",".join(item for item in value if isinstance(item, str))
    if key == "header" and isinstance(value, list):
        return "\n".join(_as_text(key, item, where) for item in value)
    if key == "header" and isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        return "\n".join(f"{name}: {each}" for name, each in value.items())
    if not isinstance(value, str):
        raise UsageError(f"{where}: {key} takes one value, not a list or a mapping.")
    return value


def _unknown(key: str, known: list[str]) -> str:
    shown = re.split(r"[^a-z_]", key, maxsplit=1)[0][:40]  # what follows may be a secret
    if shown != key and shown in known:
        return f"{shown} needs a colon and a space after it."
    shown += "…" * (shown != key)
    if key in _GLOBAL:
        return f"{shown} holds for all targets. Move it to the top level."
    if key == "url":
        return "url belongs to a target. Write it under targets, such as 'targets: {mine: http://host:8000}'."
    close = difflib.get_close_matches(key[:40], known, n=1)
    return f"unknown key '{shown}'. " + (f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}.")


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    variables = {name: _variable_of(name) for name in OPTIONS}
    return {name: parse_setting(name, environment[key], key) for name, key in variables.items() if environment.get(key)}


def _from_flags(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, f"setting_{name}", None) for name in OPTIONS}
    texts = {name: "\n".join(each) if isinstance(each, list) else each for name, each in given.items()}
    return {name: parse_setting(name, text, flag_of(name)) for name, text in texts.items() if text is not None}


def keep_secrets_in(words: Sequence[str], environment: Mapping[str, str]) -> None:
    """Note the keys before anything is parsed, since the first error may quote a word that holds one."""
    for name in ("api_key", "prometheus_key"):
        keep_secret(environment.get(_variable_of(name), "").strip())
        for word, following in itertools.zip_longest(words, words[1:]):
            flag, _, value = word.partition("=")
            if flag.replace("_", "-") == flag_of(name):
                keep_secret(value or following)


def _variable_of(name: str) -> str:
    return f"PHASETOP_{name.upper()}"


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
