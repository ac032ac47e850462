"""Settings that a server took from a file: its own config, or the systemd unit that sets its environment."""

import configparser
import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from phasetop.collectors.discovery.flags import Flags
from phasetop.collectors.discovery.table import Kind
from phasetop.collectors.discovery.visibility import visible

_LARGEST_FILE_BYTES = 1 << 18
_START_TIME_SLACK_S = 2.0  # a process's start time is known only to the second
_UNIT_FOLDERS = ("/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system")  # a later one wins


def path_seen_by(process: psutil.Process, text: str, proc: Path) -> Path | None:
    """Where a path that the process names is for us. None for a relative one, if its folder is hidden."""
    folder = "" if os.path.isabs(text) else visible(process.cwd)  # noqa: PTH117
    if folder is None:
        return None
    path = Path(folder, text)
    in_its_root = proc / str(process.pid) / "root" / path.relative_to(path.anchor)  # a container has its own files
    return in_its_root if os.path.exists(in_its_root) else path  # noqa: PTH110


def config_flags(
    process: psutil.Process, kind: Kind, flags: Flags, environment: Mapping[str, str] | None, proc: Path
) -> list[str] | None:
    """The settings in a server's config files, as flags. None if it names a file that cannot be read."""
    found = []
    for name in kind.config_files:
        found += _flags_in(process, _expanded(name, environment or {}), proc) or []
    if named := flags.value(*kind.config_from.split()):
        in_named = _flags_in(process, named, proc)
        return None if in_named is None else found + in_named
    return found


def _expanded(name: str, environment: Mapping[str, str]) -> str:
    config_home = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    return name.replace("$XDG_CONFIG_HOME", config_home)


def _flags_in(process: psutil.Process, name: str, proc: Path) -> list[str] | None:
    path = path_seen_by(process, name, proc)
    text = _text_at_start(path, process) if path else None
    if text is None:
        return None
    return _ini_flags(text) if name.endswith(".ini") else _yaml_flags(text)


def _text_at_start(path: Path, process: psutil.Process) -> str | None:
    """None also for a file that has changed since the process started: it no longer says what is in force."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        facts = path.stat()
        unchanged = facts.st_mtime <= process.create_time() + _START_TIME_SLACK_S
        if path.is_file() and unchanged and facts.st_size <= _LARGEST_FILE_BYTES:
            return path.read_text(encoding="utf-8-sig")
    return None


def _yaml_flags(text: str) -> list[str] | None:
    import yaml  # seldom wanted, and each import delays the first frame

    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    if not isinstance(config, dict):
        return None
    # TabbyAPI keeps its settings in sections. A key at the top wins over one inside a section.
    sections = [value for value in config.values() if isinstance(value, dict)]
    return [
        _as_flag(str(key), value) for part in (*sections, config) for key, value in part.items() if value is not None
    ]


def _ini_flags(text: str) -> list[str] | None:
    """llama.cpp's: `[*]` and `[default]` apply, and keys are flags without their dashes."""
    parser = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(f"[default]\n{text}")
    except configparser.Error:
        return None
    pairs = [pair for section in ("*", "default") if section in parser for pair in parser[section].items()]
    flags = [_as_flag(key, {"true": True, "false": False}.get(value, value)) for key, value in pairs]
    return [spelling for flag in flags for spelling in (flag, flag[1:])]  # a key may be the short spelling


def _as_flag(key: str, value: object) -> str:
    if value is False:
        return f"--no-{key}="
    return f"--{key}={value if isinstance(value, str | float) or type(value) is int else ''}"


def environment_of(process: psutil.Process, proc: Path) -> Mapping[str, str] | None:
    """Another user's environment is hidden, but the unit of a system service is not. None where neither can be read."""
    return visible(process.environ) or _unit_environment(process, proc)


def _unit_environment(process: psutil.Process, proc: Path) -> dict[str, str] | None:
    groups = visible((proc / str(process.pid) / "cgroup").read_text) or ""
    unit = re.search(r":/system\.slice/([\w.@-]+\.service)$", groups, re.MULTILINE)
    if unit is None:
        return None
    texts = [_text_at_start(path, process) for path in _unit_files(unit[1])]
    lines = [line.strip() for text in texts for line in (text or "").replace("\\\n", " ").splitlines()]
    commands = [line.partition("=")[2].split() for line in lines if line.startswith("ExecStart=")]
    program = (visible(process.cmdline) or [""])[0]
    # A wrapper script, or a file of further variables, could set anything.
    if None in texts or not commands or commands[-1][:1] != [program]:
        return None
    if any(line.startswith("EnvironmentFile") for line in lines):
        return None
    environment = {"SYSTEMD_UNIT": unit[1]}  # so that a unit that sets nothing still counts as read
    for line in lines:
        key, _, value = line.partition("=")
        if key.strip() == "Environment":
            with contextlib.suppress(ValueError):
                environment.update(word.partition("=")[::2] for word in shlex.split(value))
    return environment


def _unit_files(unit: str) -> Iterator[Path]:
    """The unit, then its drop-ins in the order in which systemd applies them."""
    units = [path for folder in _UNIT_FOLDERS if visible((path := Path(folder, unit)).exists)]
    drop_ins = {path.name: path for folder in _UNIT_FOLDERS for path in Path(folder, f"{unit}.d").glob("*.conf")}
    yield from units[-1:]
    yield from (drop_ins[name] for name in sorted(drop_ins))
